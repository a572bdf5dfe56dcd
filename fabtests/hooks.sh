#!/bin/sh
# The API's cases again, through two layers of hooks, which must change nothing.
FI_HOOK='trace;perf' exec "${srcdir:?}/fabtests/run-cases" --group api --provider tcp
