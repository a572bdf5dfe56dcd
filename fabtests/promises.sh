#!/bin/sh
# The promises under faults, on every provider and endpoint type of this build.
# UBSan opens a pipe to check a virtual call, and reports an error if it can't, so it must not run out of descriptors.
if grep -q '^SANITIZER_FLAGS = .*undefined' Makefile; then
	set -- --exclude promise17_descriptors_run_out --exclude promise22_the_limit_to_raise_is_named
fi
exec "${srcdir:?}/scripts/isolated" bin/fi_conformance --group promises "$@"
