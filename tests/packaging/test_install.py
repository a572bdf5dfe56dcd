"""Weft installs from a build, a tarball, a Debian package and a git URL, and works with its sources gone."""

import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest

from mpis import ENVIRONMENT, OPEN_MPI_4, carried, check_passed
from support import BUILD, ROOT, configured, need, run

VERSION = configured("PACKAGE_VERSION")
TOOLCHAIN = {name: configured(name) for name in ("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS")}
ASSIGNMENTS = [f"{name}={value}" for name, value in TOOLCHAIN.items()]
# Keeps the options of the `make check` that runs us from reaching the builds in here.
FRESH_MAKE = {"MAKEFLAGS": f"-j{os.cpu_count()}", "MAKELEVEL": ""}
BUILD_SECONDS = 900


def make(*arguments, cwd=BUILD):
    return run("make", "--silent", *arguments, cwd=cwd, env=FRESH_MAKE, seconds=BUILD_SECONDS)


def files_below(directory):
    return {str(path.relative_to(directory)) for path in directory.rglob("*") if not path.is_dir()}


@pytest.fixture
def place():
    """A directory outside the checkout that another user can use too."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o777)
        yield Path(name)


def ordinary_user():
    """Root gives way to nobody. In a user namespace there is no one else to become, and no privilege to drop."""
    command = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
    return command if subprocess.run([*command, "true"], capture_output=True, check=False).returncode == 0 else []


def check_installation(prefix, place, enter=()):
    """`enter` is a command that makes the installation visible."""
    shutil.copy(OPEN_MPI_4.program(), place / "mpi-check")
    shutil.copytree(ROOT / "examples", place / "examples")
    user = [*enter, *ordinary_user()]
    env = {**ENVIRONMENT, "HOME": place, "TMPDIR": place, "PKG_CONFIG_PATH": prefix / "lib/pkgconfig"}
    options = {"cwd": place, "env": env}
    library = prefix / "lib/libfabric.so.1"

    done = run(
        *user, *OPEN_MPI_4.command("shm", 2, "./mpi-check", "sizes", weft_run=prefix / "bin/weft-run"), **options
    )
    check_passed(done, 1, 2)
    assert carried(done, "shm", 2, library) > 0

    run(*user, "sh", "-c", "cc examples/tagged.c $(pkg-config --cflags --libs libfabric) -o tagged", **options)
    assert f"=> {library} " in run(*user, "ldd", "./tagged", **options).stdout
    run(*user, "./tagged", **options)
    assert "Weft" in run(*user, prefix / "bin/fi_bench", "--version", **options).stdout


def build_and_install(source, place):
    prefix = place / "prefix"
    arguments = [f"--prefix={prefix}", *ASSIGNMENTS, "--", "--silent", "install"]
    # As deep as the other build directories, so that a compiler cache finds the same command lines.
    run(source / "scripts/build", source / "build/sub", *arguments, env=FRESH_MAKE, seconds=BUILD_SECONDS)
    shutil.rmtree(source)
    check_installation(prefix, place)


def test_staged_install_and_uninstall(tmp_path):
    make("install", f"DESTDIR={tmp_path}/a stage")
    staged = files_below(tmp_path / "a stage" / configured("prefix").lstrip("/"))
    assert len(staged) == len(files_below(tmp_path))
    assert staged >= {
        "bin/fi_info",
        "bin/weft-run",
        "include/rdma/fabric.h",
        "lib/libfabric.a",
        "lib/libfabric.so",
        "lib/libfabric.so.1",
        "lib/pkgconfig/libfabric.pc",
        f"share/modulefiles/weft/{VERSION}",
    }
    make("uninstall", f"DESTDIR={tmp_path}/a stage")
    assert files_below(tmp_path) == set()


def test_the_static_library(tmp_path):
    make("install", f"DESTDIR={tmp_path}")
    prefix = tmp_path / configured("prefix").lstrip("/")
    for shared in prefix.glob("lib/libfabric.so*"):
        shared.unlink()
    env = {"PKG_CONFIG_SYSROOT_DIR": tmp_path, "PKG_CONFIG_PATH": prefix / "lib/pkgconfig"}
    flags = run("pkg-config", "--static", "--cflags", "--libs", "libfabric >= 2.6", env=env).stdout.split()
    sanitizers = configured("SANITIZER_FLAGS").split()
    run(*TOOLCHAIN["CC"].split(), *sanitizers, ROOT / "examples/tagged.c", *flags, "-o", tmp_path / "tagged")
    assert "libfabric" not in run("ldd", tmp_path / "tagged").stdout
    run(tmp_path / "tagged")


@pytest.fixture(scope="module")
def tarball():
    make("dist")
    return BUILD / f"weft-{VERSION}.tar.gz"


def unpack(tarball, place):
    run("tar", "-xf", tarball, "-C", place)
    return place / f"weft-{VERSION}"


def need_checkout():
    if not (ROOT / ".git").exists():
        pytest.skip("the sources are not a git checkout")


def test_the_tarball_has_every_file(tarball):
    need_checkout()
    with tarfile.open(tarball) as archive:
        shipped = {name.partition("/")[2] for name in archive.getnames()}
    tracked = run("git", "-C", ROOT, "ls-files").stdout.splitlines()
    assert [name for name in tracked if name not in shipped and not re.match(r"\.ci/|\.git", name)] == []


@pytest.mark.long
def test_distcheck():
    flags = " ".join(f"{name}='{value}'" for name, value in TOOLCHAIN.items())
    # The whole suite has run in this build already.
    make("distcheck", f"DISTCHECK_CONFIGURE_FLAGS={flags}", "TESTS=tests/unit")


@pytest.mark.long
def test_from_the_tarball(tarball, place):
    build_and_install(unpack(tarball, place), place)


@pytest.mark.long
def test_from_a_git_url(place):
    need_checkout()
    run("git", "clone", "--quiet", ROOT.as_uri(), place / "clone")
    build_and_install(place / "clone", place)


@pytest.mark.long
def test_from_the_debian_package(tarball, place):
    source = unpack(tarball, place)
    need("/usr/bin/dh")
    run("dpkg-buildpackage", "-b", "-uc", cwd=source, env={**TOOLCHAIN, "MAKEFLAGS": ""}, seconds=BUILD_SECONDS)
    shutil.rmtree(source)
    (package,) = place.glob("weft_*.deb")

    # dpkg installs it for real, but into directories and a database that only these commands see.
    private = ["/opt", "/usr/share/doc", need("/usr/share/modules/modulefiles"), "/var/lib/dpkg"]
    for path in (*private, "/var/lib/dpkg/info", "/var/lib/dpkg/updates"):
        Path(f"{place}/root{path}").mkdir(parents=True)
    shutil.copy("/var/lib/dpkg/status", place / "root/var/lib/dpkg")
    mounts = "".join(f'mount --bind "$0{path}" {path} && ' for path in private)
    enter = ["unshare", "--mount", "sh", "-c", mounts + 'exec "$@"', place / "root"]
    paths = [line.split()[5][1:] for line in run("dpkg-deb", "-c", package).stdout.splitlines() if line[0] != "d"]
    assert [path for path in paths if not path.startswith(tuple(private))] == []
    run(
        *enter, "dpkg", "--log=/dev/null", "--no-triggers", "-i", package, env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
    )

    check_installation(Path("/opt/weft"), place, enter)
    session = ". /usr/share/modules/init/bash && module load weft && command -v weft-run && ldd /usr/bin/fi_info"
    loaded = run(*enter, "bash", "-c", session).stdout
    assert loaded.startswith("/opt/weft/bin/weft-run\n")
    assert "=> /opt/weft/lib/libfabric.so.1 " in loaded
