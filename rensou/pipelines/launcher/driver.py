"""Builds a job's pipeline, and runs it on the runner that the Beam flags select. Executed in the driver subprocess."""

import argparse
import atexit
import difflib
import logging
import os
import pkgutil
import re
import signal
import threading
import traceback
from collections.abc import Callable, Sequence

import apache_beam as beam
from apache_beam.options.pipeline_options import (
    DirectOptions,
    FlinkRunnerOptions,
    GoogleCloudOptions,
    PipelineOptions,
    StandardOptions,
)
from apache_beam.runners.runner import PipelineResult, PipelineRunner

from rensou.pipelines import beam_internals
from rensou.pipelines.launcher.flink_runner import FlinkRestRunner
from rensou.pipelines.launcher.profiles import is_direct_runner
from rensou.pipelines.ptransforms.options import get_status_reporter
from rensou.schemas.errors import RensouError, UsageError

# Runners propagate worker exceptions only as text.
_RENSOU_ERROR_PATTERN = re.compile(r"\brensou\.schemas\.errors\.(\w+): (.*?)(?: \[while running .*)?$", re.MULTILINE)
_LOGGER = logging.getLogger(__name__)


def run_pipeline(
    on_message: Callable[[str], None],
    job_name: str,
    graph: str,
    config: object,
    tasks: list[object],
    flags: Sequence[str],
    is_retry: bool,
) -> None:
    """Run one attempt of a `jobs.Job`, which documents the arguments."""
    options = parse_options(flags)

    def build_pipeline(runner: PipelineRunner | None) -> beam.Pipeline:
        pipeline = beam.Pipeline(runner, options)
        results = pkgutil.resolve_name(graph)(pipeline | "CreateTasks" >> beam.Create(tasks), config)
        for index, branch in enumerate(results if isinstance(results, list) else [results]):
            _ = branch | f"ReportResults{index}" >> beam.MapTuple(get_status_reporter(pipeline).report_result)
        return pipeline

    try:
        if is_direct_runner(flags):
            build_pipeline(beam_internals.create_local_runner()).run().wait_until_finish()
        else:
            runner, naming_options = None, options.view_as(GoogleCloudOptions)
            if has_default_name := is_flink_runner(options) and not naming_options.job_name:
                naming_options.job_name = job_name
            if _uses_flink_rest_api(options):
                runner = FlinkRestRunner(on_message, limit_parallelism=is_retry, cancel_previous_job=has_default_name)
            _run_until_terminated(build_pipeline(runner))
    except RensouError as error:
        raise type(error)(str(error).partition(" [while running ")[0]) from error
    except Exception as error:
        if match := _RENSOU_ERROR_PATTERN.search("".join(traceback.format_exception(error, chain=False))):
            _LOGGER.exception("A worker failed.")
            raise (UsageError if match[1] == "UsageError" else RensouError)(match[2]) from error
        raise


def parse_options(flags: Sequence[str]) -> PipelineOptions:
    """Parse `flags`, and raise UsageError for misspelt options, which Beam would discard with only a warning."""
    try:
        known_options, unknown_flags = beam_internals.create_option_parser().parse_known_args(flags)
    except argparse.ArgumentError as error:
        raise UsageError(f"Invalid Beam option: {error}.") from None
    for flag in (flag.partition("=")[0] for flag in unknown_flags):
        suggestions = difflib.get_close_matches(flag, [f"--{name}" for name in vars(known_options)], n=1, cutoff=0.85)
        if suggestions or is_direct_runner(flags):  # other runners accept options that the Python SDK does not define
            hint = f"did you mean {suggestions[0]}?" if suggestions else "see --help."
            raise UsageError(f"{flag} is not a Rensou or Beam option: {hint}")
    options = PipelineOptions(list(flags))
    if is_direct_runner(flags) and options.view_as(DirectOptions).direct_running_mode != "in_memory":
        raise UsageError("--direct_running_mode must be in_memory, which already uses every core and opens no port.")
    return options


def is_flink_runner(options: PipelineOptions) -> bool:
    return "flink" in (options.view_as(StandardOptions).runner or "").lower()


def _uses_flink_rest_api(options: PipelineOptions) -> bool:
    flink_options = options.view_as(FlinkRunnerOptions)
    has_cluster = flink_options.flink_master not in ("[local]", "[auto]")
    return is_flink_runner(options) and has_cluster and bool(flink_options.flink_submit_uber_jar)


def _run_until_terminated(pipeline: beam.Pipeline) -> None:
    """Run `pipeline`, and cancel it on SIGTERM. The signal is deferred during submission, when there is no job ID."""
    terminated = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: terminated.set())
    result = None
    try:
        result = pipeline.run()
    finally:
        signal.signal(signal.SIGTERM, lambda *_: _cancel_and_exit(result))
        if terminated.is_set():
            _cancel_and_exit(result)
    result.wait_until_finish()
    result = None  # the SIGTERM that closes the driver has nothing to cancel


def _cancel_and_exit(result: PipelineResult | None) -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        if result:
            result.cancel()
    except Exception:
        _LOGGER.exception("The job could not be cancelled.")
    atexit._run_exitfuncs()  # stops a job server that Beam started
    os._exit(1)  # sys.exit would block on gRPC threads
