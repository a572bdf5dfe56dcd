#!/bin/sh
# Holds the stand-in and the real driver to the same cases. Runs in a build directory.
status=0
fabtests/device/driver_test fabtests/device/libcuda.so.1 || status=1
# The real driver maps memory where AddressSanitizer leaves a gap, and keeps its allocations to the end.
ASAN_OPTIONS=protect_shadow_gap=0:detect_leaks=0 fabtests/device/driver_test real || status=1
exit $status
