#!/usr/bin/env bash
# The part of weft-run that --report uses.
# shellcheck disable=SC2154 # weft-run.in sets the library

# Adds up what the perf hook prints as each process ends, and passes all other lines on.
summarize() {
    trap '' INT TERM HUP
    local -A endpoints transfers bytes
    local line used total='libfabric:[0-9]+:[0-9]+::([^:]+):fabric:perf\(\):[0-9]+<trace> fi_([a-z_]+): '
    total+='calls=([0-9]+) bytes=([0-9]+) eagain=([0-9]+)'
    while IFS= read -r line; do
        if [[ ! $line =~ $total ]]; then
            printf '%s\n' "$line"
            continue
        fi
        used=${BASH_REMATCH[1]}
        case ${BASH_REMATCH[2]} in
        enable) endpoints[$used]=$((${endpoints[$used]-0} + BASH_REMATCH[3])) ;;
        cq_* | eq_* | cntr_* | query_* | *valid) ;;
        *send* | *inject* | *write* | *read* | *atomic*)
            transfers[$used]=$((${transfers[$used]-0} + BASH_REMATCH[3] - BASH_REMATCH[5]))
            bytes[$used]=$((${bytes[$used]-0} + BASH_REMATCH[4]))
            ;;
        esac
    done
    printf '%s' "$line"
    [[ ${endpoints[*]-} ]] || echo "weft-run: no process opened an endpoint on Weft and then ended normally"
    for used in "${!endpoints[@]}"; do
        printf 'weft-run: library %s, provider %s: %d endpoints, %d transfers, %d bytes\n' \
            "$library" "$used" "${endpoints[$used]}" "${transfers[$used]-0}" "${bytes[$used]-0}"
    done
}

# Takes the value of LD_PRELOAD, and the command.
run_and_report() {
    exec {filtered}> >(summarize >&2)
    local filter=$! status
    # The traps come first, so that no signal can end this script and leave the job behind.
    job='' unsent=false
    trap 'interrupted=true; kill -TERM "$job" 2>/dev/null || unsent=true' TERM HUP
    trap 'interrupted=true' INT
    # A job in the background would otherwise lose its input and ignore the keyboard's signals.
    (trap - INT QUIT && LD_PRELOAD=$1 exec -- "${@:2}") <&0 2>&"$filtered" {filtered}>&- &
    job=$!
    exec {filtered}>&-
    ! $unsent || kill -TERM "$job" 2>/dev/null || :
    # A wait that a signal has interrupted does not give the job's status.
    interrupted=true
    while $interrupted; do
        interrupted=false
        wait "$job" && status=0 || status=$?
    done
    wait "$filter" || :
    return "$status"
}
