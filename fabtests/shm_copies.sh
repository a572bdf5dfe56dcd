#!/bin/sh
# shm's large payloads by both of their routes, whichever of them this machine would choose.
for threshold in 1 1024G; do
	FI_SHM_CMA_THRESHOLD=$threshold "${srcdir:?}/fabtests/run-cases" --provider shm --exclude 'device_*' \
		'msg_*' 'tagged_*' 'rma_*' '*order*' 'promise0[45]_*' 'promise1[34]_*' 'promise19_*' || exit
done
