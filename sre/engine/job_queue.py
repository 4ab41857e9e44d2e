"""Submission and replacement of the batch queue jobs that run Dask workers."""

import getpass
import math
import subprocess
import time
from typing import Any

import dask
from dask_jobqueue.sge import SGEJob
from dask_jobqueue.slurm import SLURMJob
from distributed import SchedulerPlugin, Status

from sre.errors import InputError
from sre.utils.logging import log

LIST_JOBS_COMMANDS = {"slurm": "squeue --all --noheader --format=%i -u", "sge": "qstat -u"}
POLL_INTERVAL_SECONDS = 30
LOG_INTERVAL_RANGE_SECONDS = (5, 600)  # minimum and maximum between 'waiting' messages
MAX_FAILED_STARTS_PER_JOB = 3


class _ClosedStatusMixin:
    """Closing a cluster asserts that its jobs have a closed status, which Job.close omits."""

    async def close(self: Any) -> None:
        await super().close()  # type: ignore[misc]
        self.status = Status.closed


class _SlurmJob(_ClosedStatusMixin, SLURMJob):
    pass


class _SgeJob(_ClosedStatusMixin, SGEJob):
    pass


JOB_CLASSES: dict[str, Any] = {"slurm": _SlurmJob, "sge": _SgeJob}


class QueueJobs(SchedulerPlugin):
    """Replaces jobs that end, as at their wall time. dask-jobqueue submits each job only once."""

    def __init__(self, cluster: Any, queue: str, worker_count: int) -> None:
        self.cluster = cluster
        self.queue = queue
        # This job is never submitted. It resolves the options against Dask's configuration.
        template = cluster.job_cls(cluster.scheduler_address, **cluster.new_spec["options"])
        self.job_count = math.ceil(worker_count / template.worker_processes)
        self.log_directory = template.log_directory or "the working directory"
        timeout = dask.config.get("distributed.deploy.lost-worker-timeout")
        self.restart_seconds = dask.utils.parse_timedelta(timeout)  # a job may restart its worker
        self.last_seen: dict[str, float] = {}  # by job, once one of its workers has connected
        self.failed_start_count = 0  # since a worker last connected
        self.can_list = False  # until the queue has listed one of the jobs
        self.listed_at = self.last_active_at = self.last_logged_at = time.monotonic()
        cluster.scheduler.add_plugin(self)
        self._submit_jobs(self.job_count, [])
        log.info(f"  asked {queue} for {worker_count} workers")

    def add_worker(self, scheduler: Any, worker: str) -> None:
        self.last_seen[self._get_job_name(scheduler.workers[worker].name)] = time.monotonic()
        self.failed_start_count = 0

    def poll_jobs(self) -> None:
        """Replace ended jobs and log any wait. Call this periodically while results are pending."""
        now = time.monotonic()
        jobs = list(self.cluster.worker_spec)
        workers = list(self.cluster.scheduler.workers.values())
        running = {self._get_job_name(worker.name) for worker in workers}
        self.last_seen.update(dict.fromkeys(running, now))
        ended = [job for job in jobs if now - self.last_seen.get(job, now) > self.restart_seconds]
        if now - self.listed_at > POLL_INTERVAL_SECONDS:
            ended += self._find_failed_jobs([job for job in jobs if job not in self.last_seen])
        if ended:
            log.info(f"  {len(ended)} {self.queue} jobs have ended; submitting others")
            self._submit_jobs(len(ended), ended)
        min_interval, max_interval = LOG_INTERVAL_RANGE_SECONDS
        backoff = max(min_interval, 2 * (self.last_logged_at - self.last_active_at))
        if running:
            self.last_active_at = self.last_logged_at = now
        elif now - self.last_logged_at > min(backoff, max_interval):
            self.last_logged_at = now
            idle_seconds = now - self.last_active_at
            log.info(f"  waiting for {self.queue} to start workers ({idle_seconds:.0f} s)")

    def _get_job_name(self, worker: str) -> str:
        """The workers of a multi-process job are named JOB-0, JOB-1 and so on."""
        return worker if worker in self.cluster.worker_spec else worker.rpartition("-")[0]

    def _submit_jobs(self, count: int, ended_jobs: list[str]) -> None:
        async def replace_jobs() -> None:
            specs = self.cluster.worker_spec
            for _ in range(count):  # before the deletions, so that no job name is reused
                specs.update(self.cluster.new_worker_spec())
            for job in ended_jobs:
                del specs[job]
            await self.cluster

        try:
            self.cluster.sync(replace_jobs)
        except RuntimeError as error:
            if not self.last_seen:
                raise InputError(
                    f"{self.queue} rejected a job. Check engine.options.\n{error}"
                ) from None
            log.warning(f"  {self.queue} rejected a job, which will be resubmitted.\n{error}")
        if not self.can_list:
            self._list_job_ids()

    def _find_failed_jobs(self, pending_jobs: list[str]) -> list[str]:
        """Return the `pending_jobs` that left the queue before any of their workers connected."""
        listed_ids = self._list_job_ids() if pending_jobs else None
        failed_jobs = []
        for job in pending_jobs:
            job_id = getattr(self.cluster.workers.get(job), "job_id", None)
            if not job_id or (listed_ids is not None and job_id not in listed_ids):
                failed_jobs.append(job)
        self.failed_start_count += len(failed_jobs)
        max_count = MAX_FAILED_STARTS_PER_JOB * self.job_count
        if self.failed_start_count >= max_count and not self.cluster.scheduler.workers:
            raise InputError(
                f"{self.failed_start_count} {self.queue} jobs ended before their workers "
                f"connected. See their logs in {self.log_directory}, and check engine.options. "
                "Completed steps remain cached."
            )
        return failed_jobs

    def _list_job_ids(self) -> set[str] | None:
        """Return the user's job ids, or None if the queue cannot be listed."""
        self.listed_at = time.monotonic()
        command = [*LIST_JOBS_COMMANDS[self.queue].split(), getpass.getuser()]
        try:
            output = subprocess.check_output(
                command, stderr=subprocess.DEVNULL, text=True, timeout=60
            )
        except (OSError, subprocess.SubprocessError):
            return None
        job_ids = set(output.split())
        self.can_list |= any(job.job_id in job_ids for job in list(self.cluster.workers.values()))
        return job_ids if self.can_list else None
