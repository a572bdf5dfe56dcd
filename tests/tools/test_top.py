"""fi_top's printed forms, and the other users of an endpoint's counters."""

import base64
import contextlib
import functools
import json
import os
import random
import re
import signal
import socket
import struct
from pathlib import Path

import pytest

from observing import ANY, FI_TOP, Subject, await_why, fi_top, snapshots
from support import BUILD, WEFT_RUN, finish, run, sanitizer_environment

MIB = 1 << 20
AGE = r"\d+ m?s"
PROVIDERS = pytest.mark.parametrize("provider", ["auto", "shm", "tcp"])
# As in src/snapshot/layout.hpp.
FIRST_EXTENT, EXTENT, SEQUENCE, SERIAL = 64 << 10, 2 << 10, 8, 32


@pytest.fixture
def subject():
    with contextlib.ExitStack() as stack:
        yield functools.partial(Subject, stack)


@pytest.fixture
def mismatched(subject):
    """Rank 0 waits for one tag, and has got another."""
    receiver, sender = subject(0), subject(1)
    receiver.receive(sender, 0x51, mask=0xF00)
    sender.send(receiver, 0x52, count=1000)
    receiver.endpoint(lambda endpoint: endpoint["unexpected_messages"] == 1000)
    return receiver, sender


def snapshot_links(pid):
    links = Path(f"/proc/{pid}/fd").iterdir()
    return [link for link in links if os.readlink(link).startswith("/memfd:weft-snapshots")]


def snapshot_bytes(pid):
    (link,) = snapshot_links(pid)
    with link.open("rb") as file:
        return bytearray(file.read(2 * FIRST_EXTENT))


@contextlib.contextmanager
def impostor():
    """Makes this process seem to have snapshots. It gives a function that sets their bytes."""
    with open(os.memfd_create("weft-snapshots"), "wb", buffering=0) as file:
        file.truncate(4 * FIRST_EXTENT)
        yield lambda data: os.pwrite(file.fileno(), data, 0)


@PROVIDERS
def test_totals_are_exact_on_both_sides(subject, provider):
    sender, receiver = subject(0, provider), subject(1, provider)
    batches = [(8, 3), (0, 2), (8, 3000), (1000, 10), (40_000, 5), (3 * MIB, 2)]
    messages = 0
    for size, count in batches:
        receiver.receive(ANY, 1, count=count)
        sender.send(receiver, 1, size, count)
        messages += count
        sender.await_completions(messages)
    sender.send(receiver, receiver.do("register", 7), 100, 4, call="write")
    receiver.await_completions(messages + 4)
    size = sum(size * count for size, count in batches)

    sent = sender.endpoint(lambda endpoint: endpoint["totals"]["rma_operations"] == 4)
    received = receiver.endpoint(lambda endpoint: endpoint["totals"]["received_bytes"] >= size)
    nothing = dict.fromkeys(sent["totals"], 0)
    route = "tcp" if provider == "tcp" else "shm"
    for endpoint, totals in [
        (sent, {"sent_messages": messages, "sent_bytes": size, "rma_operations": 4, "rma_bytes": 400}),
        (received, {"received_messages": messages, "received_bytes": size}),
    ]:
        (peer,) = endpoint["peers"]
        assert endpoint["totals"] == endpoint["routes"][route] == peer["totals"] == {**nothing, **totals}
        assert (peer["route"], peer["state"], endpoint["provider"]) == (route, "connected", provider)
        assert peer["credit_messages"] > 0

    receiver.do("close")
    assert sender.endpoint(lambda endpoint: endpoint["links"] == 0)["totals"] == sent["totals"]


def test_rates(subject):
    sender, receiver = subject(0), subject(1)
    sender.send(receiver, receiver.do("register", 7), MIB, ANY, call="write")
    rates = sender.endpoint(lambda endpoint: endpoint["rates"]["sent_bytes"] > 0)["rates"]
    assert rates["sent_bytes"] == pytest.approx(rates["sent_operations"] * MIB)


def test_a_wrong_tag(mismatched):
    receiver, sender = mismatched
    sentence = (
        f"rank 0 has waited {AGE} for tag 0x51 from rank 1, and holds 1,000 unmatched messages from it with tag 0x52"
    )
    await_why(sentence, receiver.pid, sender.pid)
    endpoint = receiver.endpoint()
    (posted,), (held,) = endpoint["posted"], endpoint["unexpected"]
    assert (posted["tag"], posted["mask"], posted["size"], posted["peer"]) == ("0x51", "0xf00", 4 * MIB, 0)
    assert (held["tag"], held["count"], held["size"]) == ("0x52", 1000, 8)
    assert posted["age_ms"] >= 200 and endpoint["budget_messages_used"] == 1000
    assert "No stall found" in fi_top("--why", "--min-wait", " 1000 S", receiver.pid, sender.pid).stdout


def test_text(mismatched):
    receiver, sender = mismatched
    text = fi_top("--once", f"{receiver.pid},{sender.pid}").stdout
    assert f"rank 0, pid {receiver.pid} on {socket.gethostname()} (subject): " in text
    assert "1 posted, 1,000 unexpected" in text and "1,000 of 2,000,000 messages" in text
    assert re.search(rf"posted +1 +0x51 +0xf00 +rank 1 +4 MiB +{AGE}\n", text)
    assert re.search(rf"unexpected +1,000 +0x52 +- +rank 1 +8 B +{AGE}\n", text)
    assert re.search(r"rank 1 +shm .* connected", text)
    assert "1,000 unexpected" in fi_top(receiver.pid).stdout


def test_with_no_pid_all_are_found(mismatched):
    assert {process.pid for process in mismatched} <= {process["pid"] for process in snapshots()}


def test_prometheus(mismatched):
    text = fi_top("--prometheus", *(process.pid for process in mismatched)).stdout
    samples = [line for line in text.splitlines() if not line.startswith("#")]
    assert all(re.fullmatch(r'weft_\w+\{(\w+="[^"]*",?)+\} [\d.]+', line) for line in samples)
    assert len({line.rpartition(" ")[0] for line in samples}) == len(samples)
    assert re.findall(r"^# TYPE (\w+)", text, re.M) == list(dict.fromkeys(line.partition("{")[0] for line in samples))
    assert re.search(r'^weft_unexpected_messages\{.*rank="0".*\} 1000$', text, re.M)
    assert re.search(r'^weft_received_bytes_total\{.*rank="0".*route="shm"\} 8000$', text, re.M)


@pytest.mark.parametrize("mode", ["poll", "sleep"])
def test_cycles(subject, mode):
    ranks = [subject(rank) for rank in range(5)]
    for waiter, awaited in [(2, 3), (3, 2), (0, 1), (1, 4), (4, 0)]:
        ranks[waiter].do(mode)
        ranks[waiter].receive(ranks[awaited], 1)
    pids = [rank.pid for rank in ranks]
    await_why("ranks 2 and 3 each wait for the other", *pids)
    await_why("ranks 0, 1 and 4 wait for each other in a cycle", *pids)


def test_a_process_that_computes_and_one_that_is_stopped(subject):
    absent, *others = (subject(rank) for rank in range(4))
    absent.do("compute")
    absent.receive(ANY, 0x77)
    others[0].receive(absent, 1)
    others[1].send(absent, 1, call="inject")
    others[2].do("peek", others[0], 9, 0, 1)
    pids = [process.pid for process in (absent, *others)]
    sentence = f"rank 0 has not polled for {AGE}, and 3 ranks wait for it, 1 of them through others"
    said = await_why(sentence, *pids)
    assert re.search(rf"rank 0 has waited {AGE} for tag 0x77 from any peer \(stale: ", said)
    assert re.search(f"rank 2 has waited {AGE} for a link to rank 0, to send tag 0x1", said)
    assert re.search(f"rank 3 has probed {AGE} for tag 0x9 from rank 1", said)
    assert others[1].endpoint()["eagain"]["no_link"] > 0
    absent.endpoint(lambda endpoint: endpoint["last_poll_ms"] > 1000)
    assert "stale: the figures are" in fi_top("--once", absent.pid).stdout
    os.kill(absent.pid, signal.SIGSTOP)
    await_why(sentence + "; it is stopped", *pids)
    os.kill(absent.pid, signal.SIGCONT)


@pytest.mark.parametrize("others", [0, 5000], ids=["small", "large"])
def test_a_receive_that_is_posted_just_before_a_sleep(subject, others):
    sleeper = subject(0)
    sleeper.do("sleep")
    sleeper.receive(ANY, 1, count=others)
    # More than get a snapshot as they are posted.
    sleeper.receive(ANY, 2, count=24)
    assert sleeper.endpoint(lambda endpoint: endpoint["posted_receives"] == others + 24)["asleep"]
    # It then stays asleep, and is not taken for one that computes.
    sleeper.endpoint(lambda endpoint: endpoint["last_poll_ms"] > 1000)
    assert "not polled" not in fi_top("--why", sleeper.pid).stdout


@pytest.mark.parametrize(
    ("variable", "size", "words"),
    [
        # Each peer has a small loan on top of the budget.
        ("FI_UNEXPECTED_MESSAGES", 8, r"1\d\d, and FI_UNEXPECTED_MESSAGES allows 100; rank 1 waits for credit"),
        ("FI_UNEXPECTED_BYTES", MIB, "0 B, and FI_UNEXPECTED_BYTES allows 100 B; .* more must stay with the senders"),
    ],
)
def test_a_full_budget(subject, variable, size, words):
    receiver, sender = subject(0, env={variable: 100}), subject(1)
    sender.send(receiver, 5, size, 200)
    await_why(f"rank 0 has a full budget for unexpected messages: it holds {words}", receiver.pid, sender.pid)
    await_why(
        f"rank 1 has waited {AGE} for (credit to send tag 0x5 to rank 0|rank 0 to receive tag 0x5 .*)",
        receiver.pid,
        sender.pid,
    )


def test_saved_snapshots_of_two_hosts(mismatched, tmp_path):
    receiver, sender = mismatched
    sender.receive(receiver, 2)
    await_why("ranks 0 and 1 each wait for the other", receiver.pid, sender.pid)
    files = []
    for process in mismatched:
        document = json.loads(fi_top("--json", process.pid).stdout)
        files.append(tmp_path / f"{process.pid}.json")
        files[-1].write_text(json.dumps(document))
        assert snapshots(files[-1]) == document["processes"]
        document["processes"][0] |= {"host": f"host{process.pid}", "pid": 1}
        files[-1].write_text(json.dumps(document))
        process.do("close")
    said = fi_top("--why", *files).stdout
    assert "from rank 1, and holds 1,000" in said and "ranks 0 and 1 each wait for the other" in said
    (tmp_path / "both").write_text("".join(file.read_text() for file in files))
    with (tmp_path / "both").open() as both:
        assert fi_top("--why", "-", stdin=both).stdout == said
    assert "from peer fi_sockaddr" in fi_top("--why", files[0]).stdout


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("{", "", "is not the output of fi_top --json"),
        ('"version": 1', '"version": 2', '"version" must be 1'),
        ('"peer": 0', '"peer": 9', '"peer" must be an index'),
        ('"route": "shm"', '"route": "pigeon"', '"route" must be'),
        ('"tag": "0x51"', '"tag": 81', '"tag" must be a string'),
        ('"count": 1000', '"count": -1', '"count" must be a whole number'),
        ('"host"', '"guest"', '"host" must be present'),
    ],
)
def test_a_damaged_file(mismatched, tmp_path, old, new, complaint):
    (tmp_path / "saved").write_text(fi_top("--json", mismatched[0].pid).stdout.replace(old, new, 1))
    assert complaint in fi_top("--why", tmp_path / "saved", status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        ([2**31 - 1], 1, "there is no process 2147483647"),
        ([os.getpid()], 1, "has no reliable endpoint of Weft"),
        (["/nonexistent"], 1, "can't read /nonexistent: No such file"),
        ([0], 2, "a PID must be"),
        ([""], 2, "a PID must be"),
        (["--interval", "soon"], 2, '--interval must be from 0.01 to 86400 seconds, not "soon"'),
        (["--min-wait", "nan"], 2, "--min-wait must be"),
        (["--prometheus", "--json"], 2, "can't be combined"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_command_lines(arguments, status, complaint):
    done = fi_top(*arguments, status=status)
    assert complaint in done.stderr and done.stdout == ""


def test_a_process_that_may_not_be_looked_into(subject):
    """From a user namespace of its own, fi_top has no rights over it."""
    if run("unshare", "--user", "true", status=None).returncode != 0:
        pytest.skip("can't make namespaces here")
    done = run("unshare", "--user", FI_TOP, "--once", subject(0).pid, status=1)
    assert "only its own user or root can" in done.stderr and done.stdout == ""


def test_no_payload_key_or_secret(subject):
    env = {"FI_AUTH_KEY": "open-sesame"}
    receiver, sender = subject(0, env=env), subject(1, env=env)
    sender.send(receiver, 1, 1000, 10)
    receiver.endpoint(lambda endpoint: endpoint["unexpected_messages"] == 10)
    secrets = [bytes.fromhex(process.name)[16:32] for process in (receiver, sender)]
    assert all(any(secret) for secret in secrets)
    hidden = [b"PAYLOAD", b"open-sesame", *secrets, *(base64.urlsafe_b64encode(secret)[:20] for secret in secrets)]
    shown = [fi_top(form, receiver.pid, sender.pid).stdout.encode() for form in ("--once", "--json", "--prometheus")]
    assert [word for word in hidden for text in (*shown, snapshot_bytes(receiver.pid)) if word in text] == []


def test_a_name_stays_text(subject, tmp_path):
    name = 'a\x1b[2J"\\\n) T \xe9'
    (tmp_path / name).symlink_to(BUILD / "tests/tools/subject")
    pid = subject(command=[tmp_path / name]).pid
    (process,) = snapshots(pid)
    assert (process["command"], process["stopped"], process["rank"]) == (name, False, None)
    assert r'(a\x1b[2J"\\x0a) T \xc3\xa9)' in fi_top("--once", pid).stdout
    assert r'command="a\\x1b[2J\"\\\\x0a) T \\xc3\\xa9"' in fi_top("--prometheus", pid).stdout


def test_a_process_that_scribbles(mismatched):
    sound = snapshot_bytes(mismatched[0].pid)
    dice = random.Random(1)
    statuses = set()
    with impostor() as write:
        for attempt in range(120):
            data = sound.copy()
            for _ in range(dice.choice([1, 10, 100])):
                data[FIRST_EXTENT + dice.randrange(2) * EXTENT + dice.randrange(1000)] = dice.choice([0, 1, 0x1B, 0xFF])
            write(data)
            form = ["--once", "--json", "--prometheus", "--why"][attempt % 4]
            done = fi_top("--interval", "0.01", form, os.getpid(), status=None)
            assert done.stdout.replace("\n", "").isprintable()
            assert done.returncode == 0 or re.search("damaged|no reliable endpoint", done.stderr)
            statuses.add(done.returncode)
        assert statuses == {0, 1}
        write(b"\2")
        assert "another version of Weft" in fi_top(os.getpid(), status=1).stderr


def test_a_process_that_is_stopped_while_it_writes(subject):
    process = subject(0)
    process.do("compute")
    process.receive(ANY, 1)
    process.receive(ANY, 2)
    data = snapshot_bytes(process.pid)
    newer = max(FIRST_EXTENT, FIRST_EXTENT + EXTENT, key=lambda at: struct.unpack_from("Q", data, at + SERIAL))
    with impostor() as write:
        write(data)
        assert snapshots(os.getpid())[0]["endpoints"][0]["posted_receives"] == 2
        data[newer + SEQUENCE] |= 1
        write(data)
        assert snapshots(os.getpid())[0]["endpoints"][0]["posted_receives"] == 1


def test_a_reader_that_scribbles_does_no_harm(mismatched):
    receiver, _ = mismatched
    (link,) = snapshot_links(receiver.pid)
    link.chmod(0o600)
    with link.open("r+b", buffering=0) as file:
        file.write(b"\xff" * 2 * FIRST_EXTENT)
        with pytest.raises(PermissionError):
            file.truncate(0)
    receiver.receive(ANY, 0x52, count=1000)
    receiver.await_completions(1000)
    finish(receiver.process)


def test_a_forked_child_has_its_own_and_the_last_endpoint_leaves_nothing(mismatched):
    receiver, _ = mismatched
    # A poll would mend whatever the child had done to the parent's snapshot.
    receiver.do("compute")
    child = int(receiver.do("fork").split()[1])
    try:
        ((endpoint,),) = [process["endpoints"] for process in snapshots(child)]
    finally:
        os.kill(child, signal.SIGKILL)
    assert (endpoint["unexpected_messages"], receiver.endpoint()["unexpected_messages"]) == (0, 1000)
    receiver.do("close")
    assert snapshot_links(receiver.pid) == []
    assert "weft-snapshots" not in Path(f"/proc/{receiver.pid}/maps").read_text()


def test_an_endpoint_works_without_its_snapshots(subject):
    command = ["prlimit", f"--fsize={MIB}", BUILD / "tests/tools/subject"]
    receiver, sender = subject(0, "tcp", {"FI_LOG_LEVEL": "warn"}, command), subject(1, "tcp")
    receiver.receive(ANY, 1)
    sender.send(receiver, 1)
    receiver.await_completions(1)
    assert receiver.profile()["received_messages"] == 1
    assert re.search("fi_top won't see this endpoint: .*ulimit -f", finish(receiver.process).stderr)


def test_the_profile_has_the_same_counters(mismatched):
    receiver, sender = mismatched
    profile, endpoint = receiver.profile(), receiver.endpoint()
    shown = {**endpoint, **endpoint["totals"], **{f"eagain_{reason}": n for reason, n in endpoint["eagain"].items()}}
    shown |= {f"{route}_{name}": n for route, totals in endpoint["routes"].items() for name, n in totals.items()}
    shown |= {"FI_VAR_UNEXP_MSG_CNT": 1000, "FI_VAR_CONNECTION_CNT": endpoint["links"]}
    assert profile == {name: shown[name] for name in profile} and profile["shm_received_bytes"] == 8000
    receiver.do("freeze")
    sender.send(receiver, 0x52)
    receiver.endpoint(lambda endpoint: endpoint["unexpected_messages"] == 1001)
    assert receiver.profile() == profile
    receiver.do("thaw")
    assert receiver.profile()["received_messages"] == 1001
    receiver.do("reset")
    assert [receiver.profile()[name] for name in ("received_messages", "unexpected_messages")] == [0, 1001]


@pytest.mark.parametrize("mode", ["poll", "sleep"])
def test_the_stall_notice_comes_once(subject, mode):
    receiver, sender = subject(4, env={"FI_STALL_NOTICE_MS": " 300 ", "FI_LOG_INTERVAL": 0}), subject(5)
    sender.send(receiver, 0x52, count=3)
    receiver.endpoint(lambda endpoint: endpoint["unexpected_messages"] == 3)
    receiver.do(mode)
    receiver.receive(sender, 0x51)
    receiver.endpoint(lambda endpoint: any(posted["age_ms"] > 1500 for posted in endpoint["posted"]))
    receiver.process.kill()
    (notice,) = finish(receiver.process, status=None).stderr.splitlines()
    sentence = (
        rf"rank 4 has waited {AGE} for tag 0x51 from peer \S+, and holds 3 unmatched messages from it with tag 0x52"
    )
    assert re.fullmatch(rf"libfabric:{receiver.pid}:rank 4:auto: {sentence}", notice)


@pytest.mark.parametrize(
    ("env", "field"),
    [
        ({"OMPI_COMM_WORLD_RANK": 12}, "rank 12"),
        ({"SLURM_PROCID": 3, "SLURM_STEP_ID": 0}, "rank 3"),
        ({"SLURM_PROCID": 0}, ""),
        ({"PMI_RANK": "first"}, ""),
    ],
    ids=str,
)
def test_the_log_gives_the_rank_and_each_route(subject, env, field):
    logged, other = subject(env={"FI_LOG_LEVEL": "info", "FI_LOG_SUBSYS": "ep_ctrl", **env}), subject()
    logged.send(other, 1)
    logged.endpoint(lambda endpoint: endpoint["links"] != 0)
    assert re.search(rf"^libfabric:\d+:\d+:{field}:auto:.* is reached by shm$", finish(logged.process).stderr, re.M)


@pytest.mark.parametrize("ending", ["killed", "redirected", "elsewhere"])
def test_the_report(subject, ending, tmp_path):
    """On another host the report's directory is missing."""
    before = {"killed": "", "redirected": "exec 2>/dev/null;", "elsewhere": "FI_REPORT_DIR=/nonexistent"}[ending]
    script = f'echo $$ >"$1"; {before} exec "$0"'
    (tmp_path / "tmp").mkdir()
    command = [WEFT_RUN, "--report", "sh", "-c", script, BUILD / "tests/tools/subject", tmp_path / "pid"]
    sender, receiver = subject(env={"TMPDIR": tmp_path / "tmp", **sanitizer_environment()}, command=command), subject()
    sender.pid = int((tmp_path / "pid").read_text())
    sender.send(receiver, 1, 100, 30)
    sender.await_completions(30)
    sender.send(sender, 1, 8, 2)
    sender.endpoint(lambda endpoint: endpoint["totals"]["sent_messages"] == 32)
    if ending == "killed":
        os.kill(sender.pid, signal.SIGKILL)
    report = finish(sender.process, status=128 + signal.SIGKILL if ending == "killed" else 0).stderr
    assert report.endswith(
        "provider auto: 1 endpoints, 32 transfers, 3016 bytes\n"
        "weft-run:   route self: 2 transfers, 16 bytes\n"
        "weft-run:   route shm: 30 transfers, 3000 bytes\n"
    )
    assert "totals:" not in report and list((tmp_path / "tmp").iterdir()) == []
