"""The verbs provider on a software RDMA device. One guest runs all the steps, and the tests read what each wrote.

WEFT_TEST_RDMA=siw runs them on Soft-iWARP. WEFT_TEST_RDMA=all or WEFT_TEST_LONG adds the promises that take minutes
there, runs the heavy ones at full size, and runs the whole suite under each adapter's profile.
"""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from mpis import ALL, ENVIRONMENT, INTEL, MPICH, OPEN_MPI_4, carried, check_passed
from support import BUILD, ROOT, need, need_provider, run

WANTED = os.environ.get("WEFT_TEST_RDMA", "").lower().split(",")
IS_LONG = "all" in WANTED or "WEFT_TEST_LONG" in os.environ
DRIVER = "siw" if "siw" in WANTED else "rxe"
TYPES = ["rdm", "msg"] + ["dgram"] * (DRIVER == "rxe")
TOO_SLOW = "too slow in the guest; WEFT_TEST_RDMA=all runs it"
UNFIT = {
    "promise07_busy_dialler_still_connects": "verbs has no authorization keys on FI_EP_MSG",
    "promise16_connection_with_another_key_is_refused": "verbs has no authorization keys on FI_EP_MSG",
    "promise26_a_send_completes_while_its_receiver_*": "on verbs its message goes by rendezvous",
    "promise22_a_million_*": "its private host has no RDMA device",
}
SLOW = [
    "promise05_*_while_the_receiver_computes",
    "promise05_acknowledgement_leaves_after_trywait",
    "promise05_exit_waits_no_longer_than_the_timeout",
    "promise09_mixed_*",
    "promise09_removed_*",
    "promise11_byte_*",
    "promise11_collective_*",
    "promise11_eager_*",
    "promise11_gather_*",
    "promise11_writes_*",
    "promise17_descriptors_run_out",
    "promise17_each_allocation_fails",
    "promise22_address_space_*",
    "promise22_the_limit_*",
]
SKIPPED = UNFIT if IS_LONG else UNFIT | dict.fromkeys(SLOW, TOO_SLOW)
PROMISE_TYPES = TYPES if IS_LONG else ["rdm"]
# Each endpoint pins over 1 MiB, so the guest never has room for the 1,024 of promise 22.
SCALE_DOWN, SCALE_DOWN_PEERS = (1, 4) if IS_LONG else (16, 16)
UNFIT_FOR_SIW = {
    "device_*": "Soft-iWARP has no events to fake and no RMA by the device",
    "memlock_refuses_a_region": "Soft-iWARP has no RMA by the device",
    "window_*": "iWARP does not retry a send that finds no receive, so its windows are never small",
    "linger_*": "iWARP ends a connection whose send finds no receive",
    "dial_shares_*": "iWARP's ports are TCP's",
    "dial_into_*": "Soft-iWARP has a time limit of its own for connecting",
}
# Open MPI's mtl has no windows of its own.
MPI_SECTIONS = {MPICH: (21, "messages", "windows"), OPEN_MPI_4: (17, "messages")}
# It is cheaper to emulate than the default, but Intel MPI won't start on it.
PROCESSOR = {"WITH_RDMA_CPU": os.environ.get("WITH_RDMA_CPU", "Nehalem,+rdrand")}
NO_QUEUE_PAIRS = """cd /sys/fs/cgroup && echo +rdma >cgroup.subtree_control && mkdir few &&
    echo "$RDMA_DEVICE hca_object=2" >few/rdma.max && echo $$ >few/cgroup.procs && exec "$0" """
SETTINGS = {
    "iface_prefix": "FI_VERBS_IFACE=${RDMA_NETDEV%?}",
    "device_prefix": "FI_VERBS_DEVICE_NAME=mlx5,${RDMA_DEVICE%?}",
    "default_gid": "FI_VERBS_GID_IDX=0",
    "other_device": "FI_VERBS_DEVICE_NAME=mlx5",
}
TAP = BUILD / "fabtests/verbs/tap.so"
PROFILES = ["mlx5", "bnxt_re", "irdma", "hfi1", "short_srq"] if DRIVER == "rxe" else []
SOME_CASES = ["-e", "rdm", "client_send_completes_*", "msg_send*", "rma_write*"]
GPU_CASES = [] if IS_LONG else ["msg_send", "tagged_send", "rma_write", "rma_read", "rma_vectors", "atomic_*_calls"]
GPU_RUNS = {
    "gpu_registered": ["--memory", "device", "-g", "api", *GPU_CASES],
    "gpu_bare": ["--memory", "device,host", "--bare-pointers", "-g", "api", *GPU_CASES],
}
STEP_LIMIT, BOOT_LIMIT = (4500, 9000) if IS_LONG else (900, 1500)
# From then on, an interface with no RDMA is the host's first.
ADD_ETHERNET = "ip address add 198.51.100.1/24 dev eth0 && ip link set eth0 up"
# Soft-RoCE is as fast as its interface claims to be, and a veth claims more than a dummy.
ADD_FASTER_PORT = """ip link add fast0 up type veth peer name fast1 && ip link set fast1 up &&
    ip address add 203.0.113.1/24 dev fast0 && rdma link add rxe1 type rxe netdev fast0"""
# Ranks that look for shm's sockets in different places take each other for remote.
APART = f'FI_SHM_SOCKET_DIR=$(mktemp -d) LD_PRELOAD="$LD_PRELOAD {TAP}" WEFT_TAP_REPORT=1 exec "$0" "$@"'
CHOICES = {
    "default": ([], "fast0", "verbs on rxe1"),
    "named": (["FI_VERBS_IFACE=rdma0"], "rdma0", "verbs on rxe0"),
    "avoided": (["FI_VERBS_DEVICE_NAME=^rxe1"], "rdma0", "verbs on rxe0"),
    "turned_off": (["FI_VERBS_IFACE=^*"], "eth0", "tcp"),
    "other_interface": (["FI_TCP_IFACE=eth0"], "eth0", "tcp"),
}
PINGPONG = """"$0" "$@" & until ss -ltn | grep -q :47592; do sleep 0.1; done; "$0" "$@" "$RDMA_ADDR" && wait $!"""


def skipping(reasons):
    return [f"--skip={pattern}: {reason}" for pattern, reason in reasons.items()]


def steps():
    # No probe of an idle link may come in time to get a stuck case going again.
    patient = ["env", "FI_PEER_TIMEOUT_MS=600000"]
    options = ["-p", "verbs", "-t", 60]
    suite = [*patient, BUILD / "bin/fi_conformance", *options]
    cases = [*patient, BUILD / "bin/fi_verbs_cases"]
    for kind in TYPES:
        yield f"api_{kind}", [*suite, "-e", kind, "-g", "api"]
        pingpong = [need("/usr/bin/fi_pingpong"), "-p", "verbs", "-e", kind, "-I", 10, "-S", 1024, "-c"]
        yield f"pingpong_{kind}", ["env", f"LD_LIBRARY_PATH={BUILD}/lib", "sh", "-c", PINGPONG, *pingpong]
    promises = [*suite, *skipping(SKIPPED)]
    for kind in PROMISE_TYPES:
        chosen = ["-e", kind, "-g", "promises", "-x", "promise22_*"]
        yield f"promises_{kind}", ["env", f"WEFT_TEST_SCALE_DOWN={SCALE_DOWN}", *promises, *chosen]
    yield "many_peers", ["env", f"WEFT_TEST_SCALE_DOWN={SCALE_DOWN_PEERS}", *promises, "-e", "rdm", "promise22_*"]
    for_auto = ["-x", "route_*", "-x", "crowd_*", "-x", "rails_*"]
    yield "cases", [*cases, *options, "-v", *for_auto, *skipping(UNFIT_FOR_SIW if DRIVER == "siw" else {})]
    for profile in PROFILES:
        # Some cases need more packets in flight from a sender that doesn't poll than a small window has.
        chosen = ["-g", "api"] if IS_LONG and profile != "short_srq" else SOME_CASES
        yield profile, ["env", f"LD_PRELOAD={TAP}", f"WEFT_TAP_PROFILE={profile}", *suite, *chosen]
    for step, arguments in GPU_RUNS.items():
        yield step, ["env", "FI_HMEM=cuda", f"LD_LIBRARY_PATH={BUILD}/fabtests/device", *suite, "-e", "rdm", *arguments]
    yield "alias", [BUILD / "bin/fi_info", "-p", "verbs;ofi_rxm"]
    for step, setting in SETTINGS.items():
        yield step, ["sh", "-c", f'{setting} "$0" -p verbs -a FI_SOCKADDR_IN; echo "status $?"', BUILD / "bin/fi_info"]
    yield "cgroup", ["sh", "-c", NO_QUEUE_PAIRS, BUILD / "bin/fi_info"]
    yield "other_provider", ["env", "LD_DEBUG=files", BUILD / "bin/fi_info", "-p", "tcp"]
    variables = [f"{name}={value}" for name, value in ENVIRONMENT.items()]
    for mpi, (_, *sections) in MPI_SECTIONS.items():
        if mpi.launcher.exists():
            yield mpi.name, ["env", *variables, *mpi.command("verbs", 2, mpi.program(), *sections)]
    if DRIVER == "rxe":
        yield from auto_steps([*cases, "-p", need_provider("auto"), "-t", 60], variables)


def auto_steps(cases, variables):
    yield "routes", [*cases, "route_*"]
    yield "ethernet", ["sh", "-c", ADD_ETHERNET]
    yield "crowd", [*cases, "-v", "crowd_*"]
    for mpi, (_, *sections) in MPI_SECTIONS.items():
        if mpi.launcher.exists():
            yield f"auto_{mpi}", ["env", *variables, *mpi.command(None, 2, "sh", "-c", APART, mpi.program(), *sections)]
    yield "faster_port", ["sh", "-c", ADD_FASTER_PORT]
    for step, (settings, _, _) in CHOICES.items():
        yield f"choice_{step}", ["env", *settings, BUILD / "bin/fi_info", "--check", "-p", "auto"]
    yield "auto_entries", [BUILD / "bin/fi_info", "-p", "auto"]
    yield "rails", [*cases, "rails_*"]


@pytest.fixture(scope="module")
def guest():
    """Gives a step's result, once it has checked that the step succeeded."""
    if not shutil.which("qemu-system-x86_64"):
        pytest.skip("QEMU is missing; run scripts/install-deps rdma")
    rig = [ROOT / "fabtests/verbs/with-rdma", "--driver", DRIVER]
    # Tests have no network to fetch it over.
    if run(*rig, "--prepare", status=None).returncode != 0:
        pytest.skip(f"the guest has no kernel; run fabtests/verbs/with-rdma --driver {DRIVER} --prepare")
    with tempfile.TemporaryDirectory(dir=BUILD) as name:
        script = "".join(
            f"timeout {STEP_LIMIT} {shlex.join(map(str, command))} >{step}.out 2>{step}.err; echo $? >{step}.status\n"
            for step, command in steps()
        )
        command = [*rig, "--timeout", BOOT_LIMIT, "bash", "-c", script]
        boot = run(*command, cwd=name, env=PROCESSOR, seconds=BOOT_LIMIT + 300, status=None)
        files = {path.name: path.read_text(errors="replace") for path in Path(name).iterdir()}

    def result(step):
        assert f"{step}.status" in files, f"the guest did not get that far: {boot.stderr[-2000:]}"
        print(files[f"{step}.out"][-6000:], files[f"{step}.err"][-6000:])
        assert int(files[f"{step}.status"]) == 0
        return subprocess.CompletedProcess(step, 0, files[f"{step}.out"], files[f"{step}.err"])

    return result


@pytest.fixture
def verdicts(guest, record_property):
    """Gives what a suite of cases wrote. Its skips count as skips here, and it may lack only the expected features."""

    def output(step):
        text = guest(step).stdout
        for skip in re.findall(r"^SKIP (.*)", text, re.MULTILINE):
            record_property("skip", skip)
        lacking = "".join(re.findall(r"^n/a .*\n", text, re.MULTILINE))
        run("sh", "-c", 'echo "$1" | "$0"', ROOT / "fabtests/check-advertised", lacking)
        return text

    return output


@pytest.mark.parametrize("kind", TYPES)
def test_conformance(verdicts, kind):
    assert f"pass verbs/{kind} msg_send " in verdicts(f"api_{kind}")


@pytest.mark.parametrize("kind", TYPES)
def test_the_distributions_pingpong(guest, kind):
    assert len(re.findall(r"^1k +10 +=10 ", guest(f"pingpong_{kind}").stdout, re.MULTILINE)) == 2


@pytest.mark.parametrize("kind", TYPES)
def test_promises(verdicts, kind):
    if kind not in PROMISE_TYPES:
        pytest.skip(TOO_SLOW)
    assert f"pass verbs/{kind} promise13_short_receive " in verdicts(f"promises_{kind}")


def test_many_peers(verdicts):
    assert "pass verbs/rdm promise22_1024_local_peers " in verdicts("many_peers")


def test_rma_the_cache_locked_memory_closing_and_a_failing_device(verdicts):
    assert not re.search("^n/a", verdicts("cases"), re.MULTILINE)


def test_the_cost_of_a_message_and_of_a_peer(guest):
    """The bounds are libfabric's figures in docs/performance.md."""
    output = guest("cases").stdout
    large, small = (
        {name: float(value) for name, value in re.findall(r"(\w+)=(\S+)", line)}
        for line in re.findall(r"per message: (.*)", output)
    )
    assert small["requests"] <= 2.03 and small["posting_calls"] <= 2.03 and small["completions"] <= 2.03
    assert large["requests"] <= 5 and large["posting_calls"] <= 5 and large["completions"] <= 5
    assert large["rdma_bytes"] == 1 << 20 and large["sent_bytes"] < 256
    two, sixteen = map(int, re.findall(r"registered_at_\d+=(\d+)", output))
    assert (sixteen - two) / 14 < 1221826 / 4


@pytest.mark.parametrize("profile", PROFILES)
def test_conformance_on_other_adapters(verdicts, profile):
    assert "pass verbs/rdm client_send_completes_before_its_answer_inject " in verdicts(profile)


@pytest.mark.parametrize("step", GPU_RUNS)
def test_conformance_with_gpu_memory(verdicts, step):
    assert "pass verbs/rdm rma_vectors " in verdicts(step)


needs_auto = pytest.mark.skipif(DRIVER == "siw", reason="iWARP shares TCP's ports, so auto keeps to tcp")


@needs_auto
def test_auto_agrees_on_verbs_with_each_peer(guest):
    assert guest("routes").stdout.count("pass auto/rdm route_") == 8


@needs_auto
def test_two_devices_share_bulk_data_and_either_may_fail(guest):
    assert guest("rails").stdout.count("pass auto/rdm rails_") == 6


@needs_auto
def test_a_crowd_stays_on_verbs_and_pins_little(guest):
    assert "pass auto/rdm crowd_" in guest("crowd").stdout


@needs_auto
@pytest.mark.parametrize("choice", CHOICES)
def test_auto_takes_the_fastest_port_that_it_may(guest, choice):
    guest("ethernet"), guest("faster_port")
    done = guest(f"choice_{choice}")
    _, interface, route = CHOICES[choice]
    assert f" on {interface}; remote peers get {route}" in " ".join(done.stdout.split())
    assert done.stderr.count("although this host has an RDMA device") == (choice == "other_interface")


@needs_auto
def test_auto_offers_no_slower_interface_to_spread_ranks_over(guest):
    assert set(re.findall(r"domain: (\S+)", guest("auto_entries").stdout)) == {"fast0"}


@needs_auto
@pytest.mark.parametrize("mpi", MPI_SECTIONS, ids=str)
def test_mpi_takes_rdma_with_no_settings(guest, mpi):
    need(mpi.launcher)
    guest("ethernet")
    done = guest(f"auto_{mpi}")
    check_passed(done, MPI_SECTIONS[mpi][0], 2)
    counts = re.findall(r"^tap: sent_bytes=(\d+) rdma_bytes=(\d+)", done.stderr, re.MULTILINE)
    assert sum(int(sent) + int(moved) for sent, moved in counts) >= 0.9 * carried(done, "auto", 2) > 100 << 20


def test_the_name_verbs_ofi_rxm(guest):
    assert "provider: verbs;ofi_rxm" in guest("alias").stdout


@pytest.mark.parametrize("step", ["iface_prefix", "device_prefix", "default_gid"])
def test_libfabrics_settings_find_the_device(guest, step):
    assert "provider: verbs" in guest(step).stdout


def test_a_device_that_is_not_named_is_left_out(guest):
    done = guest("other_device")
    assert "provider" not in done.stdout and "FI_VERBS_DEVICE_NAME does not admit it" in done.stderr


def test_a_device_without_queue_pairs_is_left_out(guest):
    done = guest("cgroup")
    assert "provider: tcp" in done.stdout and "provider: verbs" not in done.stdout
    assert re.search(r"is left out: create a .*rdma\.max", done.stderr)


def test_another_provider_does_not_load_rdma_core(guest):
    loaded = guest("other_provider").stderr
    assert "libfabric.so.1" in loaded and "libibverbs" not in loaded and "librdmacm" not in loaded


@pytest.mark.parametrize("mpi", ALL, ids=str)
def test_mpi(guest, mpi):
    if mpi not in MPI_SECTIONS:
        pytest.skip("it won't start on the guest's processor" if mpi == INTEL else "the guest runs only one Open MPI")
    need(mpi.launcher)
    done = guest(mpi.name)
    check_passed(done, MPI_SECTIONS[mpi][0], 2)
    assert carried(done, "verbs", 2) > 128 << 20
