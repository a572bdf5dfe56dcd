#!/bin/bash
# The headers and the built library have every constant, layout, signature and symbol of libfabric 2.6.
set -euo pipefail
here=$(dirname "$0")

if [[ $(uname -m) != x86_64 ]]; then
    echo "skipped: the recorded layouts are those of x86-64"
    exit 77
fi
exec timeout 120 "$here/abi-check" "$here/../../include" lib/libfabric.so.1
