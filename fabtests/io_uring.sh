#!/bin/sh
# tcp's cases and promises once more, on its other back end.
export FI_TCP_IO_URING=1
# The plain build runs all promises. The sanitizers get those that end links, threads and endpoints.
if grep -q '^SANITIZER_FLAGS = .' Makefile; then
	set -- 'promise0[13459]_*' 'promise1[57]_*' 'promise20_*'
fi
"${srcdir:?}/fabtests/run-cases" --provider tcp --group api &&
	exec "$srcdir/fabtests/promises.sh" --provider tcp "$@"
