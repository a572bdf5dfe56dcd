#!/bin/bash
# Each public header compiles alone, and twice over, as strict C and C++.
set -euo pipefail
cd "$(dirname "$0")/../../include"

status=0
for header in rdma/*.h rdma/providers/*.h; do
    for dialect in c99 gnu17 c++11 c++20; do
        read -ra compiler <<<"${CC:-cc} -xc"
        [[ $dialect != c++* ]] || read -ra compiler <<<"${CXX:-c++} -xc++"
        printf '#include <%s>\n' "$header" "$header" |
            timeout 60 "${compiler[@]}" -std="$dialect" -pedantic -Wall -Wextra -Wundef -Werror -I. -fsyntax-only - ||
            { echo "$header is not valid $dialect" && status=1; }
    done
done
exit "$status"
