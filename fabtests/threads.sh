#!/bin/sh
# The cases in which several threads meet in the library, for a build with ThreadSanitizer.
exec "${srcdir:?}/fabtests/run-cases" --strict 'promise03_*' 'wait_*' 'progress_*' \
	'atomic_among_threads*' 'counter_wait*' 'eq_blocking' '*_inject_burst' client_chapel client_oneccl
