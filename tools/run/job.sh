#!/usr/bin/env bash
# The part of weft-run that finds out what a command starts, and what its user has set already.
# shellcheck disable=SC2034 # the other parts read what this one finds

launcher=''      # as the command or its script names it
launcher_at=0    # its place in the command
scripted=false   # whether it is a script that names it
script_text=''   # of the scripts in the command, without comments
mpi=''           # mpich, intel, openmpi, openmpi4 or openmpi5, if it is known
has_ofi=true     # false if the MPI is known to be built without libfabric
declare -A on_line=() in_files=()

# A launcher is run to ask its version, which must not befall a user's mpirun_job.sh. So the suffixes are listed.
is_launcher() {
    local kind='(openmpi|mpich|mvapich|intel|impi|hydra|gforker|remshell|mpd|mpirun)[0-9]*(-(mp|devel|gcc|clang)[0-9]*)*'
    [[ ${1##*/} =~ ^((mpirun|mpiexec|orterun|oshrun)([.-]($kind|[0-9]+)|_rsh|_mpt)*|prterun|srun|salloc|sbatch)$ ]]
}

is_slurm() {
    [[ ${launcher##*/} == @(srun|salloc|sbatch) ]]
}

# This process's rank, if a launcher has started it. A batch script has SLURM_PROCID too, but no step.
own_rank=${PMI_RANK-${PMIX_RANK-${OMPI_COMM_WORLD_RANK-${SLURM_STEP_ID:+${SLURM_PROCID-}}}}}

# Sets `words` to those of a script or a parameter file.
split_words() {
    read -rd '' -a words <<<"${1//[\"\'\`();|&\[\]]/ }" || :
}

# Takes a word of the command, which may name a script.
read_script() {
    local path first=''
    path=$(type -P -- "$1") || path=$1
    [[ -f $path && -r $path && $path != "$launcher" ]] || return 0
    IFS= read -rd '' -n 2 first <"$path" || :
    [[ $first == '#!' || $path == *.sh ]] || return 0
    script_text+=$(head -c 65536 -- "$path" | tr -d '\0' | sed -E 's/(^|[[:space:]])#.*//')$'\n'
}

find_scripted_launcher() {
    local word
    split_words "$(sed 's/:-/ /g; s/[=,}]/ /g' <<<"$script_text")"
    for word in "${words[@]}"; do
        if is_launcher "$word"; then
            launcher=$word scripted=true
            return
        fi
    done
}

find_launcher() {
    local word words
    for word; do
        is_launcher "$word" && launcher=$(type -P -- "$word") && break
        launcher_at=$((launcher_at + 1))
    done
    # Without a launcher, a script is the command or follows its interpreter. Later words are its input.
    [[ $launcher ]] || set -- "${@:1:3}"
    for word; do
        read_script "$word"
    done
    [[ $1 != *sh || ${2-} != -*c ]] || script_text+=${3-}
    [[ $launcher ]] || find_scripted_launcher
    [[ ! $launcher ]] || return 0
    # A script that is named after a launcher is likely to start one.
    for word in "${words[@]}"; do
        [[ ${word##*/} != mpi@(run|exec)* ]] || read_script "$word"
    done
    find_scripted_launcher
}

# Takes the command. Succeeds if the launcher's word is sure to be run, and is not some program's argument.
runs_launcher() {
    local word previous='' wrappers='env|timeout|time|nice|ionice|nohup|setsid|stdbuf|taskset|numactl|strace|ltrace'
    [[ $launcher ]] && ! $scripted || return 1
    ((launcher_at)) || return 0
    for word in "${@:1:launcher_at}"; do
        if [[ ! ${word##*/} =~ ^($wrappers)$ ]]; then
            [[ $previous == -* || $word == @(-*|*=*|[0-9]*) ]] && ! type -P -- "$word" >/dev/null || return 1
        fi
        previous=$word
    done
    # Of two, the first may be the value of a wrapper's option.
    for word in "${@:launcher_at+2}"; do
        ! is_launcher "$word" || return 1
    done
}

ask_launcher() {
    local path version info
    ! is_slurm && path=$(type -P -- "$launcher") || return 0
    version=$(timeout 10 "$path" --version 2>&1 </dev/null) || :
    if [[ $version =~ \((Open\ MPI|OpenRTE)\)\ ([0-9]+) ]]; then
        mpi=openmpi$((BASH_REMATCH[2] < 5 ? 4 : 5))
        path=$(realpath "$path")
        if info=$(timeout 10 "${path%/*}/ompi_info" --parsable 2>/dev/null </dev/null); then
            [[ $info == *mca:mtl:ofi:* || $info == *mca:btl:ofi:* ]] || has_ofi=false
        fi
    elif [[ $version == *'Intel(R) MPI'* ]]; then
        mpi=intel
    elif [[ $version == *HYDRA* ]]; then
        mpi=mpich
        [[ ! $version =~ --with-device=(ch3|ch4:ucx([^,]|$)) ]] || has_ofi=false
    fi
}

# Takes words, of which some may name programs that are linked to an MPI.
ask_programs() {
    local path libraries
    local -A programs=()
    while IFS= read -r path; do
        programs[$path]=''
    done < <(type -P -- "$@")
    ((${#programs[@]})) || return 0
    libraries=$(ldd -- "${!programs[@]}" 2>/dev/null) || :
    if [[ $libraries =~ libopen-pal\.so\.([0-9]+) ]]; then
        mpi=openmpi$((BASH_REMATCH[1] < 80 ? 4 : 5))
    elif [[ $libraries =~ libmpi(ch)?\.so\.12\ =\>\ (/[^[:space:]]+) ]]; then
        # The two share a soname.
        grep -qsF I_MPI_FABRICS "${BASH_REMATCH[2]}" && mpi=intel || mpi=mpich
    fi
}

# Takes the command.
recognise() {
    local words
    find_launcher "$@"
    $scripted || ask_launcher
    # A script that changes its environment may find other programs than are found here.
    [[ ! $mpi && ! $script_text =~ PATH=|(^|[[:space:]])(module|source|\.|activate|spack)[[:space:]] ]] || return 0
    ! $scripted || ask_launcher
    split_words "$script_text"
    [[ $mpi ]] || ask_programs "$@" "${words[@]}"
}

# Takes the name of the table to fill, and a launcher's arguments.
read_settings() {
    local -n table=$1
    while shift && (($#)); do
        case $1 in
        -mca | --mca | -gmca | --gmca | --omca) table[OMPI_MCA_${2-}]=${3-} ;;
        -genv | -env | --genv | --env) [[ ${2:-=} == *=* ]] || table[$2]=${3-} ;;
        -tune | --tune | -am | --am) [[ ${!table} == in_files ]] || read_parameter_files "${2-}" ;;
        --export=*) read_export_list "${1#*=}" ;;
        --export) read_export_list "${2-}" ;;
        [A-Z]*=*) table[${1%%=*}]=${1#*=} ;;
        esac
    done
}

read_export_list() {
    local items
    IFS=, read -ra items <<<"$1"
    on_line[SLURM_EXPORT_ENV]=$1
    read_settings on_line "${items[@]}"
}

# Takes a list of Open MPI's parameter or tune files, which the environment would override.
read_parameter_files() {
    local files file words
    IFS=, read -ra files <<<"$1"
    for file in "${files[@]}"; do
        [[ -f $file && -r $file ]] || continue
        split_words "$(sed -E 's/#.*//; s/^\s*(\w+)\s*=\s*/OMPI_MCA_\1=/' -- "$file")"
        read_settings in_files "${words[@]}"
    done
}

# Succeeds if the user has set this variable in any way, and leaves it in `value`.
users() {
    value=${on_line[$1]-${!1-${in_files[$1]-}}}
    [[ ${on_line[$1]+set}${!1+set}${in_files[$1]+set} ]]
}
