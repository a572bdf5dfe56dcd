"""The distribution's MPI programs that check their own results."""

import re
import shutil
import sysconfig
from pathlib import Path

import pytest

from mpis import OPEN_MPI_4, carried
from support import need

SCALAPACK = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"), "scalapack/openmpi-tests")


@pytest.mark.sanitized
@pytest.mark.parametrize("provider", ["shm", "tcp"])
def test_hpcc(provider, tmp_path):
    shutil.copy(Path(__file__).parent / "hpccinf.txt", tmp_path)
    done = OPEN_MPI_4.run(provider, 2, need("/usr/bin/hpcc"), cwd=tmp_path, seconds=120)
    assert "\nSuccess=1\n" in (tmp_path / "hpccoutf.txt").read_text()
    assert carried(done, provider, 2) > 10 << 20


# Only under Open MPI. Under MPICH 5.0, Debian's xdlu often reports an illegal argument to PDGETRS and then hangs, even
# on MPICH's own transports.
@pytest.mark.parametrize("provider", ["shm", "tcp"])
@pytest.mark.parametrize(("program", "cases"), [("xdlu", 240), ("xdqr", 352)])
def test_scalapack(program, cases, provider, tmp_path):
    for name in ("LU.dat", "QR.dat"):
        shutil.copy(need(SCALAPACK / name), tmp_path)
    done = OPEN_MPI_4.run(provider, 4, SCALAPACK / program, cwd=tmp_path, seconds=180)
    assert re.search(rf"\b{cases} tests completed and passed.*\n +0 tests completed and failed", done.stdout)
    assert carried(done, provider, 4) > 100_000
