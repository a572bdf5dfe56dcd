#!/bin/sh
# tcp's cases and promises once more, on its other back end.
FI_TCP_IO_URING=1 exec "${srcdir:?}/scripts/isolated" bin/fi_conformance --provider tcp --group all
