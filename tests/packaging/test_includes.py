"""Includes point one way: prov/X -> prov/util -> src -> include/rdma."""

import re
from graphlib import TopologicalSorter
from pathlib import PurePath

import pytest

from support import ROOT


def layer_of(path):
    parts = path.split("/")
    return "/".join(parts[:2]) if parts[0] == "prov" and len(parts) > 2 else parts[0]


# Each folder of prov/util includes only itself and those before it.
UTIL = ["base", "os", "net", "atomic", "gpu", "state", "engine", "collective", "info", "api"]
# What a transport may see of the engine. Only a provider's entry points know the engine itself.
SEAM = {"direct_rma", "link", "link_events", "record", "remote_memory", "transport", "wire"}
ENTRY_POINTS = {"provider.cpp", "engine.hpp"}


def rank_in_util(path):
    parts = path.split("/")
    return UTIL.index(parts[2]) if len(parts) > 3 else -1


def may_include(source, header):
    ours, theirs = layer_of(source), layer_of(header)
    if ".." in header.split("/"):
        return False
    if ours == theirs == "prov/util":
        return rank_in_util(header) <= rank_in_util(source)
    if header.startswith("prov/util/engine/") and ours.startswith("prov/"):
        return PurePath(header).stem in SEAM or PurePath(source).name in ENTRY_POINTS
    if ours == theirs or "/" not in header:
        return ours != "include"
    # It loads CUDA's driver, and needs only the public headers.
    if header == "tools/common/gpu.hpp":
        return ours == "fabtests"
    if theirs == "src":
        return ours.startswith("prov") or ours == "tools"
    if theirs == "prov/util":
        return ours.startswith("prov")
    # auto joins the other transports, and one file directly in prov lists the providers.
    return theirs.startswith("prov/") and ours in ("prov/auto", "prov")


@pytest.mark.parametrize(
    ("source", "header", "allowed"),
    [
        ("prov/shm/a.cpp", "prov/util/b/c.hpp", True),
        ("prov/auto/a.cpp", "prov/tcp/b.hpp", True),
        ("prov/shm/a.cpp", "prov/tcp/b.hpp", False),
        ("prov/util/os/b.hpp", "prov/shm/c.hpp", False),
        ("prov/util/api/a.cpp", "prov/util/engine/b.hpp", True),
        ("prov/util/collective/a.cpp", "prov/util/api/b.hpp", False),
        ("prov/tcp/a.cpp", "prov/util/engine/link.hpp", True),
        ("prov/tcp/a.cpp", "prov/util/engine/channel.hpp", False),
        ("src/a.cpp", "prov/util/b.hpp", False),
        ("src/a.cpp", "src/../prov/util/b.hpp", False),
        ("include/rdma/a.h", "src/b.hpp", False),
        ("fabtests/a.cpp", "src/b.hpp", False),
        ("fabtests/a.cpp", "tools/common/b.hpp", False),
    ],
)
def test_the_rule(source, header, allowed):
    assert may_include(source, header) == allowed


@pytest.mark.parametrize("folder", ["include", "src", "prov", "tools", "fabtests"])
def test_the_tree(folder):
    sources = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".c", ".h", ".cpp", ".hpp")]
    assert sources
    pattern = r'^\s*#\s*include\s*(?:"([^"]+)"|<((?:src|prov)/[^>]+)>)'
    includes = [
        (str(path.relative_to(ROOT)), quoted or angled)
        for path in sources
        for quoted, angled in re.findall(pattern, path.read_text(), re.MULTILINE)
    ]
    assert [pair for pair in includes if not may_include(*pair)] == []


def test_the_parts_of_the_engine_form_no_circle():
    uses = {}
    for path in (ROOT / "prov/util/engine").glob("*.?pp"):
        included = re.findall(r'#include "prov/util/engine/(\w+)\.hpp"', path.read_text())
        uses.setdefault(path.stem, set()).update(set(included) - {path.stem})
    order = list(TopologicalSorter(uses).static_order())
    assert order.index("scheduler") < order.index("transmitter") < order.index("engine")
