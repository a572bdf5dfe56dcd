"""What the command lines of all tools have in common."""

import pytest

from support import BUILD, configured, run

TOOLS = ["fi_bench", "fi_conformance", "fi_info", "fi_pingpong", "fi_strerror", "fi_top", "weft-hwtest", "weft-run"]


@pytest.mark.parametrize("tool", TOOLS)
def test_help_and_version(tool):
    for option in "-h", "--help":
        text = run(BUILD / "bin" / tool, option).stdout
        assert text.lower().startswith(f"usage: {tool} ") and "Exit status" in text
    for option in "-V", "--version":
        assert configured("PACKAGE_VERSION") in run(BUILD / "bin" / tool, option).stdout


@pytest.mark.parametrize("tool", TOOLS)
def test_an_unknown_option_is_named(tool):
    done = run(BUILD / "bin" / tool, "--frobnicate", status=125 if tool == "weft-run" else 2)
    assert done.stdout == "" and "--frobnicate" in done.stderr


@pytest.mark.parametrize("tool", [tool for tool in TOOLS if tool != "weft-run"])
def test_output_that_is_lost_is_a_failure(tool):
    status = 2 if tool == "fi_conformance" else 1
    with open("/dev/full", "w") as full:
        assert "No space left" in run(BUILD / "bin" / tool, "--help", stdout=full, status=status).stderr
