"""Running fi_top, and processes for it to look at."""

import json
import re
import subprocess

from support import BUILD, need_provider, run, started, wait_until

FI_TOP = BUILD / "bin/fi_top"
ANY = (1 << 64) - 1


def fi_top(*arguments, **options):
    return run(FI_TOP, "--interval", "0.05", "--min-wait", "0.2", *arguments, **options)


def snapshots(*operands):
    return json.loads(fi_top("--json", *operands).stdout)["processes"]


def await_why(pattern, *operands, seconds=30):
    """Waits until --why has a line that matches. Returns all that it then says."""
    said = []

    def is_said():
        said.append(fi_top("--why", *operands).stdout)
        return re.search(f"^{pattern}$", said[-1], re.MULTILINE)

    wait_until(is_said, pattern, seconds)
    return said[-1]


class Subject:
    """A running tests/tools/subject, which ends with `stack`."""

    def __init__(self, stack, rank=None, provider="auto", env=None, command=(BUILD / "tests/tools/subject",)):
        env = {"FI_PROVIDER": need_provider(provider), **({} if rank is None else {"PMI_RANK": rank}), **(env or {})}
        env["LD_LIBRARY_PATH"] = BUILD / "lib"
        self.process = stack.enter_context(started(*command, env=env, stdin=subprocess.PIPE))
        self.pid = self.process.pid
        self.name = self._answer()
        self.addresses = {}

    def _answer(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return line.strip()

    def do(self, *words):
        """Another subject stands for its address."""
        words = [self.address_of(word) if isinstance(word, Subject) else word for word in words]
        print(*words, file=self.process.stdin, flush=True)
        return self._answer()

    def address_of(self, other):
        if other not in self.addresses:
            self.addresses[other] = self.do("insert", other.name)
        return self.addresses[other]

    def receive(self, source, tag, mask=0, count=1):
        self.do("recv", source, tag, mask, count)

    def send(self, to, tag, size=8, count=1, call="send"):
        self.do(call, to, tag, size, count)

    def await_completions(self, count):
        wait_until(lambda: int(self.do("completions")) >= count, f"{count} completions")

    def endpoint(self, condition=lambda _: True):
        """Its snapshot, once that meets the condition."""
        seen = []

        def holds():
            (process,) = snapshots(self.pid)
            seen[:] = process["endpoints"]
            return condition(seen[0])

        wait_until(holds, "a snapshot")
        (endpoint,) = seen
        return endpoint

    def profile(self):
        return {name: int(value) for name, value in (pair.split("=") for pair in self.do("profile").split())}
