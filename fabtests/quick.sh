#!/bin/sh
# A sample of the promises and of the MPI tests, for `make check-quick`.
"${srcdir:?}/fabtests/run-cases" 'promise01_*' 'promise03_threads_*' 'promise04_*' 'promise05_injected_*' \
	'promise1[234]_*' 'promise23_*' &&
	exec "$srcdir/tests/python/run" "$srcdir/fabtests/mpi/test_program.py::test_messages[openmpi4-shm-2]"
