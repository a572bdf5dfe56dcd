"""Holds docs/features.md to fi_getinfo, and docs/reliability.md to the tests that exist."""

import fnmatch
import json
import re

import pytest

from support import BUILD, ROOT, need_provider, run


def tables(page):
    """Each table of the page, as rows that map a column's title to its cell."""
    for block in re.findall(r"(?:^\|.*\n)+", (ROOT / "docs" / page).read_text(), re.MULTILINE):
        titles, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in block.splitlines())
        yield [dict(zip(titles, row, strict=True)) for row in rows]


def quoted(cell):
    return re.findall(r"`([^`]+)`", cell)


def entries(*options):
    return json.loads(run(BUILD / "bin/fi_info", "--json", *options, status=None).stdout)


def entry(column, *options):
    provider, kind = column.split()
    return next(iter(entries("-p", need_provider(provider), "-t", f"FI_EP_{kind}", *options)), None)


CAPABILITIES, *FIELDS = tables("features.md")
# Only a host with an RDMA device can check the columns of verbs.
COLUMNS = [title for title in list(CAPABILITIES[0])[1:] if not title.startswith("verbs") or entries("-p", "verbs")]
# Some capabilities may be asked for only together with another.
COMPANIONS = {
    "FI_SOURCE_ERR": "FI_SOURCE",
    "FI_RMA_PMEM": "FI_RMA",
    "FI_RMA_EVENT": "FI_RMA",
    **dict.fromkeys(["FI_READ", "FI_WRITE", "FI_REMOTE_READ", "FI_REMOTE_WRITE"], "FI_RMA"),
    "FI_TAGGED_MULTI_RECV": "FI_TAGGED",
    "FI_TAGGED_DIRECTED_RECV": "FI_TAGGED",
}


def test_every_endpoint_type_has_a_column():
    offered = {f"{found['provider']} {found['type'].removeprefix('FI_EP_')}" for found in entries()}
    offered = {column for column in offered if ";" not in column and not column.startswith("sockets")}
    assert offered and offered <= set(COLUMNS)


@pytest.mark.parametrize("column", COLUMNS)
def test_capabilities(column):
    documented = {name: row[column] for row in CAPABILITIES for name in quoted(row["Capability"])}
    shown = entry(column)["caps"]
    assert set(shown) == {name for name, cell in documented.items() if cell == "yes"}
    for name in documented.keys() - shown:
        found = entry(column, "-c", f"FI_MSG|{name}|{COMPANIONS.get(name, 'FI_MSG')}")
        assert documented[name] == ("asked" if found and name in found["caps"] else "no"), name


@pytest.mark.parametrize("column", COLUMNS)
def test_limits_order_and_modes(column):
    found = entry(column)
    for row in (row for table in FIELDS for row in table):
        base, _, exponent = row[column].partition("^")
        for field in quoted(row["Field"]):
            value = found
            for part in field.split("."):
                value = value[part]
            assert (len(value) if isinstance(value, list) else value) == int(base) ** int(exponent or 1), field


def test_each_promise_names_tests_that_exist():
    promises, long_runs = tables("reliability.md")
    cases = run(BUILD / "bin/fi_conformance", "--list", "--long", "--group", "all").stdout.split()
    assert [int(row["#"]) for row in promises] == list(range(1, 31))
    assert all(quoted(row["Test"]) for row in promises if "RDMA device" not in row["Situation"])
    for cell in [row["Test"] for row in promises] + [row["Case"] for row in long_runs]:
        for name in quoted(cell):
            assert (ROOT / name).is_file() if "/" in name else fnmatch.filter(cases, name), name
