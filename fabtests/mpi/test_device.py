"""Buffers in GPU memory under Open MPI 5, on the stand-in for CUDA's driver."""

import re
from pathlib import Path

import pytest

from mpis import ENVIRONMENT, OPEN_MPI_5, PROOF, carried, check_passed
from support import BUILD, PEERS, ROOT, need, run

STAND_IN = BUILD / "fabtests/device/libcuda.so.1"
# Open MPI hands these sections' buffers on as they are. In the others it packs and reduces in its own memory.
CONTIGUOUS = ["pairings", "unexpected", "kinds", "reuse", "large", "in_flight"]
SECTIONS = len(CONTIGUOUS) + 2
# Open MPI 5.0's registration cache can crash when a freed address is used again, so a run has one or the other.
CACHED = {"KEEP_BUFFERS": 1}
REUSED = {"OMPI_MCA_mpi_leave_pinned": 0}


@pytest.fixture(scope="module")
def program():
    need(PEERS / "openmpi/lib/openmpi/mca_accelerator_cuda.so")
    path = BUILD / "fabtests/mpi/programs/device"
    path.parent.mkdir(parents=True, exist_ok=True)
    flags = ["-std=gnu11", "-O2", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}", "-o", path]
    sources = (Path(__file__).parent / "device_program").glob("*.c")
    run(need(OPEN_MPI_5.compiler[0]), *flags, *sources, STAND_IN, env=ENVIRONMENT)
    return path


def run_job(program, provider, ranks, options=PROOF, **variables):
    """The job, and each section's counts."""
    env = {"LD_LIBRARY_PATH": STAND_IN.parent, "OMPI_MCA_opal_cuda_support": 1, "FI_HMEM": "cuda", **variables}
    done = OPEN_MPI_5.run(provider, ranks, program, options=options, env=env, seconds=120)
    check_passed(done, SECTIONS, ranks)
    # mpirun writes a NUL after each of its warnings.
    lines = re.findall(r"^\0*ok (\w+) (.*)", done.stdout, re.MULTILINE)
    return done, {name: {key: int(n) for key, n in re.findall(r"(\w+)=(\d+)", rest)} for name, rest in lines}


def check_weft_copied_all(sections):
    for name in CONTIGUOUS:
        counts = sections[name]
        assert counts["by_mpi"] == 0, name
        # A copy between devices serves the sender and the receiver.
        assert counts["staged"] + 2 * counts["direct"] >= counts["payload"] > 0, name


def check_large_messages_were_copied_once(sections, ranks):
    large = sections["large"]
    assert (large["staged"], 2 * large["direct"], large["opens"]) == (0, large["payload"], ranks)


@pytest.mark.parametrize("mode", [CACHED, REUSED], ids=["cached", "reused"])
@pytest.mark.parametrize("provider", ["shm", pytest.param("tcp", marks=pytest.mark.sanitized)])
def test_weft_is_given_the_device_pointers(program, provider, mode):
    done, sections = run_job(program, provider, 2, **mode)
    assert carried(done, provider, 2) > sections["large"]["payload"] / 2
    check_weft_copied_all(sections)
    if provider == "shm":
        check_large_messages_were_copied_once(sections, 2)


@pytest.mark.sanitized
def test_auto_with_no_hook(program):
    _, sections = run_job(program, "auto", 3, options=["--all"], **REUSED)
    check_weft_copied_all(sections)
    check_large_messages_were_copied_once(sections, 3)


def test_devices_without_peer_access_are_staged(program):
    _, sections = run_job(program, "shm", 2, STAND_IN_PEER_ACCESS=0, **REUSED)
    check_weft_copied_all(sections)
    assert sections["large"]["direct"] == 0


def test_open_mpi_stages_unless_the_variable_names_cuda(program):
    _, sections = run_job(program, "auto", 2, FI_HMEM="")
    assert all(counts["staged"] + counts["direct"] == 0 for counts in sections.values())
    assert all(sections[name]["by_mpi"] >= sections[name]["payload"] for name in CONTIGUOUS)
