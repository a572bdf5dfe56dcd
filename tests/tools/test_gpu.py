"""The tools with GPU memory, on the stand-in driver, and on a host without a driver or a device."""

import json
import re
from pathlib import Path

import pytest
from test_pingpong import OURS as FI_PINGPONG
from test_pingpong import await_listener, counts

from support import BUILD, finish, free_port, need_provider, run, started, wait_until

FI_BENCH = BUILD / "bin/fi_bench"
FI_INFO = BUILD / "bin/fi_info"
STAND_IN = {"LD_LIBRARY_PATH": BUILD / "fabtests/device", "FI_HMEM": "cuda"}


@pytest.fixture
def no_driver(tmp_path):
    """A library that can't be loaded also hides a real one."""
    (tmp_path / "libcuda.so.1").touch()
    return {**STAND_IN, "LD_LIBRARY_PATH": tmp_path}


def gpu_finding(env):
    report = json.loads(run(FI_INFO, "--check", "--json", "-p", need_provider("shm"), env=env).stdout)
    return next(each for each in report["host"] if each["name"] == "gpu")


def refusal(env):
    """Why fi_getinfo offers no FI_HMEM."""
    return run(FI_INFO, "-p", need_provider("shm"), "-c", "FI_HMEM", env=env, status=61).stderr


def test_check_names_the_devices_and_the_providers():
    finding = gpu_finding({**STAND_IN, "STAND_IN_DEVICES": 3})
    names, providers = finding["detail"].split("; ")
    assert finding["status"] == "ok" and len(names.split(", ")) == 3 and providers == "FI_HMEM on shm"


@pytest.mark.parametrize("value", ["", "rocr", "^cuda"])
def test_nothing_is_offered_unless_the_variable_names_cuda(value):
    env = {**STAND_IN, "FI_HMEM": value}
    finding = gpu_finding(env)
    assert finding["status"] == "restricted" and "FI_HMEM doesn't name cuda" in finding["detail"]
    assert "FI_HMEM doesn't name cuda" in refusal(env)


def test_nothing_is_offered_without_a_driver(no_driver):
    finding = gpu_finding(no_driver)
    assert finding["status"] == "unavailable" and "libcuda.so.1" in finding["detail"]
    assert "libcuda.so.1" in refusal(no_driver)


def test_nothing_is_offered_without_a_device():
    env = {**STAND_IN, "STAND_IN_DEVICES": 0}
    finding = gpu_finding(env)
    assert finding["status"] == "unavailable" and "CUDA_ERROR_NO_DEVICE" in finding["detail"]
    assert "CUDA_ERROR_NO_DEVICE" in refusal(env)


@pytest.mark.parametrize("provider", ["shm", "tcp"])
def test_the_benchmark_moves_the_right_bytes(provider):
    cases = [
        "latency/8/device",
        "rate/8/from-device",
        "stream/300k/window=2/offset=16/both/device/two-gpus",
        "write-stream/70k/window=2/device",
        "read/5000/to-device",
        "fetch-add/8/device",
    ]
    named = [f"{need_provider(provider)}/{case}" for case in cases]
    results = map(json.loads, run(FI_BENCH, "--quick", "--json", *named, env=STAND_IN).stdout.splitlines())
    assert [result["case"] for result in results if result["value"] > 0] == named


@pytest.mark.parametrize("case", ["latency/8/device", "rate/8/from-device", "rate/8/to-device", "read/8/device"])
def test_the_benchmark_gives_the_library_device_memory(case):
    env = {**STAND_IN, "STAND_IN_FAIL": "1:cuMemcpyAsync:libfabric"}
    assert "cuMemcpyAsync" in run(FI_BENCH, "--quick", f"{need_provider('shm')}/{case}", env=env, status=1).stderr


def test_only_device_cases_load_the_driver(no_driver):
    host, device = (f"{need_provider('shm')}/latency/8{more}" for more in ("", "/device"))
    done = run(FI_BENCH, "--quick", host, device, env=no_driver, status=1)
    assert done.stdout.split()[0] == host and re.fullmatch(f"fi_bench: {device}: no CUDA driver: .*\n", done.stderr)


@pytest.mark.parametrize(
    ("case", "env", "status", "message"),
    [
        ("latency/8/device", {"FI_HMEM": ""}, 1, "no such endpoint with FI_HMEM"),
        ("latency/8/device/two-gpus", {"STAND_IN_DEVICES": 1}, 1, "no CUDA device 1"),
        ("latency/8/two-gpus", {}, 2, "two-gpus needs device"),
        ("latency/8/device/fresh", {}, 2, "host memory only"),
        ("fetch-add/8/from-device", {}, 2, "only the target"),
    ],
)
def test_a_benchmark_that_cannot_run_says_why(case, env, status, message):
    assert message in run(FI_BENCH, f"{need_provider('shm')}/{case}", env={**STAND_IN, **env}, status=status).stderr


@pytest.mark.parametrize(
    ("provider", "endpoint", "client_memory"),
    [("shm", "rdm", ["-D", 1]), ("tcp", "rdm", []), ("tcp", "msg", ["-D", 0])],
)
def test_pingpong_checks_device_buffers(provider, endpoint, client_memory):
    port = free_port()
    options = ["-p", need_provider(provider), "-e", endpoint, "-c", "-I", 2]
    with started(FI_PINGPONG, "-B", port, *options, "-D", 0, env=STAND_IN) as server:
        await_listener(port)
        called = run(FI_PINGPONG, "-P", port, *options, *client_memory, "127.0.0.1", env=STAND_IN)
        assert counts(called) == counts(finish(server))
    assert counts(called)[-1] == ["1m", "2", "=2", "4m"]


def test_pingpong_gives_the_library_device_memory():
    port = free_port()
    options = ["-p", need_provider("shm"), "-e", "rdm"]
    env = {**STAND_IN, "STAND_IN_FAIL": "1:cuMemcpyAsync:libfabric"}
    with started(FI_PINGPONG, "-B", port, *options, "-D", 0, env=env) as server:
        await_listener(port)
        with started(FI_PINGPONG, "-P", port, *options, "127.0.0.1"):
            assert "cuMemcpyAsync" in finish(server, status=1).stderr


@pytest.mark.parametrize(("options", "message"), [(["-D", "0"], "-D needs -e rdm"), (["-D", "cuda"], "-D must be")])
def test_pingpong_refuses_a_bad_device(options, message):
    assert message in run(FI_PINGPONG, *options, status=2).stderr


@pytest.mark.parametrize(
    ("provider", "line"),
    [
        ("shm", r"0 B staged out, 0 B staged in, [1-9].* by IPC"),
        ("tcp", r"[1-9].* staged out, [1-9].* staged in, 0 B in by IPC"),
    ],
)
def test_fi_top_shows_each_path(provider, line):
    case = f"{need_provider(provider)}/latency/1m/device"
    with started(FI_BENCH, "--time", 60000, case, env=STAND_IN) as bench:

        def shown():
            ranks = Path(f"/proc/{bench.pid}/task/{bench.pid}/children").read_text().split()
            return ranks and re.search(f"GPU memory: {line}", run(BUILD / "bin/fi_top", *ranks, status=None).stdout)

        wait_until(shown, "the bytes on each path")
