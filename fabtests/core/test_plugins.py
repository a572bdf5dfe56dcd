"""Loading provider plugins: which are opened, which win, and what a bad one can't do."""

import os
import shutil

import pytest

from info_tool import fi_info, field, providers, reasons
from support import BUILD, LIBRARY, PEERS, ROOT, need, run, sanitizer_environment

INTEL = PEERS / "impi/lib"
# Intel's plugins were built for API 2.2, so newer programs pass them over.
INTEL_API = ["--api", "2.2"]


def build(file, *options, name="mock"):
    file.parent.mkdir(exist_ok=True)
    source = ROOT / "fabtests/core/plugin.c"
    run("cc", "-shared", "-fPIC", f"-I{ROOT}/include", f'-DNAME="{name}"', "-o", file, source, *options, LIBRARY)
    return file


@pytest.fixture(scope="module")
def mock(tmp_path_factory):
    return build(tmp_path_factory.mktemp("plugins") / "libmock-fi.so")


def test_the_example_builds_and_carries_a_message(tmp_path):
    shutil.copytree(ROOT / "examples/provider", tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    tmp_path.chmod(0o700)
    run("make", "-BC", tmp_path, f"INCLUDEDIR={ROOT}/include", f"LIBDIR={BUILD}/lib", "CFLAGS=-Wall -Wextra -Werror")
    path = {"FI_PROVIDER_PATH": tmp_path}
    assert "loop: ok" in fi_info("--check", "-p", "loop", **path).stdout
    assert field(fi_info("-v", "-p", "loop", FI_LOOP_MAX_SIZE="2k", **path), "max_msg_size") == ["2048"]
    assert "# FI_LOOP_MAX_SIZE: size" in fi_info("-e", **path).stdout
    assert "fi_send" in fi_info("--check", "-p", "loop", FI_HOOK="trace", FI_LOG_LEVEL="trace", **path).stderr
    assert reasons("-p", "loop", "-t", "rdm", **path)[1].startswith("loop: this plugin has no match")


def test_none_is_opened_for_builtin_providers(mock):
    for options, variables in [
        ([], {"FI_PROVIDER": "tcp,shm"}),
        ([], {"FI_PROVIDER": "tcp;ofi_rxm"}),
        (["-p", "shm"], {}),
        (["-e"], {"FI_PROVIDER": "tcp"}),
        (["--check"], {"FI_PROVIDER": "shm", "FI_HOOK": "perf"}),
    ]:
        assert "opened" not in fi_info(*options, FI_PROVIDER_PATH=mock.parent, **variables).stdout
    done = fi_info(FI_PROVIDER_PATH=mock.parent, FI_PROVIDER="tcp,mock")
    assert field(done, "provider") == ["tcp", "mock", "tcp;ofi_rxm"]
    assert (done.stdout.count("opened mock"), done.stdout.count("cleaned up mock")) == (1, 1)


@pytest.mark.parametrize("name", ["mock", "MOCK"])
def test_a_named_plugin_is_found_on_the_loaders_path(mock, name):
    assert providers(LD_LIBRARY_PATH=mock.parent, FI_PROVIDER=name) == ["mock"]


def test_signal_changes_are_undone(mock):
    for path in mock.parent, f"+{mock}":
        done = fi_info("-p", "mock", FI_PROVIDER_PATH=path, MOCK_TAKES_SIGNALS=1)
        assert field(done, "fabric") == ["untouched"]
        assert f"plugin {mock} changed the handling of SIGUSR1, SIGSEGV;" in done.stderr
    assert providers("-p", "mock", FI_PROVIDER_PATH=mock.parent) == ["mock"]


def test_broken_files_are_skipped_and_logged(mock, tmp_path):
    build(tmp_path / "libancient-fi.so", "-DAPI=FI_VERSION(1,0)", name="ancient")
    build(tmp_path / "libfuture-fi.so", "-DAPI=FI_VERSION(9,0)", name="future")
    build(tmp_path / "libentryless-fi.so", "-Dfi_prov_ini=other")
    vendor = build(tmp_path / "elsewhere/libvendor.so", "-Wl,-soname,libvendor.so")
    build(tmp_path / "libneedy-fi.so", "-Wl,--no-as-needed", vendor, name="needy")
    (tmp_path / "libtext-fi.so").write_text("not a library")
    (tmp_path / "libcut-fi.so").write_bytes(mock.read_bytes()[:5000])
    os.mkfifo(tmp_path / "libpipe-fi.so")

    path = {"FI_PROVIDER_PATH": f"{tmp_path}:{tmp_path}/nowhere:{mock.parent}"}
    assert providers(**path) == [*providers(), "mock"]
    log = fi_info(FI_LOG_LEVEL="warn", **path).stderr
    for name, reason in {
        "ancient": "it was built for API version 1.0",
        "future": "it was built for API version 9.0",
        "entryless": "it has no fi_prov_ini",
        "needy": "libvendor.so: cannot open",
        "text": "",
        "cut": "the file is truncated",
        "pipe": "not a regular file",
    }.items():
        assert f"skipping plugin {tmp_path}/lib{name}-fi.so: {reason}" in log
    assert f"no plugins in {tmp_path}/nowhere" in log
    assert any("libneedy-fi.so: libvendor.so" in line for line in reasons("-p", "needy", **path))
    declined = reasons("-p", "mock", MOCK_DECLINES=1, **path)
    assert f"skipped plugin {mock}: its fi_prov_ini returned no provider" in declined


def test_a_plugin_older_than_the_request_is_passed_over(tmp_path):
    build(tmp_path / "libmock-fi.so", "-DAPI=FI_VERSION(1,18)")
    assert "mock: has API versions only up to 1.18" in reasons("-p", "mock", FI_PROVIDER_PATH=tmp_path)
    assert providers("-p", "mock", "--api", "1.18", FI_PROVIDER_PATH=tmp_path) == ["mock"]


def test_a_builtin_provider_wins_unless_the_plugin_is_preferred(tmp_path):
    rival = build(tmp_path / "libtcp-fi.so", "-DVERSION=999", name="tcp")
    for path, wins in (tmp_path, False), (f"@{tmp_path}", False), (f"{tmp_path}:+{rival}", True):
        done = fi_info(FI_PROVIDER_PATH=path)
        assert ("999.0" in field(done, "version")) == wins
        assert done.stdout.count("cleaned up tcp") == 1
    assert field(fi_info(FI_PROVIDER_PATH=f"+{rival}", FI_PROVIDER="tcp"), "version") == ["999.0"]
    log = fi_info(FI_PROVIDER_PATH="+libtcp-fi.so:+/nowhere/libtcp-fi.so", FI_PROVIDER="tcp").stderr
    assert "+libtcp-fi.so must be an absolute path" in log and "skipping /nowhere/libtcp-fi.so" in log


def test_among_plugins_the_newest_or_the_first_wins(mock, tmp_path):
    old, new = mock.parent, build(tmp_path / "libmock-fi.so", "-DVERSION=2").parent
    for path, version in (f"{old}:{new}", 2), (f"{new}:{old}", 2), (f"@{old}:{new}", 1), (f' "{old} : {old}/." ', 1):
        assert field(fi_info("-p", "mock", FI_PROVIDER_PATH=path), "version") == [f"{version}.0"]
        listing = fi_info("-g", "mock", FI_PROVIDER_PATH=path).stdout
        assert [line for line in listing.splitlines() if "knob" in line] == [f"# Version {version} of a knob"]


@pytest.mark.parametrize("name, first", [("efa", True), ("cxi", True), ("psm3", False), ("mock", False)])
def test_only_a_plugin_for_hardware_outranks_the_built_in_providers(tmp_path, name, first):
    build(tmp_path / f"lib{name}-fi.so", name=name)
    ranked = field(fi_info(FI_PROVIDER_PATH=tmp_path), "provider")
    assert name in ranked and (ranked[0] == name) == first


@pytest.mark.parametrize("names, heard", [("tcp,Mock", True), ("tcp", False), ("^mock", False)])
def test_providers_can_be_silenced(mock, names, heard):
    log = fi_info(FI_PROVIDER_PATH=mock.parent, FI_LOG_LEVEL="info", FI_LOG_PROV=names).stderr
    assert (":mock:fabric:getinfo():" in log) == heard and ":core:" in log


def intel(*options, **variables):
    need(INTEL / "libtcp-fi.so")
    # The plugins don't free all that they allocate.
    return fi_info(*options, **variables, ASAN_OPTIONS=sanitizer_environment().get("ASAN_OPTIONS", ""))


def test_intel_mpis_plugins_load_and_replace_nothing():
    assert "psm3:" in intel("-l", FI_PROVIDER_PATH=INTEL).stdout.splitlines()
    ours = field(fi_info("-p", "tcp"), "version")
    assert field(intel(*INTEL_API, "-d", "lo", "-t", "msg", FI_PROVIDER_PATH=INTEL), "version") == ours


def test_intel_mpis_rxm_layers_over_our_tcp():
    done = intel(*INTEL_API, "-v", "-p", "tcp;ofi_rxm", FI_PROVIDER_PATH=f"+{INTEL}/librxm-fi.so")
    assert field(done, "protocol") == ["FI_PROTO_RXM"] and field(done, "state") == ["FI_LINK_UP"]


@pytest.mark.parametrize(
    "files, provider", [(["tcp"], "tcp"), (["rxm"], "tcp;ofi_rxm"), (["tcp", "rxm"], "tcp;ofi_rxm")]
)
def test_intel_mpis_plugins_carry_a_ping_pong_when_preferred(monkeypatch, files, provider):
    path = ":".join(f"+{need(INTEL / f'lib{name}-fi.so')}" for name in files)
    monkeypatch.syspath_prepend(ROOT / "tests/tools")
    from test_pingpong import DEBIAN, play

    monkeypatch.setenv("FI_PROVIDER_PATH", path)
    monkeypatch.setenv("FI_LOG_LEVEL", "info")
    for done in play(DEBIAN, DEBIAN, ["-p", provider, "-e", "rdm", "-c", "-S", "65536"]):
        assert f"lib{files[-1]}-fi.so provides" in done.stderr and "64k" in done.stdout
