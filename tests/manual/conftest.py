import pytest

from support import run


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The prefix of a staged installation of this build."""
    stage = tmp_path_factory.mktemp("stage")
    run("make", "--silent", "install", f"DESTDIR={stage}", env={"MAKEFLAGS": ""}, seconds=600)
    return next(stage.rglob("include/rdma")).parents[1]
