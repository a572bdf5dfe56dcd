"""fi_strerror reads codes as people write them, and refuses anything else."""

import pytest

from support import BUILD, run

TOOL = BUILD / "bin/fi_strerror"


@pytest.mark.parametrize("code", ["265", "-265", "+265", "0x109", "-0X109", "0411", " '265' ", "265\r"])
def test_spellings_of_a_code(code):
    assert run(TOOL, code).stdout == "Message truncated\n"


def test_several_codes():
    assert run(TOOL, "--", "-61", "99999").stdout == "No data available\nUnknown error\n"


@pytest.mark.parametrize("word", ["", "abc", "12x", "1.5", "--bogus", "4294967307", "9" * 20])
def test_what_is_no_code(word):
    assert f'"{word}" is not an error code' in run(TOOL, word, status=2).stderr


def test_a_code_is_required():
    assert "--help" in run(TOOL, status=2).stderr
