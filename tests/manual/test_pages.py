"""The installed manual has every call, variable, provider, tool and option, and agrees with the headers."""

import json
import re

import pytest

from support import BUILD, ROOT, configured, run

MANUAL = "share/man"
PAGES = sorted((ROOT / "man").glob("*.[1-8]"))


def text_of(page):
    """Without fonts and escapes."""
    return re.sub(r"\\f[BIPR]", "", page.read_text()).replace("\\-", "-")


def words_of(page):
    return set(re.findall(r"[\w-]+", text_of(page)))


def fi_info(option):
    return json.loads(run(BUILD / "bin/fi_info", "--json", option).stdout)


def public_calls():
    headers = "".join(header.read_text() for header in (ROOT / "include/rdma").rglob("*.h"))
    return set(re.findall(r"^(?:\w+\*? )+(fi_\w+)\(", headers, re.MULTILINE))


def test_every_page_is_installed(installed):
    assert [page.name for page in PAGES if not (installed / MANUAL / f"man{page.suffix[1]}" / page.name).exists()] == []


def test_every_call_leads_to_its_prototype(installed):
    calls = public_calls()
    assert {"fi_getinfo", "fi_tsend", "fi_cq_strerror", "fi_dupinfo", "fi_log"} <= calls
    pages = {call: installed / MANUAL / f"man3/{call}.3" for call in calls}
    assert sorted(call for call, page in pages.items() if not page.exists() or f" {call}(" not in text_of(page)) == []


def test_prototypes_are_those_of_the_headers(tmp_path):
    blocks = [re.search(r"\.SH SYNOPSIS\n\.nf\n(.*?)\.fi", text_of(page), re.DOTALL) for page in PAGES]
    source = tmp_path / "synopsis.c"
    source.write_text("".join(block[1].replace(".PP\n", "") for block in blocks if block))
    assert source.read_text().count(");") == len(public_calls())
    run(*configured("CC").split(), "-fsyntax-only", "-I", ROOT / "include", source)


def test_the_variables_are_those_of_the_library():
    terms = re.findall(r"\.TP\n(.*)", text_of(ROOT / "man/fi_env.7"))
    described = set(re.findall(r"FI_\w+", " ".join(terms)))
    assert described == {variable["name"] for variable in fi_info("--env")}


def test_every_provider_and_hook_is_described():
    names = [entry["provider"] for entry in fi_info("--list")]
    assert names
    for name in names:
        if name.startswith("ofi_hook_"):
            assert f".SS {name.removeprefix('ofi_hook_')}\n" in text_of(ROOT / "man/fi_hook.7")
        else:
            assert (ROOT / f"man/fi_{name}.7").exists()


def test_every_tool_has_a_page_with_all_its_options(installed):
    tools = sorted((installed / "bin").iterdir())
    assert tools
    for tool in tools:
        options = set(re.findall(r"(?:^ +|(?<=-\w), )(--?\w[\w-]*)", run(tool, "--help").stdout, re.MULTILINE))
        assert options and options - words_of(installed / MANUAL / f"man1/{tool.name}.1") == set(), tool.name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_is_valid_and_its_references_lead_somewhere(page, installed):
    assert run("groff", "-man", "-ww", "-z", page).stderr == ""
    references = re.findall(r"(?:\\fB|^\.BR )((?:fi_|fabric|weft)[\w\\-]*)(?:\\fP| )\((\d)\)", page.read_text(), re.M)
    for name, section in references:
        assert (installed / MANUAL / f"man{section}" / f"{name}.{section}".replace("\\", "")).exists()
