"""What the Python tests share, and their pytest plugin. They run in a build directory."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path.cwd()
LIBRARY = BUILD / "lib/libfabric.so.1"
WEFT_RUN = BUILD / "bin/weft-run"
PEERS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "weft/peers"


def configured(name):
    """The value that configure gave a variable of the Makefile."""
    return re.search(rf"^{name} = ?(.*)$", (BUILD / "Makefile").read_text(), re.MULTILINE)[1]


def sanitizer_environment():
    """What a program that was built without AddressSanitizer needs, to load a library that was built with it."""
    runtime = re.search(r"=> (\S*/libasan\.so\S*)", subprocess.check_output(["ldd", LIBRARY], text=True))
    if not runtime:
        return {}
    # The runtime finds the functions that it intercepts only in the libraries that are loaded when it starts.
    return {"LD_PRELOAD": f"{runtime[1]}:libstdc++.so.6", "ASAN_OPTIONS": "detect_leaks=0"}


@contextlib.contextmanager
def started(*command, env=None, **options):
    """A running command, whose whole process group ends with the block."""
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    with subprocess.Popen(
        list(map(str, command)),
        env={**os.environ, **{name: str(value) for name, value in (env or {}).items()}},
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
        **options,
    ) as process:
        try:
            yield process
        finally:
            end(process)


def end(process):
    # A launcher needs a moment to end its ranks, which are in other groups.
    for number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, number)
            process.wait(5)


def finish(process, status=0, seconds=60):
    """Waits for the process, and checks its exit status unless that is None. Its output is shown if the test fails."""
    try:
        stdout, stderr = process.communicate(timeout=seconds)
    except subprocess.TimeoutExpired as error:
        print(*((part or b"").decode(errors="replace")[-6000:] for part in (error.stdout, error.stderr)))
        pytest.fail(f"still running after {seconds} s: {' '.join(process.args)}", pytrace=False)
    print("$", *process.args, "\n" + (stdout or "")[-6000:] + (stderr or "")[-6000:])
    assert status is None or process.returncode == status
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run(*command, status=0, seconds=60, **options):
    with started(*command, **options) as process:
        return finish(process, status, seconds)


def wait_until(condition, what, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def need(path):
    """Skips the test unless a file that scripts/install-deps or scripts/peers provides is there."""
    if not Path(path).exists():
        from_conda = PEERS in Path(path).parents
        pytest.skip(
            f"{path} is missing; run scripts/{'peers, which needs micromamba' if from_conda else 'install-deps'}"
        )
    return path


def need_provider(name):
    if configured(f"enable_{name}") != "yes":
        pytest.skip(f"configured without the {name} provider")
    return name


def pytest_configure(config):
    # Unwinding ends the processes that the tests have started.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    config.addinivalue_line("markers", "long: runs only with WEFT_TEST_LONG=1")
    config.addinivalue_line("markers", "sanitized: the only tests of their file to run in a build with sanitizers")


def pytest_collection_modifyitems(items):
    if not os.environ.get("WEFT_TEST_LONG"):
        items[:] = [item for item in items if not item.get_closest_marker("long")]
    if configured("SANITIZER_FLAGS"):
        items[:] = [item for item in items if item.get_closest_marker("sanitized")] or items


def pytest_terminal_summary(terminalreporter):
    """The lines that scripts/tally reads. A test that runs a suite records that suite's skips as "skip" properties."""
    passed, failed, errors, skipped = (
        terminalreporter.stats.get(key, []) for key in ("passed", "failed", "error", "skipped")
    )
    skips = [f"{report.head_line}: {report.longrepr[2].removeprefix('Skipped: ')}" for report in skipped]
    skips += [value for report in passed for name, value in report.user_properties if name == "skip"]
    for skip in skips:
        terminalreporter.write_line(f"SKIP {skip}")
    terminalreporter.write_line(f"{len(passed)} passed, {len(failed + errors)} failed, {len(skips)} skipped")
