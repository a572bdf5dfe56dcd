#!/usr/bin/env bash
# The part of weft-run that --report uses.
# shellcheck disable=SC2154 # weft-run.in sets the library

# Passes the job's stderr on, but for the totals of endpoints that couldn't keep them in the directory.
collect_totals() {
    trap '' INT TERM HUP
    local LC_ALL=C first line=''
    # Each round takes what has come so far, since a prompt has no newline. A read that times out can lose a byte.
    while IFS= read -rd '' -n 1 first; do
        while IFS= read -r line; do
            if [[ $line =~ libfabric:[0-9]+:[^:]+:\ totals:(\ [a-z]+=[0-9]+/[0-9]+)+ ]]; then
                printf '%s\n' "${BASH_REMATCH[0]}" >>"$FI_REPORT_DIR/totals.stderr"
            else
                printf '%s\n' "$line"
            fi
        done < <(printf '%s' "$line$first" && read -rt 0 && dd bs=64K count=1 status=none)
        # Only what may become totals waits for its end.
        [[ $line == *libfabric:* || libfabric: == "$line"* ]] || { printf '%s' "$line" && line=''; }
    done
    printf '%s' "$line"
}

# Adds up lines of the form `libfabric:PID:PROVIDER: totals: ROUTE=TRANSFERS/BYTES...`.
summarize() {
    local -A endpoints transfers bytes
    local used counts count key route
    while IFS=: read -r _ _ used _ counts; do
        [[ $used ]] || continue
        endpoints[$used]=$((${endpoints[$used]-0} + 1))
        for count in $counts; do
            [[ $count =~ ^([a-z]+)=([1-9][0-9]*)/([0-9]+)$ ]] || continue
            for key in "$used" "$used ${BASH_REMATCH[1]}"; do
                transfers[$key]=$((${transfers[$key]-0} + BASH_REMATCH[2]))
                bytes[$key]=$((${bytes[$key]-0} + BASH_REMATCH[3]))
            done
        done
    done
    [[ ${endpoints[*]-} ]] || echo "weft-run: no process opened an endpoint on Weft, unless for datagrams"
    for used in "${!endpoints[@]}"; do
        printf 'weft-run: library %s, provider %s: %d endpoints, %d transfers, %d bytes\n' \
            "$library" "$used" "${endpoints[$used]}" "${transfers[$used]-0}" "${bytes[$used]-0}"
        for route in self shm verbs tcp; do
            key="$used $route"
            [[ ! ${transfers[$key]-} ]] ||
                printf 'weft-run:   route %s: %d transfers, %d bytes\n' "$route" "${transfers[$key]}" "${bytes[$key]}"
        done
    done
}

# It comes before the variables are passed on to other hosts.
prepare_report() {
    local directory=${TMPDIR:-/tmp}/weft-run.XXXXXXXXXX
    if ! $dry_run; then
        directory=$(mktemp -d "$directory") || die "--report needs a temporary directory; set TMPDIR"
        directory=$(realpath "$directory")
        # shellcheck disable=SC2064 # it is this directory, whatever becomes of the variable
        trap "rm -rf -- ${directory@Q}" EXIT
    fi
    force FI_REPORT_DIR "$directory"
}

# Takes the value of LD_PRELOAD, and the command.
run_and_report() {
    exec {filtered}> >(collect_totals >&2)
    local filter=$! status
    # The traps come first, so that no signal can end this script and leave the job behind.
    job='' unsent=false
    trap 'interrupted=true; kill -TERM "$job" 2>/dev/null || unsent=true' TERM HUP
    trap 'interrupted=true' INT
    # A job in the background would otherwise lose its input and ignore the keyboard's signals.
    (trap - INT QUIT && become_job "$@") <&0 2>&"$filtered" {filtered}>&- &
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
    find "$FI_REPORT_DIR" -name 'totals.*' -type f -exec cat {} + | summarize >&2 || :
    return "$status"
}
