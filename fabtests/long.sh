#!/usr/bin/env bash
# Only those cases of fi_conformance that take minutes or gigabytes, and then every combination with GPU memory.
set -euo pipefail
list() {
    bin/fi_conformance --list --group all "$@" | sort
}
mapfile -t cases < <(comm -13 <(list) <(list --long))
((${#cases[@]}))
"${srcdir:?}/fabtests/run-cases" --long "${cases[@]}"
exec "$srcdir/fabtests/device.sh" --long
