"""Holds the path of a small local message to its costs. They are counted by callgrind, and not timed."""

import platform
import re
from collections import Counter

import pytest

from support import BUILD, ROOT, configured, run

MESSAGES = 20_000
# For one fi_trecv, one fi_tinject and one fi_cq_read that drives both endpoints.
CEILINGS = {"shm": 640, "auto": 660}


@pytest.fixture(scope="module", params=CEILINGS)
def profile(request, tmp_path_factory):
    output = tmp_path_factory.mktemp("callgrind") / "out"
    options = ["--toggle-collect=measured", "--compress-strings=no", f"--callgrind-out-file={output}"]
    program = [BUILD / "tests/cost/small_messages", MESSAGES]
    environment = {"FI_PROVIDER": request.param, "LD_LIBRARY_PATH": BUILD / "lib"}
    run(ROOT / "scripts/isolated", "valgrind", "--tool=callgrind", *options, *program, env=environment)
    return request.param, output.read_text()


def calls_into_libc(text):
    calls = Counter()
    for function, count in re.findall(
        r"^cob=\S*/libc\.so\S*\n(?:cf[il]=.*\n)?cfn=(.*)\ncalls=(\d+)", text, re.MULTILINE
    ):
        calls[function] += int(count)
    return calls


def test_no_allocation_lock_or_system_call(profile):
    calls = calls_into_libc(profile[1])
    assert calls, "the profile names no call at all"
    # Every second idle poll reads the clock, and on each of its ticks looks for new and lost peers.
    assert not [name for name in calls if not re.search("start_main|clock_gettime|epoll_wait|mem(cpy|move|set)", name)]
    # Unlike instructions, calls are counted during the warm-up too. Each message takes one idle poll.
    messages = 2 * MESSAGES
    clock_reads = sum(count for name, count in calls.items() if "clock_gettime" in name)
    assert clock_reads < 0.7 * messages
    assert calls["epoll_wait"] < messages / 20
    assert calls.total() - clock_reads < messages / 10


def test_instructions(profile):
    if "-O2" not in configured("CXXFLAGS").split() or platform.machine() != "x86_64":
        pytest.skip("the ceilings are for x86-64 and -O2")
    provider, text = profile
    assert 100 < int(re.search(r"^totals: (\d+)", text, re.MULTILINE)[1]) / MESSAGES < CEILINGS[provider]
