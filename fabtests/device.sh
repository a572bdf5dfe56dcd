#!/usr/bin/env bash
# usage: device.sh [--long]
# The API's cases with GPU buffers, and the device cases, on the stand-in driver. The runs cover each provider, each
# pairing of host and device, and both modes of registration. With --long they cover every combination.
set -u
export FI_HMEM=cuda LD_LIBRARY_PATH=$PWD/fabtests/device${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
status=0

# Takes a provider, and further arguments of fi_conformance.
run() {
    grep -qx "enable_$1 = yes" Makefile || return 0
    echo "== fi_conformance --provider $*"
    "${srcdir:?}/fabtests/run-cases" --provider "$@" || status=1
}

case $#:${1-} in
0:)
    run shm --memory device
    run auto --endpoint rdm --memory device,host --bare-pointers --exclude 'msg_*'
    run tcp --endpoint rdm --memory host,device --exclude 'tagged_*'
    run tcp --endpoint msg --memory device --bare-pointers --group api 'msg_send*' 'msg_inject' 'rma_vectors' 'order_*'
    run shm --memory host --bare-pointers --group api 'tagged_*send*' 'rma_*' 'atomic_*_calls'
    run shm --group device
    run tcp --group device --bare-pointers
    run auto --group device 'device_local_*' 'device_*_once' 'device_reused_*' 'device_client_*'
    ;;
1:--long)
    for provider in auto shm tcp; do
        for mode in '' --bare-pointers; do
            for memory in device device,host host,device host; do
                run "$provider" --memory "$memory" ${mode:+"$mode"}
            done
            run "$provider" --group device ${mode:+"$mode"}
        done
    done
    ;;
*)
    echo "usage: device.sh [--long]" >&2
    exit 2
    ;;
esac
exit "$status"
