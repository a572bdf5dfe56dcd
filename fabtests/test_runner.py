"""fi_conformance itself: choosing cases, reporting them, time limits, and two hosts."""

import os
import signal
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support import BUILD, PEERS, ROOT, finish, free_port, need, need_provider, run, started, wait_until

SUITE = BUILD / "bin/fi_conformance"


def listed(*options):
    return run(SUITE, "--list", *options).stdout.split()


def test_patterns_groups_and_types_choose_cases():
    api, promises = listed(), listed("--group", "promises")
    assert "msg_send" in api and promises and all(name.startswith("promise") for name in promises)
    assert sorted(listed("-g", "ALL")) == sorted(api + promises + listed("-g", "device"))
    assert listed("RMA_READ*", "-x", "*v") == ["rma_read", "rma_readmsg"]
    assert listed("promise10*") == ["promise10_nothing_is_left_in_files"]
    assert "cm_reject" in listed("-e", "FI_EP_MSG") and "cm_reject" not in listed("-e", "rdm")
    assert "msg_over_4_gib" in listed("--long") and "msg_over_4_gib" not in api


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["nothing_*"], "'nothing_*'"),
        (["-e", "stream"], "'stream'"),
        (["-g", "faults"], "'faults'"),
        (["-t", "0"], "'0'"),
        (["--memory", "host,disk"], "'disk'"),
        (["--memory", "device,host,host"], "'host,host'"),
        (["--bare-pointers"], "needs --memory"),
        (["--memory", "device", "-e", "dgram"], "with FI_HMEM"),
        (["--skip", "msg_*"], "PATTERN:WHY"),
        (["--skip", "msg_*: "], "PATTERN:WHY"),
        (["--seed", "1x"], "'1x'"),
        (["-p", "nobody"], "'nobody'"),
        (["-p", "shm", "msg_over_ipv6"], "no chosen case applies"),
        (["--junit", "/nonexistent/out.xml"], "/nonexistent/out.xml"),
        (["--server", "localhost"], "HOST:PORT"),
        (["--server", "127.0.0.1:1", "-g", "promises"], "only the api group"),
        (["--frobnicate"], "--help"),
    ],
)
def test_a_run_that_cannot_be_made_names_the_cause(options, cause):
    need_provider("shm")
    assert cause in run(SUITE, *options, status=2).stderr


def test_a_skip_is_counted_with_its_reason():
    options = ["-p", need_provider("shm"), "--skip", "rma_*: slow: very", "rma_read", "msg_send"]
    output = run(SUITE, *options).stdout
    assert "SKIP shm/rdm rma_read (0.00 s): slow: very\n" in output and "1 passed, 0 failed, 1 skipped" in output
    run(SUITE, "--strict", *options, status=1)


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("n/a  shm/rdm msg_over_ipv6 (0.01 s): not advertised: the attributes that this case asks for", 0),
        ("n/a  shm/rdm msg_send (0.01 s): not advertised: the attributes that this case asks for", 1),
        ("n/a  udp/dgram tagged_send (0.01 s): not advertised: FI_TAGGED", 0),
        ("n/a  shm/rdm tagged_send (0.01 s): not advertised: FI_TAGGED", 1),
        ("n/a  auto/rdm promise28_local_stranger_is_refused (0.01 s): not advertised: private names", 1),
    ],
)
def test_a_feature_cannot_go_missing_unnoticed(line, status):
    done = run("sh", "-c", 'echo "$1" | "$0"', ROOT / "fabtests/check-advertised", line, status=status)
    assert done.stdout.startswith(line + "\n")


def test_junit_tells_the_verdicts_apart(tmp_path):
    report = tmp_path / "report.xml"
    # No endpoint can listen in a directory that does not exist. The bad level is quoted in the report.
    cases = ["msg_send", "msg_over_ipv6", "counter_arithmetic"]
    hostile = {"FI_SHM_SOCKET_DIR": "/nonexistent", "FI_LOG_LEVEL": "<a>&b"}
    done = run(SUITE, "-p", need_provider("shm"), "--junit", report, *cases, env=hostile, status=1)
    assert "shm/rdm: 1 passed, 1 failed, 0 skipped, 1 not advertised" in done.stdout
    (suite,) = ElementTree.parse(report).getroot()
    assert [suite.get(key) for key in ("name", "tests", "failures", "skipped")] == ["shm/rdm", "3", "1", "1"]
    verdicts = {case.get("name"): [child.tag for child in case] for case in suite}
    assert verdicts == {"counter_arithmetic": [], "msg_over_ipv6": ["skipped"], "msg_send": ["failure"]}
    assert "<a>&b" in suite.find("*/failure").text


@pytest.mark.parametrize(
    ("number", "verdict"), [(signal.SIGSTOP, "timed out|time limit|wakes us"), (signal.SIGKILL, "killed by signal 9")]
)
def test_a_stuck_or_dead_rank_fails_its_case_and_is_not_left_behind(number, verdict):
    with started(SUITE, "-p", need_provider("shm"), "-t", "2", "promise21_sleepers*") as runner:
        children = Path(f"/proc/{runner.pid}/task/{runner.pid}/children")
        wait_until(lambda: len(children.read_text().split()) == 4, "the ranks")
        ranks = children.read_text().split()
        os.kill(int(ranks[0]), number)
        output = finish(runner, status=1).stdout
    assert any(words in output for words in verdict.split("|"))
    assert not any(Path("/proc", rank).exists() for rank in ranks)


def test_odd_ranks_run_on_a_second_host():
    address = f"127.0.0.1:{free_port()}"
    with started(SUITE, "--serve", address) as server:
        assert address in server.stdout.readline()
        done = run(SUITE, "--server", address, "-p", need_provider("tcp"), "-p", "shm", "rma_write", "msg_directed")
    assert "tcp/rdm: 2 passed, 0 failed" in done.stdout and "tcp/msg: 1 passed, 0 failed" in done.stdout
    assert "shm/rdm: 0 passed, 0 failed, 0 skipped, 2 not advertised" in done.stdout
    assert "cannot connect" in run(SUITE, "--server", address, "-p", "tcp", "rma_write", status=2).stderr


def test_it_runs_on_libfabric_and_sees_its_faults():
    reference = {"LD_LIBRARY_PATH": need(PEERS / "libfabric/lib/libfabric.so.1").parent}
    done = run(SUITE, "-p", "shm", "msg_send", "rma_read", "rma_wrong_key_fails", env=reference, status=1)
    assert "2 passed, 1 failed" in done.stdout and "failed: rma_wrong_key_fails" in done.stdout
