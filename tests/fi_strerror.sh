#!/bin/bash
# fi_strerror reads codes as people write them, and refuses anything else.
set -uo pipefail
export LC_ALL=C
failed=0

expect() {
    local status=$1 text=$2 output
    shift 2
    output=$(timeout 10 bin/fi_strerror "$@" 2>&1)
    if [[ $? != "$status" || $output != *"$text"* ]]; then
        echo "fi_strerror $*: expected status $status and \"$text\", got: $output"
        failed=1
    fi
}

for code in 265 -265 +265 0x109 -0X109 0411 " '265' " $'265\r'; do
    expect 0 "Message truncated" "$code"
done
expect 0 $'No data available\nUnknown error' -- -61 99999
for word in "" abc 12x 1.5 --bogus 4294967307 99999999999999999999; do
    expect 2 "\"$word\" is not an error code" "$word"
done
expect 2 "--help"
expect 0 "usage: fi_strerror" --help
expect 0 "Weft" --version
exit "$failed"
