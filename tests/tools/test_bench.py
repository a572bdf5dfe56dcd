"""The benchmark runs and reports correctly. No test judges a speed."""

import json
import math
import os
import re
import sys
from xml.etree import ElementTree

import pytest

from support import BUILD, PEERS, ROOT, need, need_provider, run

sys.path.append(str(ROOT / "scripts"))
from benchmark.fabric import PATTERNS, TARGETS  # noqa: E402
from benchmark.rows import UNITS, Row, render  # noqa: E402

FI_BENCH = BUILD / "bin/fi_bench"


def measure(*arguments, **options):
    return [json.loads(line) for line in run(FI_BENCH, "--quick", "--json", *arguments, **options).stdout.splitlines()]


def check_figures(results, count):
    assert len(results) == count
    for result in results:
        assert result["unit"] == UNITS[result["case"].split("/")[1]]
        assert 0 < result["value"] < math.inf


@pytest.mark.sanitized
@pytest.mark.parametrize(("provider", "count"), [("shm", 26), ("tcp", 15)])
def test_the_standard_cases(provider, count):
    check_figures(measure("--filter", need_provider(provider), seconds=120), count)


@pytest.mark.sanitized
@pytest.mark.parametrize("provider", ["shm", "tcp", "auto"])
def test_every_modifier(provider):
    cases = [
        "latency/0/thread-safe/directed/delivery",
        "latency/100/unexpected=2000/posted=2000",
        "latency/8/active=5/idle=3",
        "stream/70000/both/active=3",
        "stream/1m/window=2/busy=100",
        "read/5000/cold",
        "latency/20000/fresh/offset=4090/shift=17/blocking",
        "stream/3000/fresh/window=3/auto-progress",
    ]
    check_figures(measure(*(f"{need_provider(provider)}/{case}" for case in cases)), len(cases))


def test_bare_loops():
    check_figures(measure("--bare", "--window=2"), 18)


def test_cases_as_people_type_them():
    assert run(FI_BENCH, "--list", "--cold", " SHM/Stream/64 KiB/active=2").stdout == "shm/stream/64k/active=2/cold\n"


def test_every_target_names_a_standard_case():
    assert TARGETS.keys() <= set(run(FI_BENCH, "--list").stdout.split())


def test_a_failure_is_valid_json_and_the_next_case_runs():
    failed, passed = measure('a"b\\c/latency/8', "shm/rate/8/bare", status=1)
    assert failed["case"] == 'a"b\\c/latency/8'
    assert "fi_getinfo" in failed["error"]
    assert passed["value"] > 0


def test_json_keeps_any_text_as_text():
    (failed,) = measure(os.fsdecode(b"\xc3\xa9\xff/latency/8"), status=1)
    assert failed["case"] == "\xe9\ufffd/latency/8"


def test_the_time_limit():
    (result,) = measure("--time=30000", "--time-limit=1", "shm/latency/8/bare", status=1)
    assert result["error"] == "no result within 1 s"


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("shm", "a case is PROVIDER/TEST/SIZE"),
        ("shm/speed/8", 'unknown test "speed"'),
        ("shm/rate/2g", "a size must be a whole number from 0 to 1073741824"),
        ("shm/rate/8/idle", "idle needs one value"),
        ("shm/latency/8/both", "only rate and stream"),
        ("--filter=nothing", "no case is left"),
        ("--nonsense", "unknown option --nonsense"),
    ],
)
def test_bad_command_lines(argument, message):
    assert message in run(FI_BENCH, argument, status=2).stderr


def test_ratios_pair_up_the_rounds_and_follow_the_unit():
    samples = {"Weft": [100.0, 400.0, 100.0], "libfabric": [200.0, 400.0, 300.0]}
    assert Row("", "ns", samples).ratio("libfabric") == "2.00 (1.00-3.00)"
    assert Row("", "GB/s", samples).ratio("libfabric") == "0.50 (0.33-1.00)"
    assert Row("", "ns", samples, {"libfabric": 2.1}).misses() == []
    assert Row("", "ns", samples, {"libfabric": 2.2, "UCX": 1}).misses() == ["libfabric", "UCX"]


def test_markdown():
    assert render(["a", "b"], [["long", "1"]], markdown=True) == "| a    |   b |\n| ---- | --: |\n| long |   1 |"


def bench(*arguments):
    need(PEERS / "libfabric")
    done = run(ROOT / "scripts/bench", "--build", BUILD, "-q", "-r1", "-t5", *arguments, status=None, seconds=180)
    assert done.returncode in (0, 1)
    assert done.stderr == ""
    return done.stdout


def cells(table):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()]


def documented(heading):
    """The first table under a heading of docs/performance.md."""
    section = (ROOT / "docs/performance.md").read_text().split(f"\n## {heading}\n")[1]
    return cells(re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0])


def test_markdown_is_the_table_of_the_docs():
    header, _, row = cells(bench("--markdown", "tcp/rate/8"))
    assert header == documented("The standard cases")[0]
    assert row[0] == "tcp/rate/8 (M/s)" and len(row) == len(header) and all(row)
    header, _, row = cells(bench("--markdown", "patterns", "--filter", "read/1k"))
    assert header == documented("Other patterns")[0] and all(row)


@pytest.mark.parametrize(("heading", "cases"), [("The standard cases", ()), ("Other patterns", PATTERNS)])
def test_the_docs_have_a_row_for_each_case(heading, cases):
    assert [row[0].split()[0] for row in documented(heading)[2:]] == run(FI_BENCH, "--list", *cases).stdout.split()


def test_plain_text_has_the_targets():
    assert re.search(r"^tcp/rate/8 .* 8 +(met|MISS: libfabric)$", bench("--no-ucx", "--no-bare", "tcp/rate/8"), re.M)


def points_of_curves(path):
    groups = ElementTree.parse(path).iterfind(".//{*}g[{*}path]")
    curves = {group.get("id"): group.find("{*}path").get("d") for group in groups}
    return [len(re.findall("[ML]", curves.get(name, ""))) for name in ("Weft", "libfabric", "UCX")]


def test_a_plot_has_a_curve_for_each_library(tmp_path):
    pytest.importorskip("matplotlib", reason="matplotlib is missing; run scripts/install-deps")
    from benchmark.plot import draw

    curves = {"Weft": [(1, 0.5), (1024, 20.0), (1 << 20, 3.0)], "libfabric": [(1, 0.25), (1024, 9.0)], "UCX": []}
    draw(tmp_path / "plot.svg", "a <title>", curves)
    assert points_of_curves(tmp_path / "plot.svg") == [3, 2, 0]
    assert {"a <title>", "libfabric", "1k", "10"} <= set(ElementTree.parse(tmp_path / "plot.svg").getroot().itertext())


def test_growth():
    output = bench("growth", need_provider("shm"))
    assert "of 3 rows miss" in output and "shm: memory per active peer (KiB)" in output


def test_auto_beside_its_transports():
    need_provider("auto")
    assert "of 2 rows miss" in bench("auto")


@pytest.mark.long
def test_the_sweep_draws_three_curves(tmp_path):
    assert "of 14 rows miss" in bench("sweep", "shm", "--output", tmp_path)
    for name in ("shm-latency.svg", "shm-bandwidth.svg"):
        assert points_of_curves(tmp_path / name) == [7, 7, 7]


@pytest.mark.long
def test_mpi_benchmarks():
    need(PEERS / "impi")
    assert "of 18 rows miss" in bench("mpi", "shm")
    assert "of 24 rows miss" in bench("weft-run")
