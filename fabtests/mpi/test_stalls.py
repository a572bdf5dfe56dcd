"""fi_top --why names the cause of each staged stall."""

import contextlib
import re
import tempfile
from pathlib import Path

import pytest

from cluster import Cluster
from mpis import ENVIRONMENT, MPICH, OPEN_MPI_4, OPEN_MPI_5
from observing import await_why, fi_top, snapshots
from support import need_provider, sanitizer_environment, started, wait_until

AGE = r"\d+ m?s"
MPIS = pytest.mark.parametrize("mpi", [MPICH, OPEN_MPI_4, OPEN_MPI_5], ids=str)


@contextlib.contextmanager
def stalled(mpi, ranks, *words, provider=None, env=None, before=()):
    """Gives the pids of the ranks."""
    need_provider("auto")
    command = mpi.command(provider, ranks, *words[:-1], mpi.program(), words[-1], options=["--all"])
    env = {**ENVIRONMENT, **sanitizer_environment(), **(env or {})}
    with tempfile.NamedTemporaryFile() as output, started(*before, *command, env=env, stdout=output, stderr=output):

        def pids():
            return re.findall(r"stalling (\d+)\n", Path(output.name).read_text())

        try:
            wait_until(lambda: len(pids()) == ranks, "the ranks")
            yield pids()
        finally:
            print(Path(output.name).read_text())


@pytest.mark.sanitized
@MPIS
def test_a_wrong_tag(mpi):
    with stalled(mpi, 2, "wrongtag") as pids:
        held = "and holds 1,000 unmatched messages from it with tag 0x52"
        await_why(f"rank 0 has waited {AGE} for tag 0x51 from rank 1, {held}", *pids)


@MPIS
def test_two_ranks_that_each_receive_first(mpi):
    with stalled(mpi, 4, "deadlock") as pids:
        said = await_why("ranks 0 and 1 each wait for the other\nranks 2 and 3 each wait for the other", *pids)
        assert "any peer" not in said


@MPIS
def test_a_rank_that_has_stopped_polling(mpi):
    with stalled(mpi, 4, "absent") as pids:
        await_why(f"rank 3 has not polled for {AGE}, and 3 ranks wait for it.*", *pids)


@MPIS
def test_a_full_budget(mpi):
    with stalled(mpi, 2, "overflow", env={"FI_UNEXPECTED_MESSAGES": 2000}) as pids:
        await_why("rank 0 has a full budget .* FI_UNEXPECTED_MESSAGES allows 2,000; rank 1 waits for credit", *pids)
        await_why(f"rank 1 has waited {AGE} for credit to send tag 0x52 to rank 0", *pids)


@MPIS
def test_a_worse_route_than_the_host_could_give(mpi):
    with stalled(mpi, 2, "stream", provider="tcp") as pids:
        await_why("rank 0 reaches rank 1 by tcp, a worse route than shm, .*: its provider is tcp, not auto", *pids)


def test_a_job_that_runs_well():
    with stalled(MPICH, 2, "stream") as pids:
        wait_until(lambda: snapshots(*pids)[0]["endpoints"][0]["routes"]["shm"]["sent_messages"] > 100, "traffic")
        assert fi_top("--why", "--min-wait", 10, *pids).stdout.startswith("No stall found")


def test_a_failed_rail(tmp_path):
    with Cluster(tmp_path) as cluster:
        cluster.build(2)
        for interface, address in {"eth0": "10.1.0.{}", "eth1": "10.3.0.{}", "wg0": "10.2.0.{}"}.items():
            cluster.add_network(interface, address + "/24")
        cluster.name_hosts("10.2.0.{}")
        cluster.await_links()
        placement = ["-launcher", "ssh", "-launcher-exec", cluster.ssh, "-hosts", "host1,host2"]
        with stalled(MPICH, 2, *placement, "stream", before=cluster.hosts[0].enter) as pids:

            def rails():
                peers = snapshots(*pids)[0]["endpoints"][0]["peers"]
                return sorted((rail["interface"], rail["failed"]) for peer in peers for rail in peer["rails"])

            wait_until(lambda: rails() == [("eth0", False), ("eth1", False)], "both rails")
            cluster.unplug("eth1", 1)
            sentence = r"rank \d has a failed rail to rank \d: eth1 no longer reaches 10.3.0.\d, and 1 rail still works"
            assert "worse route" not in await_why(sentence, *pids)
            (tmp_path / "saved").write_text(fi_top("--json", *pids).stdout)
            await_why(sentence, tmp_path / "saved")
            cluster.switch.ip("link set eth1-1 master eth1")
            wait_until(lambda: "failed rail" not in fi_top("--why", *pids).stdout, "the rail's return")
