"""The Dask engine: a local cluster, an existing scheduler, or a batch queue."""

import asyncio
import logging
import os
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import wait
from contextlib import ExitStack
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from sre.engine.plugins import deserialise_task, serialise_task
from sre.engine.threads import count_available_cores, iter_ordered_results
from sre.engine.tls import isolate_tls_errors
from sre.errors import InputError
from sre.utils import signals

try:
    import cryptography  # noqa: F401 - Dask imports it late, and its error names no remedy
    import dask
    import distributed

    with signals.preserve_handler():  # this import makes Ctrl-C exit with status 0
        import dask_jobqueue

    from sre.engine.job_queue import JOB_CLASSES, QueueJobs
except ImportError as error:
    raise InputError(
        f"engine=dask needs the cluster extra ({error}). Run tools/install.sh cluster, or "
        "add [cluster] to the pip command that installed sre."
    ) from error

QUEUE_CLUSTER_CLASSES = {"slurm": dask_jobqueue.SLURMCluster, "sge": dask_jobqueue.SGECluster}
ANY_LOOPBACK_PORT = "127.0.0.1:0"
TLS_CA_CONFIG_KEY = "distributed.comm.tls.ca-file"


class JobSecurity(distributed.Security):
    """Quotes the workers' TLS paths, which dask-jobqueue inserts unquoted into a shell script."""

    def get_tls_config_for_role(self, role: str) -> dict[str, Any]:
        config = super().get_tls_config_for_role(role)
        if role != "worker":
            return config
        return {key: value and shlex.quote(value) for key, value in config.items()}


class DisableHttpPlugin(distributed.WorkerPlugin):
    async def setup(self, worker: Any) -> None:
        isolate_tls_errors()
        await _stop_http(worker)


class _PollingFuture(NamedTuple):
    """A future whose `result` polls the queue's jobs while it waits."""

    future: Any
    jobs: QueueJobs | None

    def result(self) -> Any:
        # gather() may block too: if the worker has just exited, the task is run again.
        client = self.future.client
        fetch = client.gather(self.future, asynchronous=True)
        fetch_future = asyncio.run_coroutine_threadsafe(fetch, client.loop.asyncio_loop)
        while self.jobs and not fetch_future.done():
            self.jobs.poll_jobs()
            wait([fetch_future], timeout=0.5)
        try:
            return fetch_future.result()
        except distributed.KilledWorker as error:
            raise InputError(
                "Every worker that ran one task died. Increase the workers' memory or, on a queue, "
                "their walltime (engine.options). Completed steps remain cached."
            ) from error

    def cancel(self) -> None:
        self.future.cancel()


class DaskEngine(ExitStack):
    """A parallel `map` on Dask. Workers need this process's paths to the audio and the cache."""

    def __init__(
        self,
        scheduler: str | None,
        queue: str | None,
        options: dict[str, Any],
        jobs: int | None,
        cache_directory: Path,
    ) -> None:
        super().__init__()
        isolate_tls_errors()
        self.scheduler = scheduler
        self.queue = queue
        self.options = options
        self.jobs = jobs or count_available_cores()
        self.cache_directory = cache_directory
        self.queue_jobs: QueueJobs | None = None

    @cached_property
    def client(self) -> Any:
        """Started at the first task, so that a fully cached run submits no jobs."""
        try:
            if self.scheduler:
                return self._connect(self.scheduler)
            if self.queue:
                return self._start_queue(self.queue)
            return self._start_local()
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"Cannot start Dask: {error}. Check the keys of engine.") from error

    def _connect(self, target: Any) -> Any:
        return self.enter_context(distributed.Client(target, set_as_default=False))

    def _start_local(self) -> Any:
        defaults = {
            "n_workers": self.jobs,
            "threads_per_worker": 1,
            "host": "127.0.0.1",
            "dashboard_address": ANY_LOOPBACK_PORT,
            "silence_logs": logging.CRITICAL,
        }
        options = self.options
        security = _resolve_security(options, distributed.Security, distributed.Security.temporary)
        with signals.ignore_in_children():
            cluster = distributed.LocalCluster(**defaults | options | {"security": security})
        return self._attach_cluster(cluster, has_dashboard=bool(options.get("dashboard_address")))

    def _start_queue(self, queue: str) -> Any:
        options = dict(self.options)
        config_prefix = f"jobqueue.{options.get('config_name', queue)}"
        scheduler = dask.config.get(f"{config_prefix}.scheduler-options", None) or {}
        scheduler = scheduler | options.get("scheduler_options", {})
        # Jobs that start together expire together, so one task may fail on each of them.
        defaults = {"dashboard_address": ANY_LOOPBACK_PORT, "allowed_failures": 3 + 2 * self.jobs}
        options["scheduler_options"] = defaults | scheduler
        options["security"] = _resolve_security(
            options, JobSecurity, self._create_shared_credentials
        )
        site_arguments = dask.config.get(
            f"{config_prefix}.worker-extra-args", override_with=options.get("worker_extra_args")
        )
        options["worker_extra_args"] = ["--dashboard-address", ANY_LOOPBACK_PORT, *site_arguments]
        cluster = QUEUE_CLUSTER_CLASSES[queue](job_cls=JOB_CLASSES[queue], **options)
        self.enter_context(signals.register_cleanup(cluster.close))
        client = self._attach_cluster(
            cluster, has_dashboard=bool(scheduler.get("dashboard_address"))
        )
        self.queue_jobs = QueueJobs(cluster, queue, self.jobs)
        return client

    def _attach_cluster(self, cluster: Any, has_dashboard: bool) -> Any:
        """Return a client. The cluster closes with the run, and serves HTTP only on request."""
        client = self._connect(self.enter_context(cluster))
        if not has_dashboard:
            cluster.sync(_stop_http, cluster.scheduler)
        client.register_plugin(DisableHttpPlugin())
        return client

    def _create_shared_credentials(self) -> JobSecurity:
        """Create a key and certificate in a file that only this user can read."""
        (directory := self.cache_directory / "credentials").mkdir(parents=True, exist_ok=True)
        descriptor, path = tempfile.mkstemp(".pem", dir=directory)
        # The subprocess waits for EOF on stdin, so it removes the file even if the run is killed.
        cleanup_command = ["sh", "-c", 'read -r _; rm -f -- "$0"', path]
        self.enter_context(
            subprocess.Popen(cleanup_command, stdin=subprocess.PIPE, start_new_session=True)
        )
        credentials = distributed.Security.temporary()
        with os.fdopen(descriptor, "w") as file:
            file.write(credentials.tls_worker_key + credentials.tls_worker_cert)
        roles = "client", "scheduler", "worker"
        paths = {f"tls_{role}_{part}": path for role in roles for part in ("key", "cert")}
        return JobSecurity(require_encryption=True, tls_ca_file=path, **paths)

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        # `function` holds the model, so it is sent once. As a task's result, unlike scattered data,
        # it is recomputed if its worker dies. Pickling stops Dask searching arguments for futures.
        client = self.client
        function_future = client.submit(deserialise_task, serialise_task(function), pure=False)
        futures = (
            client.submit(_run_task, function_future, serialise_task(item), pure=False)
            for item in items
        )
        awaited = (_PollingFuture(future, self.queue_jobs) for future in futures)
        return iter_ordered_results(awaited, 2 * max(self.jobs, sum(client.nthreads().values())))


def _resolve_security(
    options: dict[str, Any],
    load_from_files: Callable[..., Any],
    create_temporary: Callable[[], Any],
) -> Any:
    """Return temporary credentials, unless the site configures others or disables TLS."""
    security, protocol = options.get("security"), options.get("protocol")
    if isinstance(security, dict):
        return load_from_files(**security)
    if security is None and protocol:
        security = protocol.startswith("tls") and not dask.config.get(TLS_CA_CONFIG_KEY)
    return None if security is False else create_temporary()


async def _stop_http(server: Any) -> None:
    """Dask serves logs and call stacks without authentication, and has no option to disable it."""
    server.http_server.stop()
    await server.http_server.close_all_connections()


def _run_task(function: Callable[[Any], Any], item: bytes) -> Any:
    _limit_threads()
    return function(deserialise_task(item))


@cache
def _limit_threads() -> None:
    threadpool_limits(1)
