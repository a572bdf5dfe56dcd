"""The examples build against the installed tree, and do what they say."""

import os
import re
import signal

import pytest

from support import ROOT, configured, finish, need_provider, run, started


@pytest.fixture(scope="session")
def example(installed, tmp_path_factory):
    """Builds an example, once."""
    folder = tmp_path_factory.mktemp("examples")
    library = next(installed.rglob("libfabric.so")).parent
    compiler = f"{configured('CC')} {configured('SANITIZER_FLAGS')} -Wall -Wextra -Werror".split()
    flags = ["-I", installed / "include", "-L", library, f"-Wl,-rpath,{library}", "-lfabric"]

    def build(name):
        if not (folder / name).exists():
            run(*compiler, ROOT / f"examples/{name}.c", *flags, "-o", folder / name)
        return folder / name

    return build


def on(provider):
    return {"FI_PROVIDER": need_provider(provider)}


def port_of(server):
    # Unbuffered, so that finish() gets all that follows. The server's only line so far is one write.
    line = os.read(server.stdout.fileno(), len("listening on port 65535\n")).decode()
    return re.fullmatch(r"listening on port (\d+)\n", line)[1]


@pytest.mark.parametrize("provider", ["shm", "tcp"])
def test_tagged(example, provider):
    assert run(example("tagged"), env=on(provider)).stdout == "tag 0x22: second\ntag 0x11: first\n"


@pytest.mark.parametrize("provider", ["shm", "tcp"])
def test_rma(example, provider):
    assert run(example("rma"), env=on(provider)).stdout == "added 5 to 100\nswapped out 105\nread 7\n"


def test_connected(example):
    program = example("connected")
    with started("timeout", 60, program, "127.0.0.1", 0, env=on("tcp")) as server:
        port = port_of(server)
        run(program, "127.0.0.1", port, "hello there", env=on("tcp"))
        assert finish(server).stdout == "received: hello there\n"
    assert "refused" in run(program, "127.0.0.1", port, "anybody?", env=on("tcp"), status=1).stderr


def test_the_epoll_server_outlives_its_clients(example):
    program = example("epoll_server")
    with started("timeout", 60, program, "127.0.0.1", 0, env=on("tcp")) as server:
        client = [program, "127.0.0.1", port_of(server)]
        # More rounds than the server has slots. In each, one client is killed somewhere along its way.
        for number in range(20):
            run("timeout", "--signal=KILL", 0.001 + number / 4000, *client, "doomed", env=on("tcp"), status=None)
            assert run(*client, f"client {number}", env=on("tcp")).stdout == f"CLIENT {number}\n"
        server.send_signal(signal.SIGTERM)
        finish(server)


@pytest.mark.parametrize("provider", ["shm", "tcp"])
def test_the_hooks_report_what_an_example_does(example, provider):
    def log(**settings):
        done = run(example("tagged"), env=on(provider) | settings)
        assert "first" in done.stdout
        return done.stderr

    assert "fi_tinject" not in log(FI_LOG_LEVEL="trace") + log(FI_HOOK="trace")
    trace = log(FI_HOOK="trace", FI_LOG_LEVEL="trace")
    assert re.search(rf":{provider}:ep_data:.* fi_tinject\(ep=0x.*, len=7, dest=0, tag=0x22\) = 0, 7 bytes", trace)
    calls, retries = re.search(
        r"fi_tinject: calls=(\d+) bytes=13 eagain=(\d+) sizes: 4-7=2\n", log(FI_HOOK="perf")
    ).groups()
    assert int(calls) - int(retries) == 2
