#!/bin/sh
# The promises under faults, on every provider and endpoint type of this build. Arguments go to fi_conformance.
# The plain build runs the cases that break the sanitizers themselves.
if grep -q '^SANITIZER_FLAGS = .*undefined' Makefile; then
	why='UBSan needs a free descriptor to check a virtual call'
	set -- "$@" --skip "promise17_descriptors_run_out: $why" --skip "promise22_the_limit_to_raise_is_named: $why" \
		--skip "promise07_dropped_dial_costs_no_route: $why"
fi
if grep -q '^SANITIZER_FLAGS = .*address' Makefile; then
	set -- "$@" --skip 'promise17_each_allocation_fails: ASan aborts if its own allocation for a new thread fails' \
		--skip "promise20_child_exits: ASan warns of the parent's threads in a forked child"
fi
exec "${srcdir:?}/fabtests/run-cases" --group promises "$@"
