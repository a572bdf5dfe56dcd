"""Runs the programs that take one measurement."""

import json
import os
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PEERS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "weft/peers"
REFERENCE = PEERS / "libfabric/lib/libfabric.so.1"
UCX_PERFTEST = PEERS / "libfabric/bin/ucx_perftest"
TIME_LIMIT = 120

Command = Sequence[str | Path]


class MeasurementError(Exception):
    """A program gave no figure."""


def run(command: Command, env: Mapping[str, str], cwd: Path | None = None, check: bool = True) -> str:
    """Returns what the command printed."""
    # timeout(1) ends a launcher with SIGTERM, which lets it end its ranks.
    limited = ["timeout", "-k", "5", str(TIME_LIMIT), *map(str, command)]
    done = subprocess.run(limited, env={**os.environ, **env}, cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode != 0 and (check or not done.stdout):
        last_words = (done.stderr or done.stdout).strip().splitlines()[-1:]
        raise MeasurementError(" ".join([f"exit status {done.returncode}", *last_words]))
    return done.stdout


def parse_size(text: str) -> int:
    shift = "kmg".find(text[-1]) + 1
    return int(text[:-1]) << 10 * shift if shift else int(text)


def format_size(size: int) -> str:
    for shift, suffix in ((20, "m"), (10, "k")):
        if size and size % (1 << shift) == 0:
            return f"{size >> shift}{suffix}"
    return str(size)


@dataclass(frozen=True)
class Bench:
    """One build of fi_bench, and how long each measurement may take."""

    build: Path
    milliseconds: int
    cpus: tuple[int, int]

    @property
    def library(self) -> Path:
        return self.build / "lib/libfabric.so.1"

    def cases(self, names: Sequence[str], patterns: Sequence[str]) -> list[str]:
        """The named cases, or else the standard ones, as fi_bench spells them."""
        filters = [f"--filter={pattern}" for pattern in patterns]
        return run([self.build / "bin/fi_bench", "--list", *filters, "--", *names], {}).split()

    def has_bare_loop(self, case: str) -> bool:
        try:
            return bool(self.cases([f"{case}/bare"], []))
        except MeasurementError:
            return False

    def measure(self, case: str, library: Path) -> float:
        options = ["--json", f"--time={self.milliseconds}", "--cpus={},{}".format(*self.cpus), "--time-limit=20"]
        output = run([self.build / "bin/fi_bench", *options, case], {"LD_PRELOAD": str(library)}, check=False)
        result = json.loads(output)
        if "error" in result:
            raise MeasurementError(result["error"])
        return float(result["value"])


class Ucx:
    """Measures a plain latency, rate or stream case with ucx_perftest."""

    def __init__(self, bench: Bench, case: str) -> None:
        self._bench = bench
        provider, self._test, size = case.split("/")
        self._size = parse_size(size)
        self._env = {"UCX_TLS": "sm,self"} if provider == "shm" else {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"}
        # It runs for a count, not a time. This guess at the microseconds per message gives way to the last result.
        self._each = (0.2 if provider == "shm" else 8) + self._size / (6e3 if provider == "shm" else 1e3)

    @staticmethod
    def covers(case: str) -> bool:
        provider, test, *rest = case.split("/")
        return provider in ("shm", "tcp") and test in ("latency", "rate", "stream") and len(rest) == 1

    def __call__(self) -> float:
        is_latency = self._test == "latency"
        count = max(20, int(self._bench.milliseconds * 1e3 / self._each / (2 if is_latency else 1)))
        test = ["-t", "tag_lat"] if is_latency else ["-t", "tag_bw", "-O", "64"]
        output = self._run_pair([*test, "-s", str(self._size), "-n", str(count), "-w", str(count // 4), "-f", "-v"])
        names, values = (line.split(",") for line in output.strip().splitlines()[-2:])
        per_second = float(dict(zip(names, values, strict=True))["overall_mr"])
        self._each = 1e6 / per_second
        if is_latency:
            return 1e9 / per_second
        return per_second / 1e6 if self._test == "rate" else per_second * self._size / 1e9

    def _run_pair(self, options: list[str]) -> str:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        first, second = ([str(UCX_PERFTEST), "-p", str(port), "-c", str(cpu)] for cpu in self._bench.cpus)
        with subprocess.Popen(second, env={**os.environ, **self._env}, stdout=subprocess.DEVNULL) as server:
            try:
                while f":{port:04X} 00000000:0000 0A" not in Path("/proc/net/tcp").read_text():
                    if server.poll() is not None:
                        raise MeasurementError("the server did not start")
                    time.sleep(0.005)
                return run([*first, "127.0.0.1", *options], self._env)
            finally:
                server.kill()
