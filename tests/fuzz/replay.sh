#!/bin/bash
# Replays each directory of corpus/ through the fuzzer of that name.
set -euo pipefail
for corpus in "$(dirname "$0")"/corpus/*; do
    timeout 60 "tests/fuzz/${corpus##*/}" "$corpus"/*
    echo "ok ${corpus##*/}"
done
