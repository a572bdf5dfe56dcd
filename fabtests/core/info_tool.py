"""Running fi_info with none of the caller's variables, and reading its output."""

import os
import re

from support import BUILD, need_provider, run

NO_DATA = 61


def fi_info(*options, status=0, prefix=(), **variables):
    need_provider("shm")
    need_provider("tcp")
    unset = [f"--unset={name}" for name in os.environ if name.upper().startswith("FI_")]
    settings = [f"{name}={value}" for name, value in {"FI_CONFIG_FILE": os.devnull, **variables}.items()]
    return run(*prefix, "env", *unset, *settings, BUILD / "bin/fi_info", *options, status=status)


def field(done, name):
    """The values of one field of the output, in order and without repeats."""
    return list(dict.fromkeys(re.findall(rf"^ *{name}: (.*)$", done.stdout, re.MULTILINE)))


def provider_names(*options, **variables):
    """The names under which providers answer, which must happen without a word on stderr."""
    done = fi_info(*options, **variables)
    assert done.stderr == ""
    return field(done, "provider")


def providers(*options, **variables):
    """The same without the aliases that come last."""
    names = provider_names(*options, **variables)
    while len(names) > 1 and (names[-1] == "sockets" or names[-1].removesuffix(";ofi_rxm") in names[:-1]):
        names.pop()
    return names


def reasons(*options, **variables):
    """The lines that explain why nothing matches."""
    done = fi_info(*options, status=NO_DATA, **variables)
    assert not field(done, "provider")
    return done.stderr.splitlines()
