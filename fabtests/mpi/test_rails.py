"""The self-checking program across hosts with two networks, while rails are cut and connections are reset."""

import contextlib
import itertools
import re
import subprocess
import threading

import pytest

from cluster import Cluster
from mpis import ENVIRONMENT, MPICH, OPEN_MPI_5, bytes_received, carried, check_passed
from support import finish, need_provider, sanitizer_environment, started

MIB = 1 << 20
RAILS = {"eth0": "10.1.0.{}", "eth1": "10.3.0.{}"}
# The launchers keep to a network that is left alone. Its name marks it as a tunnel, so it is no rail.
MANAGEMENT = "10.2.0.{}"
SECTIONS = ["far", "sizes", "order", "collectives", "fence", "accumulate"]
RESET_PERIOD = 0.5
# In periods. A rail is away for the first two thirds of its turn.
TURN = 9


class Faults(threading.Thread):
    """Resets every connection on the rails twice a second, and cuts the rails in turn."""

    def __init__(self, cluster):
        super().__init__()
        self.cluster = cluster
        self.done = threading.Event()
        self.resets = 0
        self.restored = set()

    def run(self):
        for period in itertools.count():
            if self.done.wait(RESET_PERIOD):
                return
            rail = list(RAILS)[period // TURN % len(RAILS)]
            if period % TURN == 0:
                self.cluster.unplug(rail, 1)
            if period % TURN == TURN * 2 // 3:
                self.cluster.switch.ip(f"link set {rail}-1 master {rail}")
                self.restored.add(rail)
            host = self.cluster.hosts[period % len(self.cluster.hosts)]
            command = [*host.enter, "ss", "-HKt", "state", "established", "not", "dst", MANAGEMENT.format(0) + "/24"]
            command += ["and", "not", "dst", "127.0.0.0/8"]
            self.resets += len(
                subprocess.run(command, capture_output=True, timeout=30, check=False).stdout.splitlines()
            )

    @contextlib.contextmanager
    def running(self):
        self.start()
        try:
            yield
        finally:
            self.done.set()
            self.join()


@pytest.mark.parametrize("mpi", [MPICH, OPEN_MPI_5], ids=str)
def test_rails_are_cut_and_connections_reset(tmp_path, mpi):
    need_provider("auto")
    with Cluster(tmp_path) as cluster:
        cluster.build(2)
        for interface, address in {**RAILS, "wg0": MANAGEMENT}.items():
            cluster.add_network(interface, address + "/24")
        cluster.name_hosts(MANAGEMENT)
        cluster.await_links()
        hosts = ",".join(host.name for host in cluster.hosts)
        if mpi == MPICH:
            options = ["-launcher", "ssh", "-launcher-exec", cluster.ssh, "-hosts", hosts]
        else:
            options = ["--mca", "plm_rsh_agent", cluster.ssh, "--host", hosts, "--bind-to", "none"]
            options += [word for name in sanitizer_environment() for word in ("-x", name) if name != "LD_PRELOAD"]
        command = mpi.command(None, 2, *options, mpi.program(), *SECTIONS, f"--seconds={2 * TURN * RESET_PERIOD:.0f}")
        env = {**ENVIRONMENT, **sanitizer_environment(), "PRTE_MCA_prte_if_include": "wg0"}
        faults = Faults(cluster)
        with started(*cluster.hosts[0].enter, *command, env=env) as job:
            # A first dial has only the address in the peer's name, so the faults start once the ranks have met.
            assert any(line.startswith("ok ") for line in job.stdout)
            with faults.running():
                done = finish(job, seconds=180)
        if faults.resets == 0:
            pytest.skip("ss -K can't reset connections here")
        check_passed(done, len(SECTIONS), 2)
        assert carried(done, "auto", 2) > 64 * MIB
        assert faults.restored == set(RAILS) and faults.resets > TURN
        assert all(bytes_received(rail, host.pid) > 8 * MIB for rail in RAILS for host in cluster.hosts)
        assert not re.search(r"^libfabric:.*lost", done.stderr, re.MULTILINE)
