"""Bandwidth and latency between two network namespaces, over several links whose rates tc sets."""

import contextlib
import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .programs import REFERENCE, UCX_PERFTEST, Bench, MeasurementError, run
from .rows import LIBFABRIC, TOLERANCE, UCX, WEFT, Row, alternate

SUM, ONE_RAIL = "the links' sum", "one rail"
# In Mbit/s.
LINKS = ((800, 800), (400, 400, 400, 400), (800, 250))
SHARE_OF_SUM = 0.9
MESSAGE, WINDOW = 4 << 20, 8
UCX_PORT = 13337


@dataclass(frozen=True)
class FarHost:
    """The namespace at the other end of the links rail0, rail1 and so on."""

    pid: int
    interfaces: list[str]

    @property
    def network(self) -> str:
        return f"/proc/{self.pid}/ns/net"

    @property
    def enter(self) -> list[str]:
        return ["nsenter", f"--net={self.network}"]


def shell(prefix: Sequence[str], *commands: str) -> str:
    return run([*prefix, "sh", "-ec", "\n".join(["PATH=$PATH:/usr/sbin:/sbin", *commands])], {})


@contextlib.contextmanager
def joined_by(rates: Sequence[int]) -> Iterator[FarHost]:
    """A rate of 0 leaves its link unshaped."""
    if any(not line.strip().startswith("lo:") for line in Path("/proc/net/dev").read_text().splitlines()[2:]):
        raise MeasurementError("rails needs a network namespace of its own")
    hold = ["unshare", "--net", "sh", "-c", "echo && exec cat"]
    with subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout or not holder.stdout.readline():
            raise MeasurementError("can't make a network namespace")
        far = FarHost(holder.pid, [f"rail{number}" for number in range(len(rates))])
        try:
            for number, (name, rate) in enumerate(zip(far.interfaces, rates, strict=True)):
                shell([], f"ip link add {name} type veth peer name {name} netns {far.pid}")
                shape = [f"tc qdisc add dev {name} root tbf rate {rate}mbit burst 128k latency 20ms"] * (rate != 0)
                for host, prefix in enumerate(([], far.enter), 1):
                    address = f"ip address add 198.18.{number}.{host}/24 dev {name}"
                    shell(prefix, address, f"ip link set {name} up", "ip link set lo up", *shape)
            for prefix in ([], far.enter):
                shell(prefix, "while ip link show type veth | grep state | grep -qv 'state UP'; do sleep 0.1; done")
            yield far
        finally:
            shell([], *(f"ip link delete {name} 2>/dev/null || true" for name in far.interfaces))


def measure(bench: Bench, far: FarHost, case: str, library: Path, milliseconds: int, **env: str) -> float:
    options = ["--json", f"--time={milliseconds}", "--cpus={},{}".format(*bench.cpus), f"--network={far.network}"]
    output = run([bench.build / "bin/fi_bench", *options, case], {"LD_PRELOAD": str(library), **env}, check=False)
    result = json.loads(output)
    if "error" in result:
        raise MeasurementError(result["error"])
    return float(result["value"])


def measure_ucx(bench: Bench, far: FarHost, count: int) -> float:
    """In GB/s. UCX reads its devices from /sys, which must be that of its own namespace."""
    env = {"UCX_TLS": "tcp", "UCX_NET_DEVICES": ",".join(far.interfaces), "UCX_MAX_RNDV_RAILS": "4"}
    with_sys = ["unshare", "--mount", "sh", "-c", 'mount -t sysfs sysfs /sys && exec "$@"', "sh"]
    near, server = ([*with_sys, str(UCX_PERFTEST), "-p", str(UCX_PORT), "-c", str(cpu)] for cpu in bench.cpus)
    with subprocess.Popen([*far.enter, *server], env={**os.environ, **env}, stdout=subprocess.DEVNULL) as process:
        try:
            while f":{UCX_PORT:04X} 00000000:0000 0A" not in Path(f"/proc/{far.pid}/net/tcp").read_text():
                if process.poll() is not None:
                    raise MeasurementError("the server did not start")
                time.sleep(0.005)
            test = ["-t", "tag_bw", "-O", str(WINDOW), "-s", str(MESSAGE), "-n", str(count), "-w", "4", "-f", "-v"]
            output = run([*near, "198.18.0.2", *test], env)
        finally:
            process.kill()
    names, values = (line.split(",") for line in output.strip().splitlines()[-2:])
    return float(dict(zip(names, values, strict=True))["overall_mr"]) * MESSAGE / 1e9


def bandwidth(bench: Bench, rates: Sequence[int], peers: Sequence[str], rounds: int) -> Row:
    name = " + ".join(map(str, rates)) + " Mbit/s"
    case = f"stream/{MESSAGE}/window={WINDOW}"
    milliseconds = 5 * bench.milliseconds
    with joined_by(rates) as far:
        in_gigabytes: dict[str, Callable[[], float]] = {
            WEFT: partial(measure, bench, far, f"auto/{case}", bench.library, milliseconds),
            LIBFABRIC: partial(measure, bench, far, f"tcp/{case}", REFERENCE, milliseconds, FI_TCP_IFACE="rail0"),
        }
        if UCX in peers:
            in_gigabytes[UCX] = partial(measure_ucx, bench, far, max(WINDOW, milliseconds // 25))
        measured = alternate(name, in_gigabytes, rounds)
    samples = {who: [value * 8000 for value in values] for who, values in measured.items()}
    samples[SUM] = [float(sum(rates))] * rounds
    return Row(name, "Mbit/s", samples, {SUM: SHARE_OF_SUM, **dict.fromkeys(peers, TOLERANCE)}, tolerance=1)


def latency(bench: Bench, rounds: int) -> Row:
    name = "8 bytes, with a second link"
    with joined_by((0, 0)) as far:
        one_case = partial(measure, bench, far, "auto/latency/8", bench.library, bench.milliseconds)
        contenders: dict[str, Callable[[], float]] = {WEFT: one_case, ONE_RAIL: partial(one_case, FI_TCP_MAX_RAILS="1")}
        return Row(name, "ns", alternate(name, contenders, rounds), {ONE_RAIL: 1})
