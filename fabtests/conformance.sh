#!/bin/sh
# The API's cases, on every provider and endpoint type of this build.
exec "${srcdir:?}/scripts/isolated" bin/fi_conformance --group api
