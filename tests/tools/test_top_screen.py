"""fi_top's live screen, in tmux, on 64 processes."""

import contextlib
import os
import pty
import re
import shlex

import pytest

from observing import FI_TOP, Subject, await_why
from support import need, run, started, wait_until

RANKS = 64


@pytest.fixture(scope="module")
def ranks():
    """All wait for rank 5, which computes. Rank 40 holds messages of rank 41."""
    with contextlib.ExitStack() as stack:
        ranks = [Subject(stack, rank, "tcp") for rank in range(RANKS)]
        ranks[41].send(ranks[40], 0x52, count=12)
        ranks[41].await_completions(12)
        for rank in ranks:
            rank.do("compute" if rank is ranks[5] else "sleep")
            if rank is not ranks[5]:
                rank.receive(ranks[5], 0x51)
        await_why("rank 5 has not polled .*, and 63 ranks wait for it", *(rank.pid for rank in ranks))
        yield ranks


class Terminal:
    def __init__(self, stack, directory, columns, command):
        self.tmux = [need("/usr/bin/tmux"), "-f", "/dev/null", "-S", directory / "socket"]
        stack.enter_context(started(*self.tmux, "-D"))
        wait_until((directory / "socket").exists, "tmux")
        line = f'{shlex.join(map(str, command))}; echo "status $?"; exec cat'
        run(*self.tmux, "new-session", "-d", "-x", columns, "-y", 24, line)

    def press(self, *keys):
        run(*self.tmux, "send-keys", *keys)

    def shows(self, pattern):
        """Waits for it, and returns the screen."""
        screens = []

        def is_shown():
            screens.append(run(*self.tmux, "capture-pane", "-p").stdout)
            return re.search(pattern, screens[-1], re.MULTILINE)

        wait_until(is_shown, pattern)
        return screens[-1]


@pytest.mark.parametrize("columns", [80, 200])
def test_the_screen(ranks, columns, tmp_path):
    with contextlib.ExitStack() as stack:
        terminal = Terminal(stack, tmp_path, columns, [FI_TOP, "--min-wait", "0.2", *(rank.pid for rank in ranks)])
        screen = terminal.shows(r"64 processes  sorted by RANK\n(.*\n)+.*q quit")
        assert re.search(r"^RANK .* WAITED\n0 ", screen, re.MULTILINE) and "63 ranks wait for it" in screen
        assert ("COMMAND" in screen) == (columns == 200)
        terminal.press("End")
        terminal.shows(rf"^63 .*{ranks[63].pid} +(subject +)?asleep")
        terminal.press("r")
        terminal.shows(r"reversed\nRANK .*\n63 ")

        titles = screen.splitlines()[1].split()
        terminal.press(*["<"] * (len(titles) - titles.index("UNEXP")))
        terminal.shows(r"sorted by UNEXP\nRANK .*\n40 ")
        terminal.press("Enter")
        terminal.shows(r"^rank 40, pid (.*\n)+rank 41 +tcp (.*\n)+unexpected +12 +0x52 ")
        terminal.press("Down", "Enter")
        terminal.shows(r"^rank 41, as a peer of rank 40\n(.*\n)+  connected, by tcp")
        ranks[41].send(ranks[40], 0x53)
        terminal.shows(r"^unexpected +1 +0x53 ")
        ranks[40].receive(ranks[41], 0x53)

        terminal.press("w")
        terminal.shows(r"\Afi_top.*\nrank 5 has not polled")
        terminal.press("Escape")
        terminal.shows("as a peer of")
        terminal.press("Left", "Left")
        for size in (1, 1), (20, 4), (columns, 24):
            run(*terminal.tmux, "resize-window", "-x", size[0], "-y", size[1])
            terminal.press("Down")
        terminal.shows(r"sorted by UNEXP\nRANK .* WAITED\n(.*\n){21}.*q quit")
        terminal.press("q")
        assert "RANK" not in terminal.shows("^status 0")


def test_an_unknown_terminal():
    with contextlib.ExitStack() as stack:
        ours, theirs = pty.openpty()
        for descriptor in ours, theirs:
            stack.callback(os.close, descriptor)
        done = run(FI_TOP, stdin=theirs, stdout=theirs, env={"TERM": "no-such-terminal"}, status=1)
    assert "TERM names no terminal" in done.stderr
