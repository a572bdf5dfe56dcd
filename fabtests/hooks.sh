#!/bin/sh
# The API's cases again, through two layers of hooks, which must change nothing.
FI_HOOK='trace;perf' exec "${srcdir:?}/scripts/isolated" bin/fi_conformance --group api --provider tcp
