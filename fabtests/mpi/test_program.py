"""The self-checking program under every MPI, on one host."""

import os

import pytest

from mpis import ALL, INTEL, MPICH, OPEN_MPI_4, OPEN_MPI_5, PROOF, bytes_received, carried, check_passed
from support import LIBRARY

MIB = 1 << 20
MESSAGE_SECTIONS, WINDOW_SECTIONS = 17, 4
# Each rank sends at least this much in the message sections, and puts or gets this much in the window sections.
MESSAGE_BYTES, WINDOW_BYTES = 64 * MIB, 4 * MIB


def check_messages(mpi, provider, ranks):
    before = bytes_received("lo")
    done = mpi.run(provider, ranks, mpi.program(), "messages")
    on_loopback = bytes_received("lo") - before
    check_passed(done, MESSAGE_SECTIONS, ranks)
    assert carried(done, provider or "auto", ranks) > ranks * MESSAGE_BYTES
    if provider == "tcp":
        assert on_loopback > ranks * MESSAGE_BYTES
    # Where scripts/isolated has had to set this, the interface is not ours alone.
    elif "FI_TCP_IFACE" not in os.environ:
        assert on_loopback < MIB


@pytest.mark.parametrize("ranks", [2, 4])
@pytest.mark.parametrize("provider", ["shm", "tcp"])
@pytest.mark.parametrize("mpi", ALL, ids=str)
def test_messages(mpi, provider, ranks):
    check_messages(mpi, provider, ranks)


@pytest.mark.parametrize("mpi", ALL, ids=str)
def test_with_no_setting_each_mpi_takes_auto(mpi):
    check_messages(mpi, None, 4)


@pytest.mark.parametrize("provider", ["shm", "tcp", "auto"])
@pytest.mark.parametrize("mpi", ALL, ids=str)
def test_windows(mpi, provider):
    done = mpi.run(provider, 4, mpi.program(), "windows")
    check_passed(done, WINDOW_SECTIONS, 4)
    assert carried(done, provider, 4) > 4 * WINDOW_BYTES / 2


@pytest.mark.parametrize("provider", ["shm", "tcp"])
@pytest.mark.parametrize("mpi", [OPEN_MPI_4, OPEN_MPI_5], ids=str)
def test_windows_on_the_btl_with_osc_rdma(mpi, provider):
    # Open MPI 4.1 dereferences a null handle in compare-and-swap, before it calls the library.
    omitted = ["^cas"] if mpi == OPEN_MPI_4 else []
    done = mpi.run(
        provider, 4, mpi.program(), "windows", *omitted, options=[*PROOF, "--btl"], env={"OMPI_MCA_osc": "rdma"}
    )
    check_passed(done, WINDOW_SECTIONS - len(omitted), 4)
    assert carried(done, provider, 4) > 4 * WINDOW_BYTES


@pytest.mark.parametrize("mpi", [MPICH, OPEN_MPI_5, INTEL], ids=str)
def test_threads(mpi):
    done = mpi.run("auto", 2, mpi.program(), "threads")
    check_passed(done, 1, 2)
    assert carried(done, "auto", 2) > MIB


@pytest.mark.parametrize(
    ("mpi", "provider"),
    [
        pytest.param(MPICH, "shm", marks=pytest.mark.sanitized),
        pytest.param(MPICH, "tcp", marks=pytest.mark.sanitized),
        pytest.param(OPEN_MPI_5, "auto", marks=pytest.mark.sanitized),
        (OPEN_MPI_4, "auto"),
        (INTEL, "auto"),
    ],
    ids=str,
)
def test_all_sections_with_no_hook(mpi, provider):
    """The report's hook changes what runs: only without it does Open MPI 5 share one domain among its parts."""
    done = mpi.run(provider, 3, mpi.program(), options=["--all", "--quiet"], seconds=120)
    check_passed(done, MESSAGE_SECTIONS + WINDOW_SECTIONS, 3)
    assert f"loaded {LIBRARY.resolve()}\n" in done.stdout
    assert [line for line in done.stderr.splitlines() if "raising FI_UNEXPECTED_BYTES" not in line] == []
