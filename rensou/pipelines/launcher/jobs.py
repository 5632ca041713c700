"""Runs a Beam graph over a set of tasks, with live progress, and resubmits the tasks that a failed job left."""

import contextlib
import logging
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import msgspec

from rensou.pipelines.launcher import private_network
from rensou.pipelines.launcher.job_log import JobLog
from rensou.pipelines.launcher.profiles import RunnerProfile, is_direct_runner
from rensou.pipelines.launcher.progress import JobProgress, ProgressTracker
from rensou.pipelines.logs import append_to_job_log
from rensou.pipelines.status import LogMessage, ProgressMessage, ResultMessage, StatusMessage, StatusQueue
from rensou.pipelines.workers.process import (
    EmitCallback,
    ProcessExitError,
    ProcessTaskError,
    ProcessTimeoutError,
    WorkerProcess,
)
from rensou.schemas.errors import RensouError, UsageError
from rensou.storage.io import files

MAX_FAILED_ATTEMPTS = 3  # consecutive attempts without progress
STARTUP_TIMEOUT_SECONDS = 600.0  # added to the first heartbeat timeout: a cluster may queue the job or fetch its jar
_CANCEL_TIMEOUT_SECONDS = 60.0  # for the driver to finish a submission in progress, and cancel the job

_LOGGER = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job[Result]:
    """A graph and its tasks. `config` and the tasks are pickled to the driver process.

    `graph` is "module:function", so that only the driver imports Beam. The function takes a PCollection of tasks and
    `config`, and returns a PCollection with one (task ID, result) pair for each task, or a list of such PCollections
    (on the local runner, a Flatten is a barrier). Its steps must be idempotent.
    """

    name: str
    graph: str
    config: object
    tasks: Mapping[str, object]  # by task ID
    result_type: type[Result]
    work_directory: str  # shared by all workers, and locked by the caller; the default of --temp_location
    task_sizes: Mapping[str, int] = field(default_factory=dict)  # relative weights for progress; 1 by default
    prefetch: Callable[[], object] | None = None  # downloads models, if the workers are on this machine
    timeout: float = 300.0  # a job without a worker heartbeat for twice this many seconds is resubmitted


class JobObserver(Protocol):
    def on_progress(self, progress: JobProgress) -> None: ...
    def on_message(self, message: str) -> None: ...


def run_job[Result](
    job: Job[Result],
    profile: RunnerProfile,
    observer: JobObserver,
    log: JobLog,
    on_result: Callable[[str, Result], None] | None = None,
) -> dict[str, Result]:
    """Submit Beam jobs until every task has a result, and return the results by task ID."""
    monitor = _JobMonitor(job, profile, observer, log, on_result)
    if job.tasks:
        _prepare_local_job(job, profile)
        files.delete_directory(f"{job.work_directory}/status")  # stops any workers that a killed launcher left running
    attempt_index = failure_count = 0
    while monitor.has_pending_tasks():
        initial_work_count = monitor.count_completed_work()
        cause = monitor.run_attempt(attempt_index)
        if monitor.has_pending_tasks():
            attempt_index += 1
            failure_count = failure_count + 1 if monitor.count_completed_work() == initial_work_count else 0
            if failure_count == MAX_FAILED_ATTEMPTS:
                raise RensouError(f"The Beam job failed {MAX_FAILED_ATTEMPTS} times without progress ({cause}).")
            monitor.report_message(f"The Beam job failed ({cause}): starting it again. Log: {log.path}")
    return monitor.results


def _prepare_local_job(job: Job[Any], profile: RunnerProfile) -> None:
    """Download the files that the job needs, if it runs on this machine."""
    if profile.private_network:
        check_network_access(profile, job.work_directory)
        private_network.check_available()
        from rensou.pipelines.launcher.downloads import fetch_job_server

        fetch_job_server(profile.flags)
    if job.prefetch and (profile.private_network or is_direct_runner(profile.flags)):
        job.prefetch()  # in the launcher process, so that download progress bars are visible


def check_network_access(profile: RunnerProfile, *paths: str) -> None:
    if profile.private_network and any(map(files.is_remote, paths)):
        raise UsageError("This profile has no network access to S3 or GCS: set `profile` to direct or flink.")


def _run_driver(emit: EmitCallback, log_path: str, *arguments: Any) -> None:
    with append_to_job_log(log_path, ""):  # Beam relays the log of its Java job server at INFO level
        from rensou.pipelines.launcher.driver import run_pipeline  # keeps the slow Beam import out of the launcher

        run_pipeline(emit, *arguments)


class _JobMonitor[Result]:
    def __init__(
        self,
        job: Job[Result],
        profile: RunnerProfile,
        observer: JobObserver,
        log: JobLog,
        on_result: Callable[[str, Result], None] | None,
    ) -> None:
        self.results: dict[str, Result] = {}
        self._job, self._profile, self._observer, self._log, self._on_result = job, profile, observer, log, on_result
        self._tracker = ProgressTracker({task_id: job.task_sizes.get(task_id, 1) for task_id in job.tasks})

    def has_pending_tasks(self) -> bool:
        return len(self.results) < len(self._job.tasks)

    def count_completed_work(self) -> int:
        return len(self.results) + self._tracker.progress.completed["frames"]

    def report_message(self, message: str) -> None:
        _LOGGER.info("%s", message)
        self._observer.on_message(message)

    def run_attempt(self, attempt_index: int) -> str:
        """Run the pending tasks as one Beam job. Return the reason why any of them may still be pending."""
        job = self._job
        pending_tasks = [task for task_id, task in job.tasks.items() if task_id not in self.results]
        status_queue = StatusQueue(f"{job.work_directory}/status/{os.urandom(8).hex()}")
        flags = [
            f"--temp_location={job.work_directory}",
            f"--rensou_timeout={job.timeout}",
            f"--rensou_status_directory={status_queue.directory}",
            "--experiments=disable_logging_submission_environment",  # skips a `pip freeze`
            *self._profile.flags,
        ]
        _LOGGER.info("Submitting %d tasks, attempt %d.", len(pending_tasks), attempt_index + 1)
        self._observer.on_progress(self._tracker.progress)
        with contextlib.ExitStack() as cleanup:
            status_queue.open()
            cleanup.callback(status_queue.close)
            cleanup.callback(lambda: self._process_messages(status_queue.drain_messages()))
            driver = cleanup.enter_context(contextlib.closing(self._start_driver()))
            try:
                arguments = job.name, job.graph, job.config, pending_tasks, flags, attempt_index > 0
                driver.submit(_run_driver, self._log.local_path, *arguments)
                self._wait_for_driver(driver, status_queue)
            except ProcessExitError as error:
                return f"the driver process terminated with {error}"
            except ProcessTimeoutError:
                return f"no worker heartbeat for {2 * job.timeout:g} s"
            except ProcessTaskError as error:
                return str(error).strip().splitlines()[-1]
        return "it exited with unfinished tasks"

    def _start_driver(self) -> WorkerProcess:
        with Path(self._log.local_path).open("ab") as log_file:
            return WorkerProcess(
                command_prefix=private_network.COMMAND_PREFIX if self._profile.private_network else (),
                log_file=log_file,
                grace_period=_CANCEL_TIMEOUT_SECONDS,
                # Closing the driver then also kills a job server that it left behind.
                new_process_group=not is_direct_runner(self._profile.flags),
            )

    def _wait_for_driver(self, driver: WorkerProcess, status_queue: StatusQueue) -> None:
        """Process messages until `driver` returns. Runners do not detect every dead worker, hence the deadline."""
        deadline = time.monotonic() + 2 * self._job.timeout + STARTUP_TIMEOUT_SECONDS
        driver_messages = driver.iterate_results(0)
        while time.monotonic() < deadline:
            if driver.poll(1.0 if files.is_remote(status_queue.directory) else 0.2):
                if (text := next(driver_messages, None)) is None:
                    return
                self.report_message(text)
            if messages := status_queue.drain_messages():
                self._process_messages(messages)
                deadline = time.monotonic() + 2 * self._job.timeout
        raise ProcessTimeoutError

    def _process_messages(self, messages: list[StatusMessage]) -> None:
        for message in messages:
            match message:
                case ProgressMessage():
                    self._tracker.update_counts(message)
                case LogMessage(text):
                    self._log.append_text(text)
                case ResultMessage(task_id, encoded_result) if task_id not in self.results:
                    self.results[task_id] = msgspec.json.decode(encoded_result, type=self._job.result_type)
                    self._tracker.finish_task(task_id)
                    if self._on_result:
                        self._on_result(task_id, self.results[task_id])
        self._observer.on_progress(self._tracker.progress)
