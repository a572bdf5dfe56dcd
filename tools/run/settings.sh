#!/usr/bin/env bash
# The part of weft-run that sets up each MPI. All get their settings, since a script may start any of them.
# shellcheck disable=SC2154 # weft-run.in and job.sh set the options and what is known of the job

settings=() removals=()
force() {
    export "$1=$2"
    settings+=("$1=$2")
}
default() {
    users "$1" || force "$@"
}

set_up_mpich() {
    # It fails to start if it is told to use a netmod that it lacks.
    ! $has_ofi || users MPICH_CH4_NETMOD || default MPIR_CVAR_CH4_NETMOD ofi
    ! $all || default MPIR_CVAR_NOLOCAL 1
    # The throttle doesn't reach native RMA, which has to stay on: without it, MPICH 5.0 crashes in a large accumulate.
    if $oversubscribe; then
        default MPIR_CVAR_CH4_PROGRESS_THROTTLE 1
        default MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT 16
    fi
}

set_up_intel() {
    force I_MPI_OFI_LIBRARY "$library"
    # Intel prefers this variable to FI_PROVIDER, so it would defeat -p.
    if [[ $chosen && ${I_MPI_OFI_PROVIDER-} && $I_MPI_OFI_PROVIDER != "$provider" ]]; then
        notice "-p unsets your I_MPI_OFI_PROVIDER=$I_MPI_OFI_PROVIDER"
        unset I_MPI_OFI_PROVIDER
        removals+=(-u I_MPI_OFI_PROVIDER)
    fi
    if $all; then
        default I_MPI_FABRICS ofi
        default I_MPI_COLL_INTRANODE pt2pt
        default I_MPI_SHM_SPIN_RATIO 1
    fi
}

# Takes a framework and a component. Succeeds unless the user's list for that framework leaves the component out.
allows() {
    users "OMPI_MCA_$1" && [[ $value ]] || return 0
    if [[ $value == ^* ]]; then
        [[ ,${value#^}, != *,$2,* ]]
    else
        [[ ,$value, == *,$2,* ]]
    fi
}

names_other_mtl() {
    allows pml cm && ! allows mtl ofi && [[ $value != ^* ]]
}

# Prints the pml through which Open MPI can reach libfabric: cm, ob1 or none.
choose_pml() {
    local tolerant=false
    # pml cm crashes in MPI_Comm_revoke.
    if [[ "${command[*]} $script_text" =~ -with-ft[=[:space:]]+(ulfm|mpi) ]] ||
        { users OMPI_MCA_mpi_ft_enable && [[ ${value,,} =~ ^(1|t|y|enabled) ]]; }; then
        tolerant=true
    fi
    if ! $has_ofi; then
        echo none
    elif allows pml cm && allows mtl ofi && { ! allows pml ob1 || { ! $btl && ! $tolerant; }; }; then
        echo cm
    elif allows pml ob1 && allows btl ofi && ! names_other_mtl; then
        echo ob1
    else
        echo none
    fi
}

# Open MPI shuns shm and tcp unless they are named, or taken off its exclusions. It won't have both lists set.
admit_provider() {
    local framework known="${!on_line[*]} ${!in_files[*]} ${!OMPI_MCA_*} $script_text"
    for framework in mtl btl; do
        if [[ $provider && $provider != ^* ]]; then
            [[ $known == *_ofi_provider_exclude* ]] || default "OMPI_MCA_${framework}_ofi_provider_include" "$provider"
        elif [[ $first_offer != auto && $known != *_ofi_provider_include* ]]; then
            default "OMPI_MCA_${framework}_ofi_provider_exclude" sockets,udp,rstream,usnic,net
        fi
    done
}

has_rdma() {
    case $first_offer in
    auto) FI_PROVIDER=verbs ask_library >/dev/null ;;
    tcp* | sockets) false ;;
    esac
}

set_up_open_mpi() {
    if $oversubscribe; then
        default OMPI_MCA_mpi_yield_when_idle 1
        default OMPI_MCA_rmaps_base_oversubscribe 1
        default PRTE_MCA_rmaps_default_mapping_policy :oversubscribe
    fi
    [[ $pml != none ]] || return 0
    admit_provider

    # These rank the components and demand none, so that a script's own choice still has what it needs.
    if [[ $pml == cm ]]; then
        default OMPI_MCA_pml ^ucx
        default OMPI_MCA_mtl ^psm,psm2
        default OMPI_MCA_mtl_ofi_priority 100
        # Windows would take btl ofi within a host too, at half speed. Only RDMA between hosts makes up for that.
        $all || has_rdma || default OMPI_MCA_btl ^ofi,uct,openib,usnic
    else
        force OMPI_MCA_pml ob1
        # A list of pmls on the launcher's line may still let cm in.
        default OMPI_MCA_mtl ^ofi
        $all || default OMPI_MCA_btl ^uct,openib,usnic
    fi
    # Debian disables osc pt2pt, which is 4.1's only way to have windows across hosts without a one-sided btl.
    default OMPI_MCA_osc ^ucx
    # 4.1's osc rdma crashes in compare-and-swap on btl ofi. So it ranks below osc pt2pt, or else btl ofi only sends.
    # 5.0's needs that btl to be one-sided too.
    if $all; then
        default OMPI_MCA_btl self,ofi
        default OMPI_MCA_osc_rdma_priority 5
    elif [[ $mpi == openmpi4 ]] && allows osc pt2pt; then
        default OMPI_MCA_btl_ofi_mode 1
    fi
    default OMPI_MCA_btl_ofi_mode 2
}

# Takes the names of variables, and gives Open MPI's launcher a -x for each, in every program of the job.
add_exports() {
    local i name words=("${command[@]}")
    command=("${words[@]:0:launcher_at}")
    for ((i = launcher_at; i < ${#words[@]}; i++)); do
        command+=("${words[i]}")
        [[ $i == "$launcher_at" || ${words[i]} == : ]] || continue
        for name; do
            command+=(-x "$name")
        done
    done
}

# Open MPI's launchers send other hosts only the variables that they are told of. Names are passed, never values.
forward_variables() {
    users PMIX_MCA_pmdl_ompi_include_envars || value='OMPI_*,OPAL_*'
    force PMIX_MCA_pmdl_ompi_include_envars "$value,FI_*,LD_PRELOAD"
    [[ $mpi != openmpi5 ]] || return 0

    # 4.1 refuses mca_base_env_list beside -x. It has a second list, for tune files, that goes with -x.
    local names name list i
    mapfile -t names < <(echo LD_PRELOAD && compgen -e FI_)
    users OMPI_MCA_mca_base_env_list_delimiter || value=';'
    list=$(IFS=$value && echo "$value${names[*]}")
    if [[ ${on_line[OMPI_MCA_mca_base_env_list]+set} ]]; then
        for i in "${!command[@]}"; do
            [[ ${command[i]} != mca_base_env_list ]] || command[i + 1]+=$list
        done
    elif users OMPI_MCA_mca_base_env_list; then
        force OMPI_MCA_mca_base_env_list "$value$list"
    elif [[ $mpi == openmpi4 ]] && runs_launcher "${command[@]}" && ! is_slurm; then
        add_exports "${names[@]}"
        return
    elif [[ $script_text =~ mca_base_env_list|-tune\  || ($mpi == openmpi4 && ${command[*]} =~ \ --?tune\ ) ]]; then
        notice "the script has its own list of variables for other hosts, which Open MPI 4 needs these in: ${names[*]}"
        return
    else
        force OMPI_MCA_mca_base_env_list_internal "${list:1}"
    fi
    [[ $mpi == openmpi4 && $launcher ]] && ! is_slurm || return 0
    for name in "${names[@]}"; do
        [[ ${!name-} != *=* ]] || notice "Open MPI 4 sends $name to other hosts only by -x, as it has a '='"
    done
}

state_cost_of_all() {
    local cost
    case $mpi in
    mpich) cost='each rank seems alone on its node, shares no window, and has slower collectives' ;;
    intel) cost='collectives within a host are slower' ;;
    openmpi4) cost='windows are slower, and fail under MPI_THREAD_MULTIPLE' ;;
    openmpi5) cost='windows within a host are slower' ;;
    *) cost='collectives and windows are slower, and under MPICH each rank seems alone on its node' ;;
    esac
    notice "with $1, the MPI's own shared memory is off: $cost"
    [[ $mpi != mpich ]] || ! $oversubscribe ||
        notice "MPICH won't yield while it waits for a put or a get, so windows are slow"
}

# Says what will keep the job from Weft, or make it slower.
forewarn() {
    if ! $has_ofi; then
        notice "this MPI was built without libfabric, so its messages won't use Weft"
    elif [[ $mpi == openmpi* && $pml == none ]]; then
        notice "your own pml, mtl or btl leaves out libfabric, so the messages won't use Weft"
    elif [[ $mpi == openmpi* && $pml == cm && $first_offer =~ ^(tcp|verbs) ]] && ! $all; then
        notice "Open MPI will use $first_offer within a host too; --btl or -p auto keeps shared memory there"
    fi
    if [[ $mpi == mpich && $first_offer != shm && ${HWLOC_COMPONENTS-}${HWLOC_SYNTHETIC:+-pci} =~ -(pci|linux) ]]; then
        notice "MPICH crashes in MPI_Init if hwloc lacks the NIC's PCI device; unset HWLOC_{COMPONENTS,SYNTHETIC}"
    fi
    if [[ $launcher == ?(*/)srun ]] && users SLURM_EXPORT_ENV && [[ ,${value^^}, != *,ALL,* ]] ||
        [[ $launcher && " ${command[*]} " =~ \ --?g?env(none|list)\  ]]; then
        notice "the launcher is told to drop the environment, so the ranks won't have Weft; put weft-run after it"
    fi
    if grep -E '\bLD_PRELOAD=' <<<"$script_text" | grep -vE '\$\{?LD_PRELOAD|libfabric\.so' >/dev/null; then
        notice "the script sets LD_PRELOAD without its old value, which drops Weft; add :\$LD_PRELOAD"
    fi
}
