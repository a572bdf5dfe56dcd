#!/bin/sh
# The promises under faults, on every provider and endpoint type of this build.
exec "${srcdir:?}/scripts/isolated" bin/fi_conformance --group promises
