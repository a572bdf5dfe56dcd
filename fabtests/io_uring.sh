#!/bin/sh
# tcp's cases and promises once more, on its other back end.
export FI_TCP_IO_URING=1
"${srcdir:?}/fabtests/run-cases" --provider tcp --group api &&
	exec "$srcdir/fabtests/promises.sh" --provider tcp
