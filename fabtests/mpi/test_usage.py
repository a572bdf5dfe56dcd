"""Ordinary use of each MPI on one host gives the same results with weft-run in front as without."""

import re
import shlex

import pytest

from mpis import ALL, ENVIRONMENT, INTEL, MPICH, OPEN_MPI_4, OPEN_MPI_5, PROOF, carried, check_passed, script
from support import LIBRARY, WEFT_RUN, need_provider, run, sanitizer_environment

KIB, MIB = 1 << 10, 1 << 20
BOTH_OPEN_MPIS = pytest.mark.parametrize("mpi", [OPEN_MPI_4, OPEN_MPI_5], ids=str)
# Not cas, in which Open MPI 4.1 crashes without weft-run.
USAGE = ["nodes", "shared", "order", "collectives", "fence", "lock", "accumulate"]


@pytest.fixture(autouse=True)
def default_provider():
    need_provider("auto")


def weft_run(*words, env=None, **options):
    return run(WEFT_RUN, *words, env={**ENVIRONMENT, **sanitizer_environment(), **(env or {})}, **options)


def results(done):
    return [line for line in done.stdout.splitlines() if not line.startswith("loaded ")]


def check_same(command, *options, env=None):
    """Returns the run with weft-run."""
    without = run(*command, env={**ENVIRONMENT, **(env or {})})
    done = weft_run(*options, *command, env=env)
    assert results(done) == results(without)
    assert "passed" in done.stdout
    assert f"loaded {LIBRARY.resolve()}\n" in done.stdout
    return done


@pytest.mark.sanitized
@pytest.mark.parametrize("mpi", ALL, ids=str)
def test_nodes_and_windows(mpi):
    done = check_same(mpi.alone(2, mpi.program(), *USAGE))
    assert "rank 1 is 1 of 2 on its node\n2 ranks share a window\n" in done.stdout.replace("ok nodes\n", "")
    assert done.stderr == ""


@pytest.mark.parametrize("mpi", ALL, ids=str)
def test_windows_under_thread_multiple(mpi):
    check_same(mpi.alone(2, mpi.program(), "threads", "shared", "fence", "lock", "accumulate"))


def test_with_all_open_mpi_4_has_such_windows_on_osc_rdma():
    done = weft_run(*PROOF, *OPEN_MPI_4.alone(2, "--mca", "osc", "rdma", OPEN_MPI_4.program(), "threads", "fence"))
    check_passed(done, 2, 2)


@pytest.mark.parametrize("mpi", ALL, ids=str)
def test_a_job_script_and_a_wrapper_for_each_rank(mpi, tmp_path):
    wrapper = script(tmp_path / "wrapper", f'exec {shlex.quote(str(mpi.program()))} "$@"')
    job = script(tmp_path / "job", shlex.join(map(str, mpi.alone(2, wrapper, *USAGE))))
    assert "provider auto: " in check_same([job], "--report").stderr


@pytest.mark.parametrize("mpi", ALL, ids=str)
def test_behind_the_launcher(mpi):
    done = run(
        *mpi.alone(2, WEFT_RUN, "--all", "-p", need_provider("tcp"), mpi.program(), "order"),
        env={**ENVIRONMENT, **sanitizer_environment()},
    )
    check_passed(done, 1, 2)
    assert f"loaded {LIBRARY.resolve()}\n" in done.stdout
    assert done.stderr.count("shared memory is off") == 1


@pytest.mark.parametrize("mpi", [MPICH, INTEL], ids=str)
def test_collectives_within_a_host_stay_in_the_mpis_shared_memory(mpi):
    assert carried(mpi.run(None, 2, mpi.program(), "collectives", options=["--report"]), "auto", 2) < KIB
    assert carried(mpi.run(None, 2, mpi.program(), "collectives"), "auto", 2) > MIB


@BOTH_OPEN_MPIS
def test_windows_within_a_host_stay_in_open_mpis_shared_memory(mpi):
    assert carried(mpi.run("tcp", 2, mpi.program(), "fence", options=["--report"]), "tcp", 2) < MIB


@BOTH_OPEN_MPIS
@pytest.mark.parametrize("setting", ["pml ob1", "btl self,vader", "mtl ^ofi", "mtl_ofi_provider_exclude udp"], ids=str)
def test_a_setting_of_the_users_own(mpi, setting):
    check_same(mpi.alone(2, "--mca", *setting.split(), mpi.program(), "nodes", "shared", "order", "fence"))


@BOTH_OPEN_MPIS
@pytest.mark.parametrize("place", ["line", "environment", "script", "file"])
def test_with_all_the_users_pml_sends_through_weft(mpi, place, tmp_path):
    command = mpi.alone(2, *(["--mca", "pml", "ob1"] if place in ("line", "script") else []), mpi.program(), "sizes")
    env = {"OMPI_MCA_pml_base_verbose": 10, "HOME": tmp_path}
    if place == "environment":
        env["OMPI_MCA_pml"] = "ob1"
    elif place == "script":
        command = [script(tmp_path / "job", shlex.join(map(str, command)))]
    elif place == "file":
        (tmp_path / ".openmpi").mkdir()
        (tmp_path / ".openmpi/mca-params.conf").write_text("# Mine\npml = ob1\n")
    done = weft_run(*PROOF, *command, env=env)
    assert set(re.findall(r"select: component (\w+) selected", done.stderr)) == {"ob1"}
    assert carried(done, "auto", 2) > 16 * MIB


@BOTH_OPEN_MPIS
def test_the_btl_takes_tcp_by_its_layered_name(mpi):
    done = weft_run(*PROOF, "--btl", "-p", f"{need_provider('tcp')};ofi_rxm", *mpi.alone(2, mpi.program(), "order"))
    assert carried(done, "tcp", 2) > 0


@BOTH_OPEN_MPIS
@pytest.mark.parametrize("mode", [[], ["--all"]], ids=["default", "all"])
@pytest.mark.parametrize("starter", ["script", "srun", "unseen"])
def test_open_mpi_under_another_command(mpi, starter, mode, tmp_path):
    """Two ranks in one slot. This srun has Open MPI's launcher play Slurm's part."""
    launch = [str(mpi.launcher), "--host", "localhost:1", "-n", "2"]
    if starter == "script":
        command = [script(tmp_path / "job", shlex.join([*launch, str(mpi.program()), "cas"]))]
    elif starter == "srun":
        command = [script(tmp_path / "srun", f'exec {shlex.join(launch)} "$@"'), mpi.program(), "cas"]
    else:
        command = [script(tmp_path / "job", 'eval "$JOB"')]
    env = {"JOB": shlex.join([*launch, str(mpi.program()), "cas"])}
    done = weft_run("--report", "--oversubscribe", *mode, *command, env=env)
    check_passed(done, 1, 2)
    assert carried(done, "auto", 2) > 0


def test_oversubscribed_mpich_keeps_local_puts_off_the_fabric():
    """It would wait for each by spinning on a counter, while its target waits for the core."""
    assert carried(MPICH.run(None, 4, MPICH.program(), "rounds", options=["--report"]), "auto", 4) < KIB
    done = MPICH.run(None, 2, MPICH.program(), "rounds")
    assert carried(done, "auto", 2) > KIB
    assert "MPICH won't yield" in done.stderr


@pytest.mark.parametrize("mode", [[], ["--all"]], ids=["default", "all"])
def test_a_communicator_can_be_revoked(mode):
    check_same(OPEN_MPI_5.alone(2, "--with-ft", "ulfm", OPEN_MPI_5.program(), "revoke"), *mode)


def test_with_btl_a_hidden_launcher_can_revoke_too():
    job = shlex.join(map(str, OPEN_MPI_5.alone(2, "--with-ft", "ulfm", OPEN_MPI_5.program(), "revoke")))
    check_passed(weft_run("--btl", "sh", "-c", 'eval "$JOB"', env={"JOB": job}), 1, 2)
