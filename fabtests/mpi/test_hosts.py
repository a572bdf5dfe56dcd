"""Jobs across hosts, two ranks on each, started by the MPIs' own launchers."""

import re

import pytest

from cluster import Cluster
from mpis import ENVIRONMENT, MPICH, OPEN_MPI_4, OPEN_MPI_5, bytes_received, carried, check_passed
from support import finish, need_provider, sanitizer_environment, started

MIB = 1 << 20
IPV4, IPV6, MANAGEMENT = "10.1.0.{}", "fd00:1::{}", "10.2.0.{}"


@pytest.fixture
def cluster(tmp_path):
    need_provider("auto")
    with Cluster(tmp_path) as cluster:
        yield cluster


def launch(cluster, mpi, *sections, env=None):
    """Starts a job from the first host, naming no provider."""
    cluster.await_links()
    hosts = ",".join(f"{host.name}:2" for host in cluster.hosts)
    if mpi == MPICH:
        options = ["-launcher", "ssh", "-launcher-exec", cluster.ssh, "-hosts", hosts]
    else:
        # The hosts share their cores, so none may be bound to.
        options = ["--mca", "plm_rsh_agent", cluster.ssh, "--host", hosts, "--bind-to", "none"]
    command = mpi.command(None, 2 * len(cluster.hosts), *options, mpi.program(), *sections)
    return started(*cluster.hosts[0].enter, *command, env={**ENVIRONMENT, **sanitizer_environment(), **(env or {})})


def traffic(cluster, mpi, section):
    """Runs a section in which each rank sends 16 MiB. Returns what the hosts got by wire, and by loopback."""

    def totals():
        return [sum(bytes_received(name, host.pid) for host in cluster.hosts) for name in ("eth0", "lo")]

    before = totals()
    with launch(cluster, mpi, section) as job:
        assert carried(finish(job), "auto", 4) >= 64 * MIB
    return [after - earlier for after, earlier in zip(totals(), before, strict=True)]


@pytest.mark.sanitized
def test_local_pairs_use_shm_and_remote_pairs_tcp(cluster):
    cluster.build(2)
    cluster.add_network("eth0", IPV4 + "/24")
    cluster.name_hosts(IPV4)
    wire, loopback = traffic(cluster, MPICH, "near")
    assert wire < MIB and loopback < MIB
    wire, loopback = traffic(cluster, MPICH, "far")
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
