"""Variables and libfabric.conf as people type them, and the FI_LOG_ variables."""

import re

import pytest

from info_tool import NO_DATA, fi_info, field, providers
from support import run


@pytest.fixture
def conf(tmp_path):
    return tmp_path / "libfabric.conf"


@pytest.mark.parametrize(
    "text",
    [
        "FI_PROVIDER=shm",
        "\r\n\r\nFI_PROVIDER=shm\r\n",
        "\r# lines that end in CR\rFI_PROVIDER=shm\r",
        "\ufeffFI_PROVIDER=shm\n",
        "  fi_provider = SHM  \n",
        'FI_PROVIDER="shm" # local runs\n',
        "export FI_PROVIDER='shm'\n",
        "#FI_PROVIDER=udp\nFI_PROVIDER=tcp\n\tFI_PROVIDER\t=\tshm\n",
    ],
)
def test_the_file_is_read_in_any_form(conf, text):
    conf.write_bytes(text.encode())
    assert providers(FI_CONFIG_FILE=conf) == ["shm"]


def test_the_environment_wins_unless_told_otherwise(conf):
    conf.write_text("FI_PROVIDER=shm")
    assert providers(FI_CONFIG_FILE=conf, FI_PROVIDER="tcp") == ["tcp"]
    assert providers(FI_CONFIG_FILE=conf, fi_provider="tcp") == ["tcp"]
    assert providers(FI_CONFIG_FILE=conf, FI_PROVIDER="tcp", FI_PREFER_SYSCONFIG="On") == ["shm"]


def test_mistakes_in_the_file_are_named(conf):
    conf.write_text("FI_PROVIDER=shm\nFI_AUTH_KEY hunter2\nFI_TCP_IFCAE=lo\nlog_level=warn\n")
    done = fi_info(FI_CONFIG_FILE=conf)
    assert field(done, "provider") == ["shm"]
    assert [line.split(f"{conf}: ")[1] for line in done.stderr.splitlines()] == [
        "line 2: expected NAME=value",
        "no variable FI_TCP_IFCAE; did you mean FI_TCP_IFACE?",
        "no variable log_level; did you mean FI_LOG_LEVEL?",
    ]


def test_a_file_that_cannot_be_read_is_named(conf):
    assert f"can't read {conf}: No such file" in fi_info(FI_CONFIG_FILE=conf).stderr
    conf.write_text("#" * 100_000)
    assert "File too large" in fi_info(FI_CONFIG_FILE=conf).stderr
    conf.write_text("FI_PROVIDER=shm", encoding="utf-16")
    assert "save it as UTF-8" in fi_info(FI_CONFIG_FILE=conf).stderr


def test_a_misspelt_variable_is_named():
    assert "no variable FI_PROVDER; did you mean FI_PROVIDER?" in fi_info(FI_PROVDER="tcp").stderr
    assert fi_info(FI_UNIVERSE_SIZE=4, FI_HMEM="system", FI_PSM3_UUID=1).stderr == ""
    assert fi_info(FI_VERBS_TX_SIZE=1, FI_SM2_DISABLE_CMA=1).stderr == ""


@pytest.mark.parametrize(
    "name, bad, good",
    [
        ("FI_SHM_DISABLE_CMA", "maybe", ' "Yes" '),
        ("FI_TCP_PORT_LOW_RANGE", "70000", "0"),
        ("FI_UNEXPECTED_BYTES", "12Q", "16 MiB"),
        ("FI_PEER_TIMEOUT_MS", "-1", "0x1000\r"),
    ],
)
def test_a_bad_value_is_named_once(name, bad, good):
    (line,) = fi_info("--check", **{name: bad}).stderr.splitlines()
    assert f'{name}: can\'t use "{bad}"' in line
    assert fi_info("--check", FI_LOG_LEVEL="None", **{name: bad}).stderr == ""
    assert fi_info("--check", **{name: good}).stderr == ""


def test_variables_are_listed_but_not_the_key():
    done = fi_info("-e", FI_AUTH_KEY="hunter2", FI_TCP_IFACE="l*, 'x", FI_LOG_LEVEL="debug")
    assert "# FI_SHM_DISABLE_CMA: boolean\n" in done.stdout and "(default: 30000)" in done.stdout
    assert "hunter2" not in done.stdout + done.stderr
    assert run("sh", "-c", done.stdout + 'echo "$FI_TCP_IFACE"').stdout == "l*, 'x\n"
    assert fi_info("-g", "tcp_port").stdout.count("# FI_") == 2


def log_of_a_search(**variables):
    """A search that succeeds, and in which shm's refusal is worth a line at level info."""
    return fi_info("-t", "msg", **variables).stderr


def test_levels_are_cumulative():
    assert log_of_a_search(FI_LOG_LEVEL="warn") == ""
    for level in "info", ' "Debug" ':
        line = r"^libfabric:\d+:\d+::core:core:\w+\(\):\d+<info> shm: lacks FI_EP_MSG$"
        assert re.search(line, log_of_a_search(FI_LOG_LEVEL=level), re.MULTILINE)
    assert (
        "<warn> shm: lacks FI_EP_MSG" in fi_info("-p", "shm", "-t", "msg", status=NO_DATA, FI_LOG_LEVEL="warn").stderr
    )
    (line,) = log_of_a_search(FI_LOG_LEVEL="degub").splitlines()
    assert line.endswith('<warn> FI_LOG_LEVEL: can\'t use "degub"; did you mean debug?')


def test_subsystems_are_filtered():
    assert ":core:core:" not in log_of_a_search(FI_LOG_LEVEL="info", FI_LOG_SUBSYS="^ Core")
    assert ":core:core:" in log_of_a_search(FI_LOG_LEVEL="info", FI_LOG_SUBSYS="cq,core", FI_LOG_PROV="tcp")


def test_a_users_text_cannot_forge_a_line():
    log = fi_info(status=NO_DATA, FI_PROVIDER="x\x1b[2J\nforged").stderr
    assert r"x\x1b[2J\nforged" in log and "\nforged" not in log and "\x1b" not in log


def test_the_log_goes_where_it_is_sent(tmp_path):
    assert "<info>" in fi_info("-t", "msg", FI_LOG_LEVEL="info", FI_LOG_LOCATION="STDOUT").stdout
    assert log_of_a_search(FI_LOG_LEVEL="info", FI_LOG_LOCATION=tmp_path) == ""
    (in_directory,) = tmp_path.glob("ofi_[0-9]*.log")
    assert "<info>" in in_directory.read_text() and in_directory.stat().st_mode & 0o777 == 0o600

    file = tmp_path / "log"
    assert log_of_a_search(FI_LOG_LEVEL="info", FI_LOG_LOCATION=file, FI_LOG_LOCATION_MODE=400) == ""
    first = file.read_text()
    assert "<info>" in first and file.stat().st_mode & 0o777 == 0o400
    fallback = log_of_a_search(FI_LOG_LEVEL="info", FI_LOG_LOCATION=file)
    assert f"can't create {file}: File exists" in fallback and "<info>" in fallback and file.read_text() == first
