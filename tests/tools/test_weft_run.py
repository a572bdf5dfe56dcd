"""weft-run's handling of commands. The MPI tests show that its settings work."""

import base64
import os
import re
import select
import shutil
import signal
import subprocess

import pytest

from mpis import ALL, INTEL, MPICH, OPEN_MPI_4, OPEN_MPI_5, carried, script
from support import LIBRARY, WEFT_RUN, finish, need, need_provider, run, sanitizer_environment, started

AWKWARD = ["two words", "", "$HOME", "`id`", "*", "a;b", "'\"", "-p", "line\nbreak"]
BOTH_WAYS = pytest.mark.parametrize("mode", [[], ["--report"]], ids=["plain", "report"])


def weft_run(*arguments, env=None, **options):
    return run(WEFT_RUN, *arguments, env={**sanitizer_environment(), **(env or {})}, **options)


def environment(*options, env=None):
    return dict(line.split("=", 1) for line in weft_run(*options, "env", "-0", env=env).stdout.split("\0")[:-1])


@pytest.fixture
def srun(tmp_path):
    """A launcher that prints the environment that it would give its ranks."""
    return script(tmp_path / "srun", "env")


@pytest.fixture
def mpirun(tmp_path):
    """A launcher of Open MPI 4 that prints its arguments."""
    return script(tmp_path / "mpirun", '[ "$1" = --version ] && echo "mpirun (OpenRTE) 4.1.0" || echo "$@"')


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


@BOTH_WAYS
def test_the_job_gets_the_users_variables_and_functions(mode):
    names = set(re.findall(r"\b[a-z][a-z_]*\b", WEFT_RUN.read_text()))
    mine = {name: f"{name}'s\n$own" for name in names} | {"value": "", "BASH_FUNC_die%%": "() { echo mine; }"}
    job = environment(*mode, "-p", "tcp", env=mine)
    assert {name: job.get(name) for name in names} == {name: mine[name] for name in names}
    assert weft_run(*mode, "bash", "-c", "die", env=mine).stdout == "mine\n"


@BOTH_WAYS
@pytest.mark.parametrize("options", ["hashall", "errexit", "nounset:pipefail", "allexport"])
def test_the_job_gets_the_users_shell_options(mode, options):
    command, env = ["bash", "-c", 'echo "$SHELLOPTS" "${library-}" "${inherited-}"'], {"SHELLOPTS": options}
    assert weft_run(*mode, *command, env=env).stdout == run(*command, env=env).stdout


@pytest.mark.parametrize("text", ["Continue? ", "10%\r20%\r", "."])
def test_the_report_holds_no_unfinished_line_back(text):
    command = [WEFT_RUN, "--report", "sh", "-c", 'printf %s "$0" >&2; read -r _', text]
    with started(*command, env=sanitizer_environment(), stdin=subprocess.PIPE) as process:
        assert select.select([process.stderr], [], [], 10)[0]
        assert os.read(process.stderr.fileno(), 100) == text.encode()


def test_the_report_counts_totals_that_come_in_pieces():
    pieces = ["before\nlibf", "abric:1:tcp: totals: tcp=2", "/16\n", r"\0", "after\n"]
    done = weft_run("--report", "sh", "-c", 'for piece; do printf "$piece" >&2; sleep 0.1; done', "sh", *pieces)
    assert done.stderr.startswith("before\nafter\nweft-run: ")
    assert "route tcp: 2 transfers, 16 bytes" in done.stderr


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


def test_open_mpi_never_gets_both_lists_of_providers(srun):
    include = ["--mca", "mtl_ofi_provider_include", "tcp"]
    assert "_exclude" in weft_run("-n", "-p", "^auto", srun).stdout
    assert "_exclude" not in weft_run("-n", "-p", "^auto", srun, *include).stdout
    assert (
        "_exclude" not in weft_run("-n", "-p", "^auto", srun, env={"OMPI_MCA_mtl_ofi_provider_include": "tcp"}).stdout
    )
    assert "_include=" not in weft_run("-n", "-p", "tcp", srun, "--mca", "mtl_ofi_provider_exclude", "udp").stdout


def test_the_users_settings_win():
    assert environment("--all", env={"MPIR_CVAR_NOLOCAL": "0"})["MPIR_CVAR_NOLOCAL"] == "0"


def test_only_the_option_overrides_intels_provider():
    env = {"I_MPI_OFI_PROVIDER": "verbs", "FI_PROVIDER": "tcp"}
    assert environment(env=env)["I_MPI_OFI_PROVIDER"] == "verbs"
    assert "I_MPI_OFI_PROVIDER" not in environment("-p", "tcp", env=env)
    done = weft_run("-n", "-p", "tcp", "env", env=env)
    assert "unsets your I_MPI_OFI_PROVIDER" in done.stderr
    assert "I_MPI_OFI_PROVIDER" not in run("bash", "-c", done.stdout, env={**sanitizer_environment(), **env}).stdout


@pytest.mark.parametrize("options", [["--all"], ["-a"], ["-qa"], ["-p", " SHM"]], ids=" ".join)
def test_only_all_and_shm_turn_the_mpis_shared_memory_off(options):
    off = {"MPIR_CVAR_NOLOCAL", "I_MPI_FABRICS", "I_MPI_COLL_INTRANODE"}
    with_all, without = environment(*options), environment("-p", "tcp")
    assert off <= with_all.keys() and not off & without.keys()
    assert with_all["OMPI_MCA_btl"] == "self,ofi" != without.get("OMPI_MCA_btl")


@pytest.mark.parametrize("option", [["-x", "LD_PRELOAD=libm.so.6"], ["-genv", "LD_PRELOAD", "libm.so.6"]], ids=" ".join)
def test_a_preload_on_the_launchers_line_keeps_the_library(option, srun):
    assert f"libm.so.6:{LIBRARY.resolve()}'" in weft_run("-n", srun, *option, "true").stdout


@pytest.mark.parametrize(
    "option", ["--export=ALL,{}", "--export=ALL,{},A=b", "--export={},ALL", "--export ALL,{}", "--export {},ALL"]
)
def test_a_preload_in_slurms_list_keeps_the_library(option, srun):
    line = weft_run("-n", srun, *option.format("LD_PRELOAD=libm.so.6").split(), "true").stdout
    assert option.format(f"LD_PRELOAD=libm.so.6:{LIBRARY.resolve()}") in line.replace("'", "")


@pytest.mark.parametrize(
    ("line", "drops"),
    [
        ("export LD_PRELOAD=libm.so.6; echo", True),
        ("LD_PRELOAD=libm.so.6\necho $LD_PRELOAD", True),
        ("srun --export=ALL,LD_PRELOAD=libm.so.6 true", True),
        ('export LD_PRELOAD="libm.so.6 $LD_PRELOAD"', False),
        ("LD_PRELOAD=libm.so.6${LD_PRELOAD:+:$LD_PRELOAD}", False),
        ("OLD_LD_PRELOAD=1 # LD_PRELOAD=libm.so.6", False),
    ],
)
def test_it_says_that_a_script_replaces_the_preload(line, drops, tmp_path):
    assert ("sets LD_PRELOAD without" in weft_run("-n", script(tmp_path / "job", line)).stderr) == drops


@pytest.mark.parametrize("nested", [False, True], ids=["command", "nested"])
@pytest.mark.parametrize("name", ["mpirun.sh", "mpirun_job.sh", "mpiexec-test", "mpirun.openmpi.sh", "mpirun_4"])
def test_a_script_with_a_name_like_a_launchers_is_read_and_not_run(name, nested, mpirun, tmp_path):
    job = script(tmp_path / name, f"touch {tmp_path}/ran\n{mpirun} true")
    done = weft_run("-n", "--all", script(tmp_path / "outer", str(job)) if nested else job)
    assert not (tmp_path / "ran").exists()
    assert COSTS[OPEN_MPI_4] in done.stderr


@pytest.mark.parametrize(
    "suffix", [".openmpi", ".mpich", ".hydra", ".gforker", "_rsh", "-4.1.4", "-openmpi-mp", ".hydra-mpich-gcc12"]
)
def test_the_suffixes_of_real_launchers(suffix, mpirun):
    assert "'-x' 'LD_PRELOAD'" in weft_run("-n", mpirun.rename(f"{mpirun}{suffix}"), "true").stdout


@pytest.mark.parametrize(
    ("line", "inserted"),
    [
        ("timeout 60 strace -o mpirun.log mpirun -n 2 prog", True),
        ("timeout 60 strace -o missing/mpirun mpirun -n 2 prog", True),
        ("env A=b nice -n 5 mpirun -n 2 prog", True),
        ("env strace -o mpirun mpirun -n 2 prog", False),
        ("sh bench.sh --launcher mpirun --np 4", False),
        ("timeout 60 bench --launcher mpirun --np 4", False),
        ("env -i echo mpirun", False),
    ],
)
def test_open_mpi_4s_options_go_only_to_its_launcher(line, inserted, mpirun):
    printed = weft_run("-n", *line.split(), env={"PATH": f"{mpirun.parent}:{os.environ['PATH']}"}).stdout
    printed = printed.replace("'", "")
    assert printed.count("-x LD_PRELOAD") == printed.count(" mpirun -x LD_PRELOAD") == inserted
    assert ("mca_base_env_list_internal=LD_PRELOAD" in printed) != inserted
    assert re.sub(r" -x \w+", "", printed).endswith(f" {line}\n")


def test_open_mpi_4_exports_the_settings_for_each_program(mpirun):
    first, second = weft_run("-p", "tcp", "env", mpirun, "-n", "1", "a", ":", "b").stdout.split(" : ")
    assert all("-x LD_PRELOAD " in part and "-x FI_PROVIDER " in part for part in (first, second))


@pytest.mark.parametrize(
    ("options", "notice"), [("", "FI_AUTH_KEY to other hosts only by -x"), ("--tune file", "its own list of variables")]
)
def test_it_says_what_a_script_has_to_pass_on_itself(options, notice, tmp_path):
    job = script(tmp_path / "job", f"{need(OPEN_MPI_4.launcher)} {options} true")
    assert notice in weft_run("-n", job, env={"FI_AUTH_KEY": "padded=="}).stderr


COSTS = {
    MPICH: "alone on its node, shares",
    INTEL: ": collectives within a host",
    OPEN_MPI_4: "MPI_THREAD_MULTIPLE",
    OPEN_MPI_5: ": windows within a host",
}


@pytest.mark.parametrize("way", ["launcher", "script", "shell", "srun", "program"])
@pytest.mark.parametrize("mpi", ALL, ids=str)
def test_each_mpi_is_recognised_and_told_the_cost_of_all(mpi, way, srun, tmp_path):
    line = f"{need(mpi.launcher)} -n 2 true"
    command = {
        "launcher": line.split(),
        "script": [script(tmp_path / "job", f"# Not for srun.\ncd /; {line}")],
        "shell": ["sh", "-c", line],
        "srun": [srun, "-n", 2, script(tmp_path / "wrapper", f'exec "{mpi.program()}"')],
        "program": [mpi.program()],
    }[way]
    assert COSTS[mpi] in weft_run("-n", "-p", "shm", *command).stderr


@pytest.mark.parametrize(
    ("name", "mpi"),
    [("MPICH", MPICH), ("Intel MPI", INTEL), ("impi", INTEL), (" Open MPI 4.1", OPEN_MPI_4), ("ompi-5", OPEN_MPI_5)],
    ids=str,
)
def test_an_mpi_named_as_people_type_it(name, mpi):
    assert COSTS[mpi] in weft_run("--all", f"--mpi={name}", "true").stderr


def test_a_script_that_loads_modules_is_not_judged_by_this_path(tmp_path):
    job = script(tmp_path / "job", f"module load mpi\n{need(OPEN_MPI_4.launcher).name} true")
    assert COSTS[OPEN_MPI_4] not in weft_run("-n", "--all", job).stderr


def test_who_gets_no_notice(srun):
    assert weft_run("-p", "shm", "true").stderr == ""
    assert weft_run("--all", "--quiet", srun).stderr == ""
    assert weft_run("--all", "true", env={"PMI_RANK": 1}).stderr == ""


@pytest.mark.parametrize(
    ("options", "arguments", "notice"),
    [
        (["-p", "nope"], [], "no provider named nope"),
        ([], ["--export=NONE"], "drop the environment"),
        ([], ["-genvnone"], "drop the environment"),
        (["--mpi", "openmpi"], ["--mca", "pml", "ucx"], "won't use Weft"),
        (["--mpi", "openmpi"], ["--mca", "mtl", "psm2"], "won't use Weft"),
        (["--mpi", "openmpi", "-p", "tcp"], [], "tcp within a host too"),
    ],
    ids=str,
)
def test_it_says_beforehand_what_will_not_work(options, arguments, notice, srun):
    need_provider("tcp")
    assert notice in weft_run("-n", *options, srun, *arguments).stderr


@pytest.mark.parametrize(
    ("version", "setting"),
    [("HYDRA '--with-device=ch4:ucx' '--enable-shared'", "MPIR_CVAR_CH4_NETMOD"), ("(Open MPI) 5.0.0", "OMPI_MCA_pml")],
    ids=["mpich", "openmpi"],
)
def test_an_mpi_without_libfabric_is_left_alone(version, setting, tmp_path):
    script(tmp_path / "ompi_info", "echo mca:pml:ucx:version:mca:2.1.0")
    done = weft_run("-n", script(tmp_path / "mpiexec", f'echo "{version}"'))
    assert "built without libfabric" in done.stderr
    assert f"{setting}=" not in done.stdout


def test_mpich_is_warned_of_a_topology_without_devices():
    need_provider("tcp")
    assert "unset HWLOC_" in weft_run("--mpi", "mpich", "true", env={"HWLOC_COMPONENTS": "-pci"}).stderr


def key_of(*command, env=None):
    found = re.search(r"^FI_AUTH_KEY=(.*)", weft_run(*command, env=env).stdout, re.MULTILINE)
    return found and found[1]


@pytest.mark.parametrize("provider", ["tcp", "verbs", "TCP ; ofi_rxm", "verbs;ofi_rxm", "sockets", "shm,tcp"])
def test_each_job_on_an_open_provider_gets_a_key_of_its_own(provider, srun):
    first, second = (base64.b64decode(key_of("-p", provider, srun)) for _ in range(2))
    assert len(first) >= 32 and first != second


def test_a_key_however_the_provider_or_the_launcher_is_named(srun, tmp_path):
    (tmp_path / "conf").write_text(f"FI_PROVIDER={need_provider('tcp')}")
    assert key_of(srun, env={"FI_CONFIG_FILE": tmp_path / "conf"})
    assert key_of(srun, env={"FI_PROVIDER": "^auto"})
    assert key_of(srun, env={"I_MPI_OFI_PROVIDER": "TCP"})
    assert key_of(srun, "-genv", "FI_PROVIDER", "tcp")
    assert key_of(srun, "--mca", "mtl_ofi_provider_include", "tcp")
    assert key_of("-p", "tcp", script(tmp_path / "job", str(srun)), env={"SLURM_PROCID": 0})
    assert key_of("-p", "tcp", "--mpi", "mpich", "env")


def test_no_key_where_none_is_wanted(srun):
    assert not key_of("-p", need_provider("auto"), srun)
    assert not key_of("-p", "shm", srun)
    assert not key_of("-p", "tcp", "env")
    assert not key_of("-p", "tcp", "--no-key", srun)


@pytest.mark.parametrize("rank", [{"PMI_RANK": 0}, {"PMIX_RANK": 0}, {"SLURM_STEP_ID": 0, "SLURM_PROCID": 0}], ids=str)
def test_no_key_inside_a_launcher(rank):
    assert not key_of("-p", "tcp", "--mpi", "mpich", "env", env=rank)


def test_the_users_key_stands(srun, tmp_path):
    (tmp_path / "conf").write_text("fi_auth_key = mine")
    assert key_of("-p", "tcp", srun, env={"FI_AUTH_KEY": "mine"}) == "mine"
    assert not key_of("-p", "tcp", srun, env={"FI_CONFIG_FILE": tmp_path / "conf"})
    for option in (["-x", "FI_AUTH_KEY=mine"], ["-genv", "FI_AUTH_KEY", "mine"], ["--export=ALL,FI_AUTH_KEY=mine"]):
        assert not key_of("-p", "tcp", srun, *option)


@pytest.mark.parametrize("blank", ["", '""', " ", "\r", "' '"])
def test_a_blank_key_is_no_key(blank, srun):
    assert len(key_of("-p", "tcp", srun, env={"FI_AUTH_KEY": blank})) == 44
    assert "blank FI_AUTH_KEY" in weft_run("-n", "-p", "tcp", srun, "-x", f"FI_AUTH_KEY={blank}").stderr


def test_a_dry_run_shows_no_key_and_makes_one_when_it_is_run(srun):
    line = weft_run("-n", "-p", "tcp", srun).stdout
    assert line == weft_run("-n", "-p", "tcp", srun).stdout
    assert re.search(r"^FI_AUTH_KEY=\S{44}$", run("bash", "-c", line, env=sanitizer_environment()).stdout, re.MULTILINE)


def test_the_report_admits_that_nothing_used_weft():
    assert "no process opened an endpoint" in weft_run("--report", "true").stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 125, "no command"),
        (["-p"], 125, "-p needs a value"),
        (["-np", "2", "true"], 125, "-np 2 is for a launcher"),
        (["-n", "2", "true"], 125, "-n 2 is for a launcher"),
        (["--frobnicate", "true"], 125, "unknown option --frobnicate"),
        (["--mpi", "lam", "true"], 125, "--mpi takes mpich, intel, openmpi4 or openmpi5, not 'lam'"),
        (["--library", "/nonexistent", "true"], 125, "/nonexistent: no such library"),
        (["no-such-program"], 127, "no-such-program: command not found"),
        ([__file__], 126, "Permission denied"),
    ],
)
def test_bad_command_lines(arguments, status, message):
    assert message in weft_run(*arguments, status=status).stderr
