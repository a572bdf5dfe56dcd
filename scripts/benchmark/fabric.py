"""The comparisons that fi_bench measures."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median

from .programs import REFERENCE, Bench, Ucx, format_size
from .rows import BARE, LIBFABRIC, UCX, UNITS, WEFT, Row, alternate

# How many times better than libfabric Weft has to be. In any other case it has to be level.
TARGETS = {
    "shm/latency/8": 1.6,
    "shm/latency/1k": 1.3,
    "shm/latency/8k": 2,
    "shm/rate/8": 3,
    "shm/stream/64k": 2,
    "shm/stream/1m": 1.6,
    "shm/stream/16m": 2,
    "shm/latency/8/posted=4096": 20,
    "shm/latency/8/idle=200": 1.3,
    "shm/write-rate/8": 10,
    "shm/write-stream/1m": 1.6,
    "shm/read/8": 2,
    "shm/fetch-add/8": 1.4,
    "shm/latency/128/fresh": 1.2,
    "shm/latency/1k/fresh": 1.2,
    "shm/latency/8k/fresh/offset=16": 1.5,
    "shm/latency/64k/fresh/offset=16": 1.5,
    "shm/latency/1m/fresh/offset=16": 1.5,
    "shm/stream/256/window=4/fresh/both": 1.3,
    "shm/stream/4k/window=4/fresh/offset=16/both": 1.3,
    "shm/stream/256k/window=4/fresh/offset=16/both": 1.3,
    "shm/rate/8/active=16": 2,
    "shm/read/8k/offset=16": 1.2,
    "shm/latency/8/blocking": 3,
    "tcp/stream/256/window=4/fresh/both": 1.8,
    "tcp/rate/8/active=16": 1.8,
    "tcp/latency/8/blocking": 1.3,
    "tcp/rate/8": 8,
    "tcp/stream/8k": 2.5,
    "tcp/latency/8/posted=4096": 3.5,
    "tcp/write-rate/8": 8,
    "tcp/startup/8": 4,
    "tcp/memory/8": 2.5,
}
# A time counts as flat while it grows by no more than a quarter.
FLAT = 0.8
PATTERNS = (
    "shm/latency/64k/fresh/shift=1",
    "shm/latency/1m/fresh/shift=16",
    "shm/stream/64k/cold",
    "shm/stream/1m/cold",
    "shm/stream/8k/both",
    "shm/stream/64k/both",
    "shm/stream/64k/window=1/fresh/offset=16/both",
    "shm/stream/1m/both",
    "shm/stream/1m/busy=1000",
    "shm/latency/8/thread-safe",
    "shm/rate/8/thread-safe",
    "shm/read/1k",
    "shm/read/1m",
    "tcp/latency/256k/offset=16",
    "tcp/latency/256k/offset=64",
    "tcp/stream/4m/window=4",
    "tcp/stream/64k/both",
    "tcp/stream/32k/window=1/fresh/offset=16/both",
    "tcp/stream/32k/window=4/fresh/offset=16/both",
    "tcp/read/1m",
)


def compare(bench: Bench, case: str, peers: Sequence[str], rounds: int) -> Row:
    contenders: dict[str, Callable[[], float]] = {
        LIBFABRIC: partial(bench.measure, case, REFERENCE),
        WEFT: partial(bench.measure, case, bench.library),
    }
    targets = {LIBFABRIC: TARGETS.get(case, 1)}
    if UCX in peers and Ucx.covers(case):
        contenders[UCX] = Ucx(bench, case)
        targets[UCX] = 1
    if BARE in peers and bench.has_bare_loop(case):
        contenders[BARE] = partial(bench.measure, f"{case}/bare", bench.library)
    return Row(case, UNITS[case.split("/")[1]], alternate(case, contenders, rounds), targets)


def sweep(bench: Bench, provider: str, sizes: Sequence[int], peers: Sequence[str], rounds: int, out: Path) -> list[Row]:
    """Measures latency and bandwidth at each size, and draws them."""
    # Only this mode needs matplotlib.
    from . import plot

    rows = []
    for test, title in (("latency", "latency"), ("stream", "bandwidth")):
        part = [compare(bench, f"{provider}/{test}/{format_size(size)}", peers, rounds) for size in sizes]
        curves = {
            name: [
                (size, median(row.samples[name])) for size, row in zip(sizes, part, strict=True) if name in row.samples
            ]
            for name in (WEFT, *peers)
        }
        plot.draw(out / f"{provider}-{title}.svg", f"{provider} {title} ({UNITS[test]})", curves)
        rows += part
    # The targets of single cases don't apply here: at no size may Weft be behind libfabric.
    for row in rows:
        row.targets = {LIBFABRIC: 1}
    return rows


def auto_overhead(bench: Bench, rounds: int) -> list[Row]:
    """auto's latency beside that of the provider which it picks."""
    rows = []
    for name, case, plain, allowed in (
        ("local peer, with 16 idle tcp links", "auto/latency/8/idle=16/idle-tcp", "shm/latency/8", 1.15),
        ("remote peer", "auto/latency/8/apart", "tcp/latency/8", 1.05),
    ):
        contenders: dict[str, Callable[[], float]] = {
            "auto": partial(bench.measure, case, bench.library),
            "shm or tcp": partial(bench.measure, plain, bench.library),
        }
        rows.append(Row(name, "ns", alternate(name, contenders, rounds), {"shm or tcp": 1 / allowed}, "auto"))
    return rows


def growth(bench: Bench, provider: str, rounds: int) -> list[Row]:
    """Latency with long queues or many peers, beside that with few."""
    rows = []
    for modifier, few, many in (("posted", 10, 100_000), ("unexpected", 10, 100_000), ("idle", 2, 1000)):
        name = f"{provider}: {many:,} {modifier}, against {few}"
        contenders: dict[str, Callable[[], float]] = {
            label: partial(bench.measure, f"{provider}/latency/8/{modifier}={count}", bench.library)
            for label, count in (("many", many), ("few", few))
        }
        rows.append(Row(name, "ns", alternate(name, contenders, rounds), {"few": FLAT}, "many"))
    return rows


def peer_memory(bench: Bench, provider: str, rounds: int) -> Row:
    """What an endpoint's process grows by for each peer with which it has swapped a message."""
    added = 200

    def per_peer(library: Path) -> float:
        one, many = (bench.measure(f"{provider}/memory/8/active={count}", library) for count in (1, 1 + added))
        return (many - one) * 1024 / added

    name = f"{provider}: memory per active peer"
    contenders: dict[str, Callable[[], float]] = {
        LIBFABRIC: partial(per_peer, REFERENCE),
        WEFT: partial(per_peer, bench.library),
    }
    return Row(name, "KiB", alternate(name, contenders, rounds))
