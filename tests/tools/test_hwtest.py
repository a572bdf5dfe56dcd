"""weft-hwtest, with this host standing in for the other."""

import socket
from pathlib import Path

import pytest

from support import BUILD, free_port, need_provider, run, wait_until

TOOL = BUILD / "bin/weft-hwtest"


def listens(port):
    return f":{port:04X} 00000000:0000 0A " in Path("/proc/net/tcp").read_text()


@pytest.fixture
def hwtest(tmp_path):
    shell = tmp_path / "shell"
    shell.write_text('#!/bin/sh\nexec bash -c "$2"\n')
    shell.chmod(0o755)

    def start(*options, port, status=0):
        command = [TOOL, "--shell", shell, "-p", need_provider("tcp"), "-P", port, "-I", 2, *options]
        run(*command, "127.0.0.1", "msg_send", cwd=tmp_path, env={"FI_TCP_IFACE": "lo"}, status=status)
        return (tmp_path / "weft-hwtest.txt").read_text()

    return start


@pytest.fixture
def port():
    """A free port whose successor is free too."""
    while True:
        with socket.socket() as successor:
            first = free_port()
            try:
                successor.bind(("", first + 1))
            except (OSError, OverflowError):
                continue
            return first


def test_the_report_has_both_hosts_timings_and_verdicts(hwtest, port):
    report = hwtest(port=port)
    assert report.count("a message went through FI_EP_RDM on lo") >= 2 and "FI_TCP_IFACE=lo" in report
    assert "\n1m " in report and "pass tcp/rdm msg_send " in report
    wait_until(lambda: not listens(port), "the other host's server to end")


def test_a_failure_shows_in_the_status(hwtest, port):
    assert "nonesuch" in hwtest("-p", "nonesuch", port=port, status=1)


def test_a_host_that_cannot_be_entered(hwtest, port):
    assert "could not start the servers on 127.0.0.1 with false" in hwtest("--shell", "false", port=port, status=1)


@pytest.mark.parametrize("words, cause", [([], "no host"), (["-P", "65535", "h"], "port"), (["-I"], "needs a value")])
def test_a_bad_command_line(words, cause):
    assert cause in run(TOOL, *words, status=2).stderr
