"""A Beam runner that submits a pipeline to a Flink cluster through its REST API, without Java on the client."""

import logging
import math
import re
import tempfile
import time
from collections.abc import Callable
from typing import Any

import apache_beam as beam
from apache_beam.metrics.metric import MetricResults
from apache_beam.options.pipeline_options import FlinkRunnerOptions, JobServerOptions, PipelineOptions, PortableOptions
from apache_beam.runners.runner import PipelineResult, PipelineRunner, PipelineState

from rensou.pipelines import beam_internals
from rensou.pipelines.launcher.flink_client import TERMINAL_STATES, ClusterOverview, FlinkClient, FlinkRequestError
from rensou.schemas.errors import RensouError

POLL_INTERVAL_SECONDS = 0.5

_CANCEL_TIMEOUT_SECONDS = 20.0
_ENTRY_CLASS = "org.apache.beam.runners.flink.FlinkPipelineRunner"
_BEAM_STATES = {"FINISHED": PipelineState.DONE, "FAILED": PipelineState.FAILED, "CANCELED": PipelineState.CANCELLED}
# The line of a Python traceback or a Java stack trace that names an exception.
_EXCEPTION_PATTERN = re.compile(r"^(?:Caused by: )?(?:\w+\.)*(\w*(?:Error|Exception)\b.*)$", re.MULTILINE)
_LOGGER = logging.getLogger(__name__)


class FlinkJobError(RuntimeError):
    """A job did not finish. The message has any stack trace, and its last line is the root cause."""


class FlinkRestRunner(PipelineRunner):  # type: ignore[misc]
    """Submits to `--flink_master`. Without `--parallelism`, the job takes every free slot.

    Args:
        on_message: receives the job's ID and URL.
        limit_parallelism: also reduce an explicit `--parallelism` to the number of slots.
        cancel_previous_job: first cancel any active job that has the same `--job_name`.
    """

    def __init__(
        self,
        on_message: Callable[[str], None] = _LOGGER.info,
        *,
        limit_parallelism: bool = False,
        cancel_previous_job: bool = False,
    ) -> None:
        self._on_message = on_message
        self._limit_parallelism, self._cancel_previous_job = limit_parallelism, cancel_previous_job

    def run_portable_pipeline(self, pipeline: Any, options: PipelineOptions) -> "FlinkJobResult":
        flink_options = options.view_as(FlinkRunnerOptions)
        client = FlinkClient.from_master(flink_options.flink_master)
        job_options = options.get_all_options(retain_unknown_options=True)
        overview = client.get_overview()
        if self._cancel_previous_job:
            for job_id in client.find_active_jobs(job_options["job_name"]):
                self._on_message(f"Cancelling Flink job {job_id}, which an earlier run left running.")
                cancel_job(client, job_id)
                overview = client.get_overview()
        parallelism = self._choose_parallelism(client, overview, flink_options.parallelism)
        job_server_path = locate_job_server(options, ".".join(overview.flink_version.split(".")[:2]))
        # Inside the JobManager, "[auto]" selects the enclosing cluster, and the entry class selects the runner.
        job_options |= {"flink_master": "[auto]", "runner": None, "parallelism": parallelism}
        with tempfile.TemporaryFile() as jar:
            beam_internals.write_job_jar(jar, job_server_path, pipeline, job_options)
            jar.seek(0)
            try:
                job_id = client.submit_jar(jar, _ENTRY_CLASS, parallelism)
            except FlinkRequestError as error:
                raise RensouError(f"Flink rejected the job ({find_root_cause(str(error))}).") from error
        self._on_message(f"Flink job {job_id}, parallelism {parallelism}: {client.get_job_url(job_id)}")
        required_slot_count = min(parallelism, overview.slots_total)
        return FlinkJobResult(client, job_id, required_slot_count, options.view_as(PortableOptions).environment_config)

    def _choose_parallelism(self, client: FlinkClient, overview: ClusterOverview, requested: int) -> int:
        # On an idle cluster, slots that the previous job has not yet released are free too.
        slot_count = (overview.slots_available if overview.jobs_running else 0) or overview.slots_total
        if requested > 0:  # a cluster on Kubernetes or YARN starts TaskManagers on demand
            return min(requested, slot_count) if self._limit_parallelism and slot_count else requested
        if not slot_count:
            raise RensouError(
                f"The Flink cluster at {client.url} has no TaskManager: start one, "
                "or set --parallelism if it starts them on demand."
            )
        return slot_count


class FlinkJobResult(PipelineResult):  # type: ignore[misc]
    def __init__(self, client: FlinkClient, job_id: str, required_slot_count: int, worker_pool: str | None) -> None:
        super().__init__(PipelineState.RUNNING)
        self.job_id = job_id
        self._client, self._required_slot_count, self._worker_pool = client, required_slot_count, worker_pool

    @property
    def state(self) -> str:
        return str(_BEAM_STATES.get(self._client.get_job_state(self.job_id), PipelineState.RUNNING))

    def cancel(self) -> None:
        cancel_job(self._client, self.job_id)

    def metrics(self) -> MetricResults:
        return beam_internals.parse_job_metrics(self._client.get_accumulators(self.job_id)["__metricscontainers"])

    def wait_until_finish(self, duration: float | None = None) -> str:
        """Return the state when the job has finished, or after `duration` milliseconds. Raise if it fails."""
        deadline = time.monotonic() + (duration / 1000 if duration else math.inf)
        while (state := self.state) == PipelineState.RUNNING and time.monotonic() < deadline:
            # A job needs all its slots at once, so Flink would wait for them until its slot request timeout.
            if (slot_count := self._client.get_overview().slots_total) < self._required_slot_count:
                self.cancel()
                raise FlinkJobError(f"a TaskManager was lost: {slot_count} of {self._required_slot_count} slots remain")
            time.sleep(POLL_INTERVAL_SECONDS)
        if state == PipelineState.CANCELLED:
            raise RensouError(f"Flink job {self.job_id} was cancelled on the cluster.")
        if state == PipelineState.FAILED:
            raise self._build_failure_error()
        return state

    def _build_failure_error(self) -> Exception:
        stack_trace = self._client.get_stack_trace(self.job_id)
        if "ExternalEnvironmentFactory.createEnvironment" in stack_trace and "UNAVAILABLE" in stack_trace:
            _LOGGER.error("%s", stack_trace)
            return RensouError(
                f"A TaskManager cannot reach a worker pool at {self._worker_pool}: "
                "run `python -m rensou.pipelines.worker_pool` on its machine."
            )
        return FlinkJobError(f"Flink job {self.job_id} failed:\n{stack_trace}\n{find_root_cause(stack_trace)}")


def cancel_job(client: FlinkClient, job_id: str) -> None:
    """Cancel the job unless it has ended, and wait until its tasks have stopped."""
    if client.get_job_state(job_id) not in TERMINAL_STATES:
        client.cancel_job(job_id)
        deadline = time.monotonic() + _CANCEL_TIMEOUT_SECONDS
        while client.get_job_state(job_id) not in TERMINAL_STATES and time.monotonic() < deadline:
            time.sleep(POLL_INTERVAL_SECONDS)


def find_root_cause(stack_trace: str) -> str:
    """Return the innermost exception of a Java stack trace, or of the Python traceback that it contains."""
    exceptions = _EXCEPTION_PATTERN.findall(stack_trace)
    return str(exceptions[-1] if exceptions else stack_trace.partition("\n")[0] or "Flink recorded no exception")


def locate_job_server(options: PipelineOptions, flink_version: str) -> str:
    """Return the local path of the job server jar, and download it if necessary."""
    jar = options.view_as(FlinkRunnerOptions).flink_job_server_jar
    try:
        return beam_internals.download_job_server(jar, flink_version, options.view_as(JobServerOptions).jar_cache_dir)
    except (RuntimeError, ValueError, OSError) as error:
        raise RensouError(
            f"{jar or f'The job server of Beam {beam.__version__} for Flink {flink_version}'} could not be read: "
            "pass a local jar with the Beam option --flink_job_server_jar=FILE, or use `profile=direct`."
        ) from error
