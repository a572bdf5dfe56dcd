#!/usr/bin/env bash
# The API's cases, on every provider and endpoint type of this build.
# auto and tcp have every feature, so a case that finds one missing there has found a fault.
set -o pipefail
"${srcdir:?}/scripts/isolated" bin/fi_conformance --group api |
    awk '{ print } /^n\/a +(auto|tcp)\// && !/ipv6|string_name/ { missing = 1 } END { exit missing }'
