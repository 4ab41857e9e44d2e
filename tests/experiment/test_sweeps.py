import asyncio
import gc
import os
import signal
import ssl
from itertools import product
from pathlib import Path

import dask
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster, Security, futures_of, get_task_stream, rpc
from omegaconf import OmegaConf
from submitit.core.utils import JobPaths

from sre.cli import execute_command
from sre.engine import job_queue
from sre.engine.dask import DaskEngine
from sre.experiment.multirun.launcher import _wait_for_submitit_jobs
from tests.experiment.conftest import assert_same_scores, from_tables, read_experiment_scores
from tests.pages import read_page_command

pytestmark = pytest.mark.slow


def has_single_computation(runner):
    logs = "".join(path.read_text() for path in runner.exp.glob("study/*/run.log"))
    return [logs.count(f"  {step}") for step in ("LFCC at", "UBM of", "statistics on")] == [1, 1, 1]


def test_sweep_shares_stages_and_writes_summary(plotting_runner):
    runner = plotting_runner
    directory = runner.run("-m", "rank=range(0,3)", "--force")
    assert has_single_computation(runner)
    summary = pd.read_csv(directory / "summary.csv")
    assert summary["rank"].tolist() == [0, 0, 1, 1, 2, 2]
    assert (directory / "summary.png").read_bytes().startswith(b"\x89PNG")
    baseline = read_experiment_scores(runner.run("systems=gmm_ubm"))
    assert list(read_experiment_scores(runner.exp / "study/x_rank-0").values()) == list(
        baseline.values()
    )


def test_sweep_reports_member_rank_for_fusion(runner):
    fusion = "system.fusion.members=[gmm_ubm,cosine,ivector]", "system.ivector.rank=6"
    summary = pd.read_csv(
        runner.run("-m", "rank=0,1,2", "systems=[fusion]", *fusion) / "summary.csv"
    )
    assert summary["own_rank"].tolist() == [0, 0, 1, 1, 2, 2]


def test_sweep_file_defines_ranks(runner):
    runner.build_arguments = lambda words=runner.build_arguments: [
        word for word in words("sweep=rank") if word != "rank=3"
    ]
    assert set(pd.read_csv(runner.run() / "summary.csv")["rank"]) == {0, 20, 40, 60, 80, 100}


def test_sweep_continues_after_failed_run(runner):
    log = runner.run_expecting_error("-m", "ubm.size=4,9000,8")
    assert log.index("Run ubm.size=9000 failed") < log.index("Run 3 of 3")
    assert "1 of 3 runs failed" in log
    assert "failed" in runner.stdout
    assert set(pd.read_csv(runner.exp / "study/x/summary.csv")["ubm.size"]) == {4, 8}
    runner.run("-m", "ubm.size=4,8")
    assert "UBM of" not in runner.log


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_launchers_share_stages(runner, launcher):
    directory = runner.run("-m", "rank=1,2", f"hydra/launcher={launcher}", "--force")
    assert has_single_computation(runner)
    assert len(pd.read_csv(directory / "summary.csv")) == 4


def prepare_or_kill(directory: Path, dies: bool):
    if dies:
        os.kill(os.getpid(), signal.SIGKILL)
    return from_tables(directory)


# submitit never polls the Popen of a job after the lost one; the launcher reaps its process.
@pytest.mark.filterwarnings("ignore:subprocess .* is still running:ResourceWarning")
def test_launcher_reports_lost_job_as_failed_run(runner):
    text = runner.recipe.read_text().replace(
        "conftest:from_tables'", "test_sweeps:prepare_or_kill', dies: 0"
    )
    runner.recipe.write_text(text)
    log = runner.run_expecting_error(
        "-m", "corpus.dies=true,false", "hydra/launcher=submitit_local"
    )
    assert "1 of 2 runs failed" in log
    assert "Its job was lost" in " ".join(runner.stdout.replace("│", " ").split())
    assert set(pd.read_csv(runner.exp / "study/x/summary.csv")["corpus.dies"]) == {False}
    gc.collect()  # while the warning filter applies


def test_wait_for_submitit_jobs_waits_for_all_slurm_jobs(tmp_path, monkeypatch):
    job_ids = []
    monkeypatch.setattr("submitit.SlurmJob.wait", lambda job: job_ids.append(job.job_id))
    target = "hydra_plugins.hydra_submitit_launcher.submitit_launcher.SlurmLauncher"
    config = OmegaConf.create({"_target_": target, "submitit_folder": f"{tmp_path}/%j"})
    assert not _wait_for_submitit_jobs(config)
    for job_id in ("7_0", "7_1"):
        path = JobPaths(config.submitit_folder, job_id).submitted_pickle
        path.parent.mkdir()
        path.touch()
    assert _wait_for_submitit_jobs(config)
    assert sorted(job_ids) == ["7_0", "7_1"]


def test_tables_for_matrouf2007(runner):
    runner.recipe.write_text(runner.recipe.read_text().replace("demo", "matrouf2007"))
    runner.build_arguments = lambda *more, words=runner.build_arguments: [
        w for w in words(*more) if "[" not in w
    ]
    directory = runner.run("--tables")
    assert has_single_computation(runner)
    results = pd.read_csv(directory.parent / "results.csv").set_index(["set", "system", "norm"])
    table = pd.read_csv(directory / "table3.csv", index_col=0)
    measured = 100 * results.loc["eval", "eigenchannel", "zt"]["min_dcf"]
    assert table["eval, DCFmin × 100"]["ZTnorm"] == pytest.approx(measured, abs=0.0051)
    assert table["published, SRE-06, DCFmin × 100"]["ZTnorm"] == 1.18
    assert list(pd.read_csv(directory / "table2.csv"))[1:] == ["0", "20", "40", "60", "80", "100"]
    assert "other data" in (directory / "carried_threshold.md").read_text()
    assert r"EER \%" in (directory / "table4.tex").read_text()
    assert "| 1.40 |" in (directory / "table4.md").read_text()
    compensation = pd.read_csv(directory / "compensation.results.csv").query("set == 'eval'")
    assert compensation["norm"].tolist() == ["none", "t"] * 3
    assert compensation["threshold"].nunique() == 6
    assert compensation["eer"].iloc[1] == results["eer"]["eval", "eigenchannel", "t"]
    page = (directory.parent / "report.html").read_text()
    assert '<a href="tables/table4.tex">' in page
    assert "<td>1.40</td>" in page

    # An intermediate run has no figures until its own command runs.
    intermediate = directory.parent.with_name("x_rank-20")
    assert not list(intermediate.rglob("*.png"))
    assert execute_command(read_page_command(intermediate)).directory == intermediate
    assert (intermediate / "det.png").exists()
    assert not list(runner.exp.glob("study/*.earlier*"))

    assert "would be the same run" in runner.run_expecting_error(
        "--tables", "system.eigenchannel.rank=3"
    )
    (directory / "notes.txt").write_text("mine")
    runner.edit_table("trials", lambda trials: trials[1:])
    runner.run()
    assert [path.name for path in directory.iterdir()] == ["notes.txt"]


def test_tables_for_kenny2004(runner):
    runner.recipe.write_text(runner.recipe.read_text().replace("demo", "kenny2004"))
    runner.build_arguments = lambda *more, words=runner.build_arguments: [
        w for w in words(*more) if "[" not in w
    ]
    sizes = "sizes.small.speaker_rank=4", "sizes.small.gender_dependent.speaker_rank=2"
    directory = runner.run("--tables", *sizes)
    assert "; speaker_rank=2 in rows 5, 6" in (directory / "table1.md").read_text()
    traces = pd.read_csv(directory / "traces.csv").iloc[0]
    expected = pd.read_csv(directory.parent / "training.csv").set_index("name")["value"]
    assert traces["measured, tr(uu*)"] == pytest.approx(expected["tr(uu*)"], rel=1e-3)
    assert traces["published, Switchboard Cellular, tr(uu*)"] == 1.78e7
    table = pd.read_csv(directory / "table1.csv")
    assert table["Gaussians"].tolist() == [8, 8, 8, 16, 8, 16]
    assert (
        len({tuple(read_experiment_scores(item).values()) for item in runner.exp.glob("study/*")})
        == 5
    )


def test_dask_matches_local_scores_after_worker_kill(runner, monkeypatch):
    settings = "systems=[eigenchannel,svm,jfa]", "training=joint", "norms=[none,zt]", "jobs=2"
    expected = read_experiment_scores(runner.run(*settings))
    dask = *settings, "engine=dask", "--force"
    assert_same_scores(read_experiment_scores(runner.run(*dask)), expected, 1e-6)

    original = DaskEngine.map
    calls = []
    killed = []

    def map_and_kill(engine, function, items):
        results = original(engine, function, items)
        calls.append(function)
        for result in results:
            if len(calls) in (1, 25) and len(killed) < 1 + (len(calls) > 1):
                engine.client.wait_for_workers(2)
                killed.append(min(engine.client.run(os.getpid).values()))
                os.kill(killed[-1], signal.SIGKILL)
            yield result

    monkeypatch.setattr(DaskEngine, "map", map_and_kill)
    assert_same_scores(read_experiment_scores(runner.run(*dask)), expected, 1e-6)
    assert len(killed) == 2


def test_dask_uses_existing_scheduler(runner):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=1, **options) as cluster, cluster.get_client() as client:
        with get_task_stream(client) as tasks:
            runner.run("engine=dask", f"engine.scheduler={cluster.scheduler_address}")
        assert len(tasks.data) > 50


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """The overrides for a mock Slurm queue, whose jobs run on this machine's loopback."""
    programs = {
        "sbatch": 'bash -c "$(cat "$1"); true" >/dev/null 2>&1 &\n'
        'echo $! >>"${0%/*}/jobs"; echo "Submitted batch job $!"',
        "squeue": 'for job in $(cat "${0%/*}/jobs"); do pgrep -P $job >/dev/null && echo $job; '
        "done; true",
        "scancel": 'pkill -P "$1"',
    }
    for name, script in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return (
        "engine=slurm",
        "jobs=1",
        f"engine.options.log_directory={tmp_path}",
        "engine.options.scheduler_options.host=127.0.0.1",
        "engine.options.worker_extra_args=['--host','127.0.0.1']",
    )


@pytest.fixture
def inspect_cluster(runner, monkeypatch):
    """A function that runs stage 1, and calls `check` with its client once a worker connects."""

    def inspect_cluster(check, *settings):
        original = DaskEngine.map
        checked = []

        def check_and_map(engine, function, items):
            if not checked:
                engine.client.wait_for_workers(1, timeout=120)
                checked.append(check(engine.client))
            return original(engine, function, items)

        monkeypatch.setattr(DaskEngine, "map", check_and_map)
        runner.run(*settings, "--stop-stage=features")
        assert checked

    return inspect_cluster


def get_server_addresses(client):
    """Return the addresses of the scheduler, the worker and the worker's nanny."""
    [(worker, details)] = client.scheduler_info()["workers"].items()
    return [client.scheduler.address, worker, details["nanny"]]


def list_listening_addresses(*pids):
    sockets = (item for pid in pids for item in psutil.Process(pid).net_connections())
    return {"{}:{}".format(*item.laddr) for item in sockets if item.status == psutil.CONN_LISTEN}


def is_reachable(address, context=None):
    async def request_identity():
        async with rpc(address, timeout=2, connection_args={"ssl_context": context}) as server:
            return await server.identity()

    try:
        return "type" in asyncio.run(request_identity())
    except OSError:
        return False


def test_slurm_engine_matches_local_scores(runner, slurm):
    expected = read_experiment_scores(runner.run())
    directory = runner.run(*slurm, "--force")
    assert "asked slurm for 1 workers" in runner.log
    assert_same_scores(read_experiment_scores(directory), expected, 1e-6)


def test_queue_replaces_ended_jobs(runner, slurm, tmp_path, monkeypatch):
    expected = read_experiment_scores(runner.run())
    gather = Client._gather
    ended = []

    async def kill_jobs_and_gather(client, futures, *arguments, **options):
        """Kill the jobs during UBM training, when a result is computed but not yet fetched."""
        if not ended and any(runner.exp.glob("store/ubm/.*/2 Gaussians.checkpoint")):
            await asyncio.gather(*(future._state.wait() for future in futures_of(futures)))
            ended.extend((tmp_path / "jobs").read_text().split())
            for job in ended:
                for process in psutil.Process(int(job)).children(recursive=True):
                    process.kill()
        return await gather(client, futures, *arguments, **options)

    monkeypatch.setattr(Client, "_gather", kill_jobs_and_gather)
    # A longer interval could elapse after the replacement job has started.
    monkeypatch.setattr(job_queue, "LOG_INTERVAL_RANGE_SECONDS", (0.1, 0.1))
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "1s"}):
        assert_same_scores(read_experiment_scores(runner.run(*slurm, "--force")), expected, 1e-6)
    assert "waiting for slurm" in runner.log.partition("1 slurm jobs have ended")[2]
    assert len((tmp_path / "jobs").read_text().split()) == 2


def test_queue_raises_if_jobs_cannot_start(runner, slurm, tmp_path, monkeypatch):
    monkeypatch.setattr(job_queue, "POLL_INTERVAL_SECONDS", 0.1)
    message = runner.run_expecting_error(*slurm, "engine.options.python='sleep 1; false'")
    assert "3 slurm jobs ended before their workers connected" in message
    (tmp_path / "sbatch").write_text("#!/bin/sh\necho no such partition >&2; exit 1\n")
    assert "no such partition" in runner.run_expecting_error(*slurm)


def test_queue_applies_site_scheduler_options(inspect_cluster, slurm):
    def check(client):
        assert client.cluster.scheduler.allowed_failures == 77
        assert client.scheduler.address.startswith("tls://127.0.0.1:")
        servers = client.run(lambda dask_worker: dask_worker.http_server.address)
        assert list(servers.values()) == ["127.0.0.1"]

    with dask.config.set({"jobqueue.slurm.scheduler-options": {"allowed_failures": 77}}):
        inspect_cluster(check, *slurm)


@pytest.mark.parametrize("cluster_type", ["queue", "local"])
def test_cluster_rejects_unauthenticated_clients(inspect_cluster, slurm, cluster_type):
    ports_before = list_listening_addresses(os.getpid())
    anonymous = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anonymous.check_hostname = False
    anonymous.verify_mode = ssl.CERT_NONE
    untrusted = Security.temporary().get_connection_args("client")["ssl_context"]
    untrusted.verify_mode = ssl.CERT_NONE  # so that the rejection comes from the server

    def check(client):
        servers = [address.removeprefix("tls://") for address in get_server_addresses(client)]
        assert all(server.startswith("127.0.0.1:") for server in servers)
        with pytest.raises(OSError):
            Client(f"tcp://{servers[0]}", timeout=1, set_as_default=False)
        for server in servers:
            assert is_reachable(f"tls://{server}", client.connection_args["ssl_context"])
            assert not is_reachable(f"tcp://{server}")
            assert not is_reachable(f"tls://{server}", anonymous)
            assert not is_reachable(f"tls://{server}", untrusted)
        [pids] = client.run(lambda: (os.getpid(), os.getppid())).values()
        assert list_listening_addresses(os.getpid(), *pids) - ports_before == set(
            servers
        )  # no HTTP server

    inspect_cluster(check, *(slurm if cluster_type == "queue" else ["engine=dask", "jobs=1"]))


def test_worker_key_is_private_and_removed_after_run(inspect_cluster, slurm, tmp_path):
    exp = tmp_path / "my (shared) exp"

    def check(client):
        [key] = client.run(lambda dask_worker: dask_worker.security.tls_worker_key).values()
        assert list(exp.glob("store/credentials/*")) == [Path(key)]
        assert Path(key).stat().st_mode & 0o777 == 0o600

    inspect_cluster(check, *slurm, f"exp={exp}")
    assert not list(exp.glob("store/credentials/*"))


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_worker_key_is_removed_after_signal(runner, slurm, signal_number):
    with runner.start_process(*slurm) as process:
        assert any("asked slurm" in line for line in process.stderr)
        [key] = runner.exp.glob("store/credentials/*")
        os.killpg(process.pid, signal_number)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == (130 if signal_number == signal.SIGINT else -signal_number)
    assert not key.exists()


@pytest.mark.parametrize(
    ("setting", "scheme"),
    [
        ("security=true", "tls"),
        ("protocol=tls", "tls"),
        ("security=false", "tcp"),
        ("protocol=tcp", "tcp"),
    ],
)
def test_engine_options_select_protocol(inspect_cluster, slurm, setting, scheme):
    def check(client):
        assert {address.split(":")[0] for address in get_server_addresses(client)} == {scheme}

    inspect_cluster(check, *slurm, f"engine.options.{setting}")


@pytest.mark.parametrize("source", ["options", "Dask's configuration"])
def test_queue_uses_site_certificates(inspect_cluster, slurm, tmp_path, monkeypatch, source):
    site = Security.temporary()
    path = tmp_path / "site.pem"
    path.write_text(site.tls_worker_key + site.tls_worker_cert)
    keys = ["ca_file", *map(".".join, product(["client", "scheduler", "worker"], ["key", "cert"]))]
    if source == "options":
        settings = [f"engine.options.security.tls_{key.replace('.', '_')}={path}" for key in keys]
        configured = {}
    else:
        settings = ["engine.options.protocol=tls"]
        configured = {f"distributed.comm.tls.{key}": str(path) for key in keys}
    for key, value in configured.items():
        monkeypatch.setenv(f"DASK_{key.upper().replace('.', '__')}", value)

    def check(client):
        context = site.get_connection_args("client")["ssl_context"]
        assert all(is_reachable(address, context) for address in get_server_addresses(client))

    with dask.config.set(configured):
        inspect_cluster(check, *slurm, *settings)


def test_dashboard_is_served_on_request(inspect_cluster):
    def check(client):
        assert f"127.0.0.1:{client.cluster.scheduler.http_server.port}" in list_listening_addresses(
            os.getpid()
        )

    inspect_cluster(check, "engine=dask", "jobs=1", "engine.options.dashboard_address=127.0.0.1:0")


def test_sweep_separates_tables_for_different_trials(runner):
    sizes = "corpus.background_speakers=6", "corpus.evaluation_speakers=4,6", "corpus.seconds=2"
    summary = (runner.run("-m", "corpus=synthetic", *sizes) / "summary.md").read_text()
    assert "32 target" in summary
    assert "48 target" in summary
    assert "The runs have different trials" in summary
    assert not list(runner.exp.glob("study/x/comparisons.csv"))
