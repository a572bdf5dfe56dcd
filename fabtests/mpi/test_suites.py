"""The distribution's MPI programs that check their own results."""

import re
import shutil
import sysconfig
from pathlib import Path

import pytest

from mpis import MPICH, OPEN_MPI_4, carried
from support import PEERS, need

SCALAPACK = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"), "scalapack")


@pytest.mark.sanitized
@pytest.mark.parametrize("provider", ["shm", "tcp"])
def test_hpcc(provider, tmp_path):
    shutil.copy(Path(__file__).parent / "hpccinf.txt", tmp_path)
    done = OPEN_MPI_4.run(provider, 2, need("/usr/bin/hpcc"), cwd=tmp_path, seconds=120)
    assert "\nSuccess=1\n" in (tmp_path / "hpccoutf.txt").read_text()
    assert carried(done, provider, 2) > 10 << 20


@pytest.mark.long
@pytest.mark.parametrize("provider", ["shm", "tcp"])
@pytest.mark.parametrize(
    ("mpi", "program", "cases"), [(OPEN_MPI_4, "xdlu", 240), (OPEN_MPI_4, "xdqr", 352), (MPICH, "xdlu", 240)], ids=str
)
def test_scalapack(mpi, program, cases, provider, tmp_path):
    tests = need(SCALAPACK / ("mpich-tests" if mpi == MPICH else "openmpi-tests"))
    for name in ("LU.dat", "QR.dat"):
        shutil.copy(tests / name, tmp_path)
    env = {}
    if mpi == MPICH:
        # Debian's MPICH has the same ABI under other names.
        (tmp_path / "libmpich.so.12").symlink_to(PEERS / "mpich/lib/libmpi.so.12")
        (tmp_path / "libmpichfort.so.12").symlink_to(PEERS / "mpich/lib/libmpifort.so.12")
        env["LD_LIBRARY_PATH"] = f"{tmp_path}:{PEERS}/mpich/lib"
    done = mpi.run(provider, 4, tests / program, cwd=tmp_path, env=env, seconds=180)
    assert re.search(rf"\b{cases} tests completed and passed.*\n +0 tests completed and failed", done.stdout)
    assert carried(done, provider, 4) > 100_000
