"""The four MPI libraries: building the self-checking program with each, and running jobs on Weft."""

import re
from dataclasses import dataclass
from pathlib import Path

from support import BUILD, LIBRARY, PEERS, WEFT_RUN, need, need_provider, run, sanitizer_environment

SOURCES = Path(__file__).parent / "program"
ENVIRONMENT = {
    "MPICH_CC": "gcc",
    "OMPI_CC": "gcc",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
# Only with --all does a job on one host give its data to Weft under every MPI.
PROOF = ("--all", "--report")


@dataclass(frozen=True)
class Mpi:
    name: str
    launcher: Path
    compiler: tuple
    libraries: tuple = ()

    def __str__(self):
        return self.name

    def program(self):
        """The self-checking program, built on first use."""
        need(self.launcher)
        program = BUILD / "fabtests/mpi/programs" / self.name
        if not program.exists() or program.stat().st_mtime < max(path.stat().st_mtime for path in SOURCES.iterdir()):
            program.parent.mkdir(parents=True, exist_ok=True)
            need(self.compiler[0])
            flags = ["-std=gnu11", "-O2", "-Wall", "-Wextra", "-Werror", "-pthread", "-o", program]
            run(*self.compiler, *flags, *SOURCES.glob("*.c"), *self.libraries, env=ENVIRONMENT)
        return program

    def command(self, provider, ranks, *words, options=PROOF, weft_run=WEFT_RUN):
        """With no provider, the library chooses."""
        choice = ["-p", need_provider(provider)] if provider else []
        return [weft_run, "--oversubscribe", *choice, *options, need(self.launcher), "-n", ranks, *words]

    def alone(self, ranks, *words):
        """The launcher's line without weft-run."""
        crowded = ["--oversubscribe"] if self.name.startswith("openmpi") else []
        return [need(self.launcher), *crowded, "-n", ranks, *words]

    def run(self, provider, ranks, *words, options=PROOF, env=None, **more):
        env = {**ENVIRONMENT, **sanitizer_environment(), **(env or {})}
        return run(*self.command(provider, ranks, *words, options=options), env=env, **more)


MPICH = Mpi("mpich", PEERS / "mpich/bin/mpiexec", (PEERS / "mpich/bin/mpicc",), (f"-Wl,-rpath,{PEERS}/mpich/lib",))
OPEN_MPI_4 = Mpi("openmpi4", Path("/usr/bin/mpirun.openmpi"), ("/usr/bin/mpicc.openmpi",))
OPEN_MPI_5 = Mpi("openmpi5", PEERS / "openmpi/bin/mpirun", (PEERS / "openmpi/bin/mpicc",))
# Intel's runtime has no mpi.h, and shares MPICH's ABI.
INTEL = Mpi(
    "intel",
    PEERS / "impi/bin/mpiexec",
    ("/usr/bin/gcc", f"-I{PEERS}/mpich/include"),
    (f"-L{PEERS}/impi/lib", "-lmpi", f"-Wl,-rpath,{PEERS}/impi/lib"),
)
ALL = [MPICH, OPEN_MPI_4, OPEN_MPI_5, INTEL]


def carried(done, provider, ranks, library=LIBRARY):
    """The bytes that the job gave to Weft, after checking that all its ranks used this library and provider alone."""
    reports = re.findall(
        r"^weft-run: library (.*), provider (.*): (\d+) endpoints, \d+ transfers, (\d+)", done.stderr, re.M
    )
    ((path, used, endpoints, count),) = reports
    assert (Path(path), used) == (library.resolve(), provider)
    assert int(endpoints) >= ranks
    assert set(re.findall(r"^loaded (.*)", done.stdout, re.MULTILINE)) <= {path}
    return int(count)


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def check_passed(done, sections, ranks):
    assert f"passed {sections} sections on {ranks} ranks" in done.stdout


def bytes_received(interface, process="self"):
    """The count of an interface in a process's network namespace."""
    return int(re.search(rf"\b{interface}:\s*(\d+)", Path(f"/proc/{process}/net/dev").read_text())[1])
