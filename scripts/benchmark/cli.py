"""The command line."""

import argparse
import os
import sys
from importlib.util import find_spec
from pathlib import Path

from . import fabric, mpi, rails
from .programs import REFERENCE, ROOT, Bench, MeasurementError, run
from .rows import BARE, LIBFABRIC, UCX, report

DESCRIPTION = """\
Compares Weft with libfabric 2.6.0 and UCX 1.22, which scripts/peers installs, in alternating rounds on loopback.

modes:
  table [CASE]...      the standard cases of fi_bench, or those named, against their targets (the default)
  patterns             other uses of buffers, both directions, threads and reads, against libfabric
  sweep [PROVIDER]...  latency and bandwidth from 1 byte to 16 MiB, also drawn as SVG (shm and tcp)
  mpi [PROVIDER]...    IMB-MPI1 and hpcc on Weft, on libfabric and on the MPI's own shared memory (shm and tcp)
  weft-run             the same programs under plain weft-run, beside the MPI alone
  growth [PROVIDER]... latency with long queues and many idle peers, and memory per peer (shm and tcp)
  auto                 the auto provider's latency beside shm's and tcp's
  rails                auto between two network namespaces, over several shaped links
"""
EPILOG = """\
exit status: 0 if every row meets its target (with --markdown, if every row has its ratios), 1 if not,
2 if nothing could be measured
"""
MODES = ("table", "patterns", "sweep", "mpi", "weft-run", "growth", "auto", "rails")
ISOLATED = "WEFT_BENCH_ISOLATED"


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bench", description=DESCRIPTION, epilog=EPILOG, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("words", nargs="*", metavar="MODE", help="a mode, and its cases or providers")
    add("-f", "--filter", action="append", default=[], metavar="PATTERN", help="table, patterns: only these cases")
    add("-q", "--quick", action="store_true", help="fewer rounds, shorter runs and fewer sizes")
    add("-r", "--rounds", type=positive, metavar="N", help="alternating rounds (table and auto: 5, otherwise 3)")
    add("-t", "--time", type=positive, metavar="MS", help="milliseconds for each measurement (200, sweep: 50)")
    add("-m", "--markdown", action="store_true", help="print the tables of docs/performance.md, with no targets")
    add("-o", "--output", type=Path, default=Path(), metavar="DIR", help="sweep: where to put the plots (here)")
    add("--fine", action="store_true", help="sweep: also the sizes halfway between powers of two, and one byte over")
    add("--no-ucx", action="store_true", help="leave UCX out")
    add("--no-bare", action="store_true", help="leave the bare loops out")
    add("--build", type=Path, default=ROOT / "build", metavar="DIR", help="Weft's build directory or prefix (build)")
    add("-V", "--version", action="store_true", help="print the version of the build")
    return parser


def sweep_sizes(quick: bool, fine: bool) -> list[int]:
    powers = [1 << power for power in range(0, 25, 4 if quick else 1)]
    extra = {size for power in powers[:-1] for size in (power + 1, power + power // 2)} if fine else set()
    return sorted({*powers, *extra})


def measure(args: argparse.Namespace) -> bool:
    mode, *words = args.words if args.words and args.words[0] in MODES else ["table", *args.words]
    is_brief = mode in ("table", "auto")
    rounds = args.rounds or ((3 if is_brief else 1) if args.quick else (5 if is_brief else 3))
    cpus = sorted(os.sched_getaffinity(0))[:2]
    bench = Bench(
        args.build.resolve(), args.time or (30 if args.quick else 200 if is_brief else 50), (cpus[0], cpus[-1])
    )
    peers = [LIBFABRIC] + [UCX] * (not args.no_ucx)
    providers = words or ["shm", "tcp"]

    if mode == "auto":
        return report(fabric.auto_overhead(bench, rounds), ["shm or tcp"], args.markdown)
    if mode == "rails":
        rows = [rails.bandwidth(bench, rates, peers, rounds) for rates in rails.LINKS]
        wide = report(rows, [rails.SUM, *peers], args.markdown)
        print()
        return report([rails.latency(bench, 3 * rounds)], [rails.ONE_RAIL], args.markdown) and wide
    if mode == "growth":
        flat = report([row for name in providers for row in fabric.growth(bench, name, rounds)], ["few"], args.markdown)
        memory = [fabric.peer_memory(bench, name, rounds) for name in providers]
        print()
        report(memory, [LIBFABRIC], args.markdown)
        return flat
    if mode == "table":
        peers += [BARE] * (not args.no_bare)
        rows = [fabric.compare(bench, case, peers, rounds) for case in bench.cases(words, args.filter)]
    elif mode == "patterns":
        peers = [LIBFABRIC]
        rows = [fabric.compare(bench, case, peers, rounds) for case in bench.cases(fabric.PATTERNS, args.filter)]
    elif mode == "sweep":
        args.output.mkdir(parents=True, exist_ok=True)
        sizes = sweep_sizes(args.quick, args.fine)
        rows = [row for name in providers for row in fabric.sweep(bench, name, sizes, peers, rounds, args.output)]
    elif mode == "weft-run":
        peers = [mpi.ALONE]
        rows = mpi.compare_with_mpi_alone(bench, rounds, args.quick)
    else:
        peers = [LIBFABRIC, mpi.OWN]
        rows = [row for name in providers for row in mpi.compare(bench, name, rounds, args.quick)]
    return report(rows, peers, args.markdown)


def main() -> int:
    parser = make_parser()
    args = parser.parse_intermixed_args()
    program = args.build / "bin/fi_bench"
    if not program.exists():
        parser.error(f"{program} is missing: build Weft there, or name another directory with --build")
    if args.version:
        print(run([program.resolve(), "--version"], {}), end="")
        return 0
    if not REFERENCE.exists():
        parser.error(f"{REFERENCE} is missing: run scripts/peers")
    if args.words[:1] == ["sweep"] and not find_spec("matplotlib"):
        parser.error("sweep needs matplotlib: install python3-matplotlib")
    if ISOLATED not in os.environ:
        isolated = ROOT / "scripts/isolated"
        os.execve(isolated, [str(isolated), sys.executable, *sys.argv], {**os.environ, ISOLATED: "1"})
    try:
        return 0 if measure(args) else 1
    except (MeasurementError, OSError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 2
