#!/bin/sh
# The promises under faults, on every provider and endpoint type of this build. Arguments go to fi_conformance.
# The plain build runs the cases that break the sanitizers themselves:
if grep -q '^SANITIZER_FLAGS = .*undefined' Makefile; then
	# UBSan opens a pipe to check a virtual call, and reports an error if it can't.
	set -- "$@" --exclude promise17_descriptors_run_out --exclude promise22_the_limit_to_raise_is_named
fi
if grep -q '^SANITIZER_FLAGS = .*address' Makefile; then
	# ASan aborts if its own allocation for a new thread fails, and a forked child warns of its parent's threads.
	set -- "$@" --exclude promise17_each_allocation_fails --exclude promise20_child_exits
fi
exec "${srcdir:?}/scripts/isolated" bin/fi_conformance --group promises "$@"
