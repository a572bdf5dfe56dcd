"""Jobs across hosts, two ranks on each, started by the MPIs' own launchers."""

import re
import shlex

import pytest

from cluster import Cluster
from mpis import ALL, ENVIRONMENT, INTEL, MPICH, OPEN_MPI_4, OPEN_MPI_5, bytes_received, carried, check_passed, script
from support import WEFT_RUN, finish, need_provider, sanitizer_environment, started

MIB = 1 << 20
IPV4, IPV6, MANAGEMENT = "10.1.0.{}", "fd00:1::{}", "10.2.0.{}"


@pytest.fixture
def cluster(tmp_path):
    need_provider("auto")
    with Cluster(tmp_path) as cluster:
        yield cluster


def placement(cluster, mpi):
    """The launcher's options."""
    hosts = ",".join(f"{host.name}:2" for host in cluster.hosts)
    if mpi == MPICH:
        return ["-launcher", "ssh", "-launcher-exec", cluster.ssh, "-hosts", hosts]
    # The hosts share their cores, so none may be bound to.
    if mpi == INTEL:
        return ["-bootstrap", "ssh", "-bootstrap-exec", cluster.ssh, "-hosts", hosts, "-genv", "I_MPI_PIN", "0"]
    return ["--mca", "plm_rsh_agent", cluster.ssh, "--host", hosts, "--bind-to", "none"]


def on_first_host(cluster, *command, env=None):
    cluster.await_links()
    return started(*cluster.hosts[0].enter, *command, env={**ENVIRONMENT, **sanitizer_environment(), **(env or {})})


def launch(cluster, mpi, *sections, env=None):
    """Starts a job that names no provider, and sends everything through Weft."""
    command = mpi.command(None, 2 * len(cluster.hosts), *placement(cluster, mpi), mpi.program(), *sections)
    return on_first_host(cluster, *command, env=env)


@pytest.fixture
def pair(cluster):
    cluster.build(2)
    cluster.add_network("eth0", IPV4 + "/24")
    cluster.name_hosts(IPV4)
    return cluster


def traffic(cluster, mpi, section):
    """Runs a section in which each rank sends 16 MiB. Returns what the hosts got by wire, and by loopback."""

    def totals():
        return [sum(bytes_received(name, host.pid) for host in cluster.hosts) for name in ("eth0", "lo")]

    before = totals()
    with launch(cluster, mpi, section) as job:
        assert carried(finish(job), "auto", 4) >= 64 * MIB
    return [after - earlier for after, earlier in zip(totals(), before, strict=True)]


@pytest.mark.sanitized
def test_local_pairs_use_shm_and_remote_pairs_tcp(pair):
    wire, loopback = traffic(pair, MPICH, "near")
    assert wire < MIB and loopback < MIB
    wire, loopback = traffic(pair, MPICH, "far")
    assert 64 * MIB < wire < 72 * MIB and loopback < MIB


@pytest.mark.parametrize("network", [IPV4 + "/24", IPV6 + "/64"], ids=["IPv4", "IPv6"])
@pytest.mark.parametrize("mpi", [MPICH, OPEN_MPI_4, OPEN_MPI_5], ids=str)
def test_four_hosts_with_a_decoy_bridge(cluster, mpi, network):
    cluster.build(4)
    cluster.add_decoy()
    cluster.add_network("eth0", network)
    if ":" in network:
        # The launchers need IPv4. They get it through an interface that is named as a tunnel.
        cluster.add_network("wg0", MANAGEMENT + "/24")
    cluster.name_hosts(MANAGEMENT if ":" in network else IPV4)
    with launch(cluster, mpi, "far", "wildcards", "collectives", "order") as job:
        done = finish(job, seconds=120)
    check_passed(done, 4, 8)
    assert carried(done, "auto", 8) > 128 * MIB
    assert all(bytes_received("eth0", host.pid) > 32 * MIB for host in cluster.hosts)


@pytest.mark.parametrize("mpi", [MPICH, OPEN_MPI_5], ids=str)
def test_a_host_that_is_cut_off_ends_the_job_and_is_named(cluster, mpi):
    cluster.build(4)
    cluster.add_network("eth0", IPV4 + "/24")
    cluster.add_network("wg0", MANAGEMENT + "/24")
    cluster.name_hosts(MANAGEMENT)
    # The launchers keep to the second network, or they would wait for the lost host themselves.
    env = {"FI_PEER_TIMEOUT_MS": 2000, "PRTE_MCA_prte_if_include": "wg0"}
    with launch(cluster, mpi, "forever", env=env) as job:
        assert "circling\n" in job.stdout
        cluster.unplug("eth0", 3)
        done = finish(job, status=None)
    assert done.returncode != 0
    assert re.search(r"^libfabric:.*10\.1\.0\.3:\d+", done.stderr, re.MULTILINE)


@pytest.mark.parametrize("mpi", ALL, ids=str)
def test_by_default_a_script_keeps_its_nodes_and_crosses_hosts_on_weft(pair, mpi, tmp_path):
    line = mpi.alone(4, *placement(pair, mpi), mpi.program(), "nodes", "shared", "far", "windows")
    job = script(tmp_path / "job", shlex.join(map(str, line)))
    with on_first_host(pair, WEFT_RUN, "--report", "--oversubscribe", job) as process:
        done = finish(process, seconds=120)
    check_passed(done, 7, 4)
    assert "rank 3 is 1 of 2 on its node" in done.stdout
    assert carried(done, "auto", 4) >= 64 * MIB


@pytest.mark.parametrize("mpi", [OPEN_MPI_4, OPEN_MPI_5], ids=str)
def test_the_users_pml_crosses_hosts_on_weft(pair, mpi):
    line = mpi.alone(4, *placement(pair, mpi), "--mca", "pml", "ob1", mpi.program(), "far", "fence")
    with on_first_host(pair, WEFT_RUN, "--report", "--oversubscribe", *line) as process:
        assert carried(finish(process), "auto", 4) >= 64 * MIB


@pytest.mark.parametrize(
    ("mpi", "own"),
    [
        *((mpi, []) for mpi in (MPICH, INTEL)),
        *((mpi, ["-x", "OWN"]) for mpi in (OPEN_MPI_4, OPEN_MPI_5)),
        *((mpi, ["--mca", "mca_base_env_list", "OWN"]) for mpi in (OPEN_MPI_4, OPEN_MPI_5)),
        (OPEN_MPI_4, ["--tune", "tune"]),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else str(value),
)
def test_the_key_reaches_every_rank_and_no_command_line(pair, mpi, own, tmp_path):
    """`own` is how the user passes on a variable, which has to arrive too. With -x, a script starts the job."""
    (tmp_path / "tune").write_text("-x OWN\n")
    own = [tmp_path / word if word == "tune" else word for word in own]
    # The pattern comes by a pipe, or it would be on a command line itself.
    exposed = "$(printenv FI_AUTH_KEY | grep -lsFf - /proc/[0-9]*/cmdline)"
    wrapper = script(tmp_path / "wrapper", f'echo "key $FI_AUTH_KEY $OWN{exposed}."; exec "$@"')
    command = mpi.command("tcp", 4, *placement(pair, mpi), *own, wrapper, mpi.program(), "order")
    if "-x" in own:
        start = command.index(mpi.launcher)
        command[start:] = [script(tmp_path / "job", shlex.join(map(str, command[start:])))]
    with on_first_host(pair, *command, env={"OWN": "mine"}) as process:
        done = finish(process)
    keys = re.findall(r"^key (\S{44}) mine\.$", done.stdout, re.MULTILINE)
    assert len(keys) == 4 and len(set(keys)) == 1
    assert keys[0] not in pair.ssh_log.read_text()
    assert carried(done, "tcp", 4) > 0
