"""fi_pingpong against itself, and against the distribution's own binary, both on Weft."""

import socket
from pathlib import Path

import pytest

from support import (
    BUILD,
    WEFT_RUN,
    finish,
    free_port,
    need,
    need_provider,
    run,
    sanitizer_environment,
    started,
    wait_until,
)

OURS = BUILD / "bin/fi_pingpong"
DEBIAN = Path("/usr/bin/fi_pingpong")
ENDPOINTS = [("shm", "rdm"), ("tcp", "rdm"), ("auto", "rdm"), ("tcp", "msg"), ("udp", "dgram")]


def on_weft(program):
    return [WEFT_RUN, need(program)] if program == DEBIAN else [program]


def await_listener(port):
    tables = [Path("/proc/net/tcp"), Path("/proc/net/tcp6")]
    wait_until(
        lambda: any(
            line.split()[1].endswith(f":{port:04X}") and line.split()[3] == "0A"
            for table in tables
            if table.exists()
            for line in table.read_text().splitlines()
        ),
        "the server",
    )


def play(server, client, options, client_options=(), host="127.0.0.1", status=0):
    """Returns the client's and the server's results."""
    port = free_port()
    env = sanitizer_environment() if DEBIAN in (server, client) else {}
    with started(*on_weft(server), "-B", port, *options, env=env) as process:
        await_listener(port)
        done = run(*on_weft(client), "-P", port, *options, *client_options, host, env=env, status=status)
        return done, finish(process, status)


def counts(done):
    """The columns that don't depend on timing."""
    return [line.split()[:4] for line in done.stdout.splitlines()]


@pytest.mark.parametrize(("provider", "endpoint"), ENDPOINTS)
@pytest.mark.parametrize(
    ("server", "client"),
    [(OURS, DEBIAN), (DEBIAN, OURS), (DEBIAN, DEBIAN)],
    ids=["we serve", "we call", "both Debian's"],
)
def test_either_end_can_be_the_distributions(server, client, provider, endpoint):
    called, served = play(server, client, ["-p", need_provider(provider), "-e", endpoint, "-c", "-I", 3])
    assert counts(called) == counts(served)
    assert counts(called)[1] == ["64", "3", "=3", "384"]


def test_all_sizes_are_the_distributions():
    options = ["-p", need_provider("shm"), "-e", "rdm", "-m", "tagged", "-S", "all", "-c", "-I", 1]
    called, served = play(OURS, DEBIAN, options)
    assert counts(called) == counts(served)
    assert counts(called)[-1][0] == "6m"


def test_ipv6_and_options_as_people_type_them():
    called, _ = play(OURS, OURS, ["-6", "-p", need_provider("tcp").upper(), "-e", " RDM", "-S", "3 KiB"], host="::1")
    assert counts(called)[1:] == [["3k", "10", "=10", "60k"]]


@pytest.mark.parametrize(
    ("server_option", "client_option", "complaint"),
    [(["-c"], [], "message 0 is wrong at byte 0"), ([], ["-S", "8"], "got 8 bytes instead of 64")],
)
def test_ends_that_disagree_both_fail(server_option, client_option, complaint):
    port = free_port()
    options = ["-p", need_provider("shm"), "-e", "rdm"]
    with started(OURS, "-B", port, *options, *server_option) as server:
        await_listener(port)
        assert "the other end has gone" in run(OURS, "-P", port, *options, *client_option, "127.0.0.1", status=1).stderr
        assert complaint in finish(server, status=1).stderr


def test_a_server_that_is_something_else():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        with started(OURS, "-P", listener.getsockname()[1], "127.0.0.1") as client, listener.accept()[0] as connection:
            connection.sendall(b"SSH-2.0-server\r\n")
            assert "not fi_pingpong" in finish(client, status=1).stderr


def test_no_server():
    port = free_port()
    assert f"127.0.0.1 port {port}: Connection refused" in run(OURS, "-P", port, "127.0.0.1", status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-e", "stream"], "-e takes dgram, rdm or msg"),
        (["-I", "0"], "-I must be a whole number from 1"),
        (["-P", "65536"], "-P must be a whole number from 1 to 65535"),
        (["-S"], "option -S needs a value"),
        (["-z"], "unknown option -z"),
        (["one", "two"], "only one host"),
    ],
)
def test_bad_command_lines(arguments, message):
    assert message in run(OURS, *arguments, status=2).stderr


def test_the_distributions_fi_info_lists_our_providers():
    listing = run(WEFT_RUN, need("/usr/bin/fi_info"), "-v", "-t", "FI_EP_RDM", env=sanitizer_environment()).stdout
    assert f"prov_name: {need_provider('auto')}" in listing
