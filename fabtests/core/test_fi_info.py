"""fi_info's command line, its JSON, and --check."""

import errno
import json
import os

import pytest

from info_tool import NO_DATA, fi_info, field, providers
from support import BUILD


def test_help_and_version():
    assert "--ep_type" in fi_info("--help").stdout
    assert "libfabric api: 2.6\n" in fi_info("--version").stdout


@pytest.mark.parametrize("words", ["--nonsense", "-p", "tcp", "-t stream", "-m FI_MSG", "-a 7", "--api 2", "-n a -s b"])
def test_a_bad_command_line_is_refused(words):
    done = fi_info(*words.split(), status=2)
    assert done.stdout == "" and "--help" in done.stderr


def test_other_failures_have_a_cause_and_a_status():
    assert "no capability FI_TAGED; did you mean FI_TAGGED?" in fi_info("-c", "FI_MSG|FI_TAGED", status=2).stderr
    assert "not implemented" in fi_info("--api", "9.9", status=errno.ENOSYS).stderr
    assert "No space left" in fi_info("-l", prefix=["sh", "-c", '"$@" >/dev/full', "sh"], status=1).stderr


def test_our_protocols_are_shown_alike_everywhere():
    for options in [], ["-v"]:
        assert field(fi_info("-p", "tcp", *options), "protocol") == ["provider-specific (0x80570002)"]


def test_options_are_read_in_any_spelling():
    clean = fi_info("-v", "-p", "tcp", "-t", "FI_EP_RDM", "-c", "FI_MSG|FI_RMA", "-a", "FI_SOCKADDR_IN").stdout
    typed = fi_info("--verbose", "--provider= TCP ", "--ep_type", "rdm", '--caps="msg, fi_rma"', "-asockaddr_in").stdout
    assert typed == clean and "FI_RMA" in clean and "FI_TAGGED" not in clean


def test_verbose_entries_can_be_searched():
    assert field(fi_info("-i", "fi_addr_str"), "prov_name") == ["shm"]


def as_json(*options, **more):
    return json.loads(fi_info("--json", *options, **more).stdout)


def test_json_has_the_same_entries():
    listing = [line.removeprefix("provider: ") for line in fi_info().stdout.splitlines() if line[0] != " "]
    assert [entry["provider"] for entry in as_json()] == listing
    (entry,) = as_json("-p", "tcp", "-t", "msg", "-c", "FI_RMA", "-s", "127.0.0.1", "-P", "7")
    assert (entry["domain"], entry["type"], entry["dest_addr"]) == ("lo", "FI_EP_MSG", None)
    assert entry["src_addr"] == "fi_sockaddr_in://127.0.0.1:7"
    assert "FI_RMA" in entry["caps"] and entry["tx_attr"]["iov_limit"] == 4
    assert "shm" in [entry["provider"] for entry in as_json("-l")]
    assert as_json("-c", "FI_HMEM", status=NO_DATA) == []


def test_json_keeps_any_text_as_text():
    value = os.fsdecode(b'a"b\\c\n\x01\xc3\xa9\xff\xed\xa0\x80z')
    done = fi_info("--json", "-g", "socket_dir", FI_SHM_SOCKET_DIR=value)
    assert "\ufffd" not in done.stdout, "the output was not UTF-8"
    assert json.loads(done.stdout)[0]["value"] == 'a"b\\c\n\x01\xe9' + "\ufffd" * 4 + "z"


def test_check_sends_through_each_provider():
    report = as_json("--check")
    assert [each["name"] for each in report["providers"] if each["status"] == "ok"] == providers()
    host = ["memlock", "descriptors", "io_uring", "process_vm_readv", "gpu"]
    assert [each["name"] for each in report["host"]] == host


def test_check_fails_if_a_provider_does_not_work():
    report = fi_info("--check", status=1, FI_SHM_SOCKET_DIR="/nowhere").stdout
    assert "tcp: ok" in report and "shm: failed" in report
    reason = "tcp: unavailable: lacks FI_HMEM, because the variable FI_HMEM doesn't name cuda\n"
    assert reason in fi_info("--check", "-p", "tcp", "-c", "FI_HMEM", status=1).stdout


def test_check_reports_limits():
    report = fi_info("--check", "-p", "shm", prefix=["prlimit", "--nofile=256:", "--memlock=65536:"]).stdout
    assert "descriptors: restricted: 256 open files" in report and "ulimit -n" in report
    assert "memlock: restricted: 64 KiB" in report and "ulimit -l" in report


def test_check_reports_forbidden_calls():
    report = fi_info("--check", prefix=[BUILD / "fabtests/core/restricted"]).stdout
    assert "io_uring: restricted: Operation not permitted; tcp uses epoll" in report
    assert "process_vm_readv: restricted: Operation not permitted" in report and "ptrace_scope" in report
