"""The core's compiled tests, which get their private network from here."""

import pytest

from support import BUILD, LIBRARY, need, need_provider, run


@pytest.fixture(autouse=True)
def _providers():
    need_provider("shm")
    need_provider("tcp")


@pytest.mark.sanitized
def test_the_api():
    run(need(BUILD / "fabtests/core/api"), "--jobs=2")


def test_failing_allocations_dlclose_and_exit():
    assert "survived" in run(BUILD / "fabtests/core/guest", LIBRARY).stdout
