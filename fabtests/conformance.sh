#!/bin/sh
# The API's cases, on every provider and endpoint type of this build.
exec "${srcdir:?}/fabtests/run-cases" --group api
