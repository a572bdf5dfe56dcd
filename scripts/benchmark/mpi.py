"""MPI benchmarks on Weft, on libfabric, and on the MPI's own shared memory."""

import re
import shutil
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from .programs import PEERS, REFERENCE, ROOT, Bench, Command, MeasurementError, format_size, run
from .rows import LIBFABRIC, WEFT, Row, alternate

OWN = "MPI's shm"
ALONE = "MPI alone"
INTEL = PEERS / "impi"
ENV = {"I_MPI_ROOT": str(INTEL), "OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}

# Maps a row's name and unit to its figure.
Figures = dict[tuple[str, str], float]
Program = Callable[[Command, bool], Figures]

IMB_SIZES = (8, 8 << 10, 1 << 20)
IMB_COLUMNS = {"PingPong": "t[usec]", "Uniband": "Mbytes/sec", "Allreduce": "t_avg[usec]", "Alltoall": "t_avg[usec]"}

HPCC_FIGURES = {
    "AvgPingPongLatency_usec": ("ping-pong latency", "us"),
    "AvgPingPongBandwidth_GBytes": ("ping-pong bandwidth", "GB/s"),
    "RandomlyOrderedRingLatency_usec": ("ring latency", "us"),
    "RandomlyOrderedRingBandwidth_GBytes": ("ring bandwidth", "GB/s"),
    "MPIRandomAccess_GUPs": ("random access", "G/s"),
    "PTRANS_GBs": ("transpose", "GB/s"),
}


def imb(prefix: Command, quick: bool) -> Figures:
    """Intel's IMB-MPI1 under Intel MPI."""
    with tempfile.NamedTemporaryFile("w") as lengths:
        print(*IMB_SIZES, sep="\n", file=lengths, flush=True)
        options = ["-msglen", lengths.name, "-iter", "200,20" if quick else "5000,200", "-time", "0.5"]
        output = run([*prefix, INTEL / "bin/mpiexec", "-n", "2", INTEL / "bin/IMB-MPI1", *options, *IMB_COLUMNS], ENV)
    figures = {}
    for name, header, body in re.findall(r"Benchmarking (\w+).*?(#bytes[^\n]*)\n(.*?)\n\n", output, re.DOTALL):
        column = header.split().index(IMB_COLUMNS[name])
        for values in map(str.split, body.splitlines()):
            unit = "MB/s" if name == "Uniband" else "us"
            figures[f"IMB {name} {format_size(int(values[0]))}", unit] = float(values[column])
    return figures


def hpcc(prefix: Command, _quick: bool) -> Figures:
    """The distribution's hpcc under its Open MPI."""
    with tempfile.TemporaryDirectory() as directory:
        shutil.copy(ROOT / "fabtests/mpi/hpccinf.txt", directory)
        run([*prefix, "mpirun.openmpi", "-n", "2", "hpcc"], {**ENV, "OPENBLAS_NUM_THREADS": "1"}, Path(directory))
        summary = dict(re.findall(r"^(\w+)=(\S+)$", Path(directory, "hpccoutf.txt").read_text(), re.MULTILINE))
    if summary.get("Success") != "1":
        raise MeasurementError("its results are wrong")
    return {(f"hpcc {name}", unit): float(summary[key]) for key, (name, unit) in HPCC_FIGURES.items()}


def measure(program: Program, prefixes: Mapping[str, Command], label: str, rounds: int, quick: bool) -> list[Row]:
    """A row for each figure of the program. Weft has to be level with the first contender."""
    contenders: dict[str, Callable[[], Figures]] = {
        name: partial(program, prefix, quick) for name, prefix in prefixes.items()
    }
    results = alternate(f"{program.__name__} on {label}", contenders, rounds)
    rows = []
    for name, unit in next(iter(results.values()), [{(program.__name__, "us"): 0}])[0]:
        samples = {who: [figures[name, unit] for figures in runs] for who, runs in results.items()}
        rows.append(Row(f"{label}: {name}", unit, samples, {next(iter(prefixes)): 1}))
    return rows


def compare(bench: Bench, provider: str, rounds: int, quick: bool) -> list[Row]:
    """All traffic through Weft, and all through libfabric."""
    weft: Command = [bench.build / "bin/weft-run", "--all", "--quiet", "-p", provider]
    reference: Command = [*weft, "--library", REFERENCE]
    # Open MPI's mtl refuses libfabric's shm, and takes its tcp on loopback only through rxm.
    adapted: Command = [*reference, "--btl"] if provider == "shm" else [*reference, "-p", "tcp;ofi_rxm"]
    own: dict[str, Command] = {OWN: ["env", "I_MPI_FABRICS=shm", "OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,vader"]}
    others = {WEFT: weft} if provider == "tcp" else {WEFT: weft, **own}
    return [
        *measure(imb, {LIBFABRIC: reference, **others}, provider, rounds, quick),
        *measure(hpcc, {LIBFABRIC: adapted, **others}, provider, rounds, quick),
    ]


def compare_with_mpi_alone(bench: Bench, rounds: int, quick: bool) -> list[Row]:
    """What it does to a job on one host to put weft-run in front of it."""
    weft: Command = [bench.build / "bin/weft-run", "--quiet"]
    return [
        *measure(imb, {ALONE: [], WEFT: weft}, "default", rounds, quick),
        *measure(hpcc, {ALONE: [], WEFT: weft}, "default", rounds, quick),
        *measure(hpcc, {ALONE: [], WEFT: [*weft, "--btl"]}, "--btl", rounds, quick),
    ]
