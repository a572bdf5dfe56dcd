"""weft-run's handling of commands. The MPI tests show that its settings work."""

import shutil
import signal
import subprocess

import pytest

from mpis import OPEN_MPI_4, OPEN_MPI_5, carried
from support import LIBRARY, WEFT_RUN, finish, need_provider, run, sanitizer_environment, started

AWKWARD = ["two words", "", "$HOME", "`id`", "*", "a;b", "'\"", "-p", "line\nbreak"]
BOTH_WAYS = pytest.mark.parametrize("mode", [[], ["--report"]], ids=["plain", "report"])


def weft_run(*arguments, env=None, **options):
    return run(WEFT_RUN, *arguments, env={**sanitizer_environment(), **(env or {})}, **options)


def environment(*options, env=None):
    return dict(line.split("=", 1) for line in weft_run(*options, "env", "-0", env=env).stdout.split("\0")[:-1])


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


@BOTH_WAYS
def test_arguments_stay_text(mode):
    assert weft_run(*mode, "printf", "%s|", *AWKWARD).stdout == "|".join([*AWKWARD, ""])


def test_a_dry_run_prints_a_command_that_does_the_same():
    line = weft_run("--dry-run", "-p", "tcp;ofi_rxm", "sh", "-c", 'printf "%s|" "$FI_PROVIDER" "$@"', "sh", *AWKWARD)
    assert run("bash", "-c", line.stdout, env=sanitizer_environment()).stdout == "|".join(["tcp;ofi_rxm", *AWKWARD, ""])


@BOTH_WAYS
def test_status_input_and_errors_pass_through(mode, tmp_path):
    (tmp_path / "input").write_text("given\n")
    with open(tmp_path / "input") as stdin:
        done = weft_run(*mode, "sh", "-c", "cat; echo ' \\\\complaint' >&2; exit 42", stdin=stdin, status=42)
    assert done.stdout == "given\n"
    assert done.stderr.startswith(" \\complaint\n")


def check_termination(*options, env=None):
    body = "trap 'exit 7' TERM; echo ready; while :; do sleep 0.05; done"
    env = {**sanitizer_environment(), **(env or {})}
    with started(WEFT_RUN, *options, "sh", "-c", body, env=env, stderr=subprocess.DEVNULL) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGTERM)
        finish(process, status=7)


@BOTH_WAYS
def test_termination_reaches_the_command(mode):
    check_termination(*mode)


def test_termination_while_the_script_lags_behind_its_command(tmp_path):
    """Once the script has a child, it pauses before each step."""
    (tmp_path / "lag").write_text("""trap '[[ -z ${!-} ]] || sleep 0.1' DEBUG\n""")
    check_termination("--report", env={"BASH_ENV": tmp_path / "lag"})


def test_the_library_is_loaded_and_replaces_a_preloaded_one(tmp_path):
    other = shutil.copy(LIBRARY, tmp_path)
    preload = f"{sanitizer_environment().get('LD_PRELOAD', '')} {other}"
    maps = weft_run("cat", "/proc/self/maps", env={"LD_PRELOAD": preload}).stdout
    assert str(LIBRARY.resolve()) in maps
    assert other not in maps


@pytest.mark.parametrize("option", [["-p", "shm"], ["-pshm"], ["--provider=shm"], ["--provider", ' "SHM"\r']])
def test_the_provider_as_people_type_it(option):
    settings = environment(*option)
    assert settings["FI_PROVIDER"] == settings["OMPI_MCA_mtl_ofi_provider_include"] == "shm"


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("tcp shm", "tcp,shm"),
        ("'tcp', 'shm'", "tcp,shm"),
        ("tcp ; ofi_rxm", "tcp;ofi_rxm"),
        ("^ auto\tudp", "^auto,udp"),
    ],
)
def test_a_list_of_providers_as_people_type_it(typed, clean):
    assert environment(env={"FI_PROVIDER": typed})["FI_PROVIDER"] == clean


@pytest.mark.parametrize("source", ["negation", "file"])
@pytest.mark.parametrize("mpi", [OPEN_MPI_4, OPEN_MPI_5], ids=str)
def test_open_mpi_takes_a_provider_that_only_the_library_knows_of(mpi, source, tmp_path):
    (tmp_path / "conf").write_text(f"FI_PROVIDER={need_provider('tcp')}")
    env = {"FI_PROVIDER": "^auto,verbs"} if source == "negation" else {"FI_CONFIG_FILE": tmp_path / "conf"}
    assert carried(mpi.run(None, 2, mpi.program(), "sizes", env=env), "tcp", 2) > 0


def test_without_a_provider_the_library_chooses():
    need_provider("auto")
    assert [name for name in environment() if "provider" in name.lower()] == []


def test_open_mpi_never_gets_exclusions_beside_the_users_list():
    assert "_exclude" in weft_run("-n", "-p", "^auto", "true").stdout
    assert "_exclude" not in weft_run("-n", "-p", "^auto", "true", "--mca", "mtl_ofi_provider_include", "tcp").stdout
    assert (
        "_exclude" not in weft_run("-n", "-p", "^auto", "true", env={"OMPI_MCA_mtl_ofi_provider_include": "tcp"}).stdout
    )


def test_the_users_settings_win():
    assert environment(env={"MPIR_CVAR_NOLOCAL": "0"})["MPIR_CVAR_NOLOCAL"] == "0"


def test_open_mpi_exports_the_settings_for_each_program(tmp_path):
    launcher = script(tmp_path / "mpirun", '[ "$1" = --version ] && echo "mpirun (Open MPI) 5.0.0" || echo "$@"')
    first, second = weft_run("-p", "tcp", launcher, "-n", "1", "a", ":", "b").stdout.split(" : ")
    assert all("-x LD_PRELOAD " in part and "-x FI_PROVIDER " in part for part in (first, second))


def test_the_report_admits_that_nothing_used_weft():
    assert "no process opened an endpoint" in weft_run("--report", "true").stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 125, "no command"),
        (["-p"], 125, "-p needs a value"),
        (["--frobnicate", "true"], 125, "unknown option --frobnicate"),
        (["--library", "/nonexistent", "true"], 125, "/nonexistent: no such library"),
        (["no-such-program"], 127, "no-such-program: command not found"),
        ([__file__], 126, "Permission denied"),
    ],
)
def test_bad_command_lines(arguments, status, message):
    assert message in weft_run(*arguments, status=status).stderr
