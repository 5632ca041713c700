"""Prefetches the job server and model weights for jobs that run without network access."""

import shutil
from collections.abc import Sequence

from apache_beam.options.pipeline_options import FlinkRunnerOptions, JobServerOptions

from rensou.pipelines.launcher.driver import is_flink_runner, parse_options
from rensou.pipelines.launcher.flink_runner import locate_job_server
from rensou.schemas.errors import UsageError


def fetch_job_server(flags: Sequence[str]) -> None:
    """Download the Flink job server into Beam's cache, and check that Java is installed."""
    options = parse_options(flags)
    if is_flink_runner(options):
        if not shutil.which(options.view_as(JobServerOptions).job_server_java_launcher):
            raise UsageError("Flink requires Java, but `java` is not on the PATH: install it, or use `profile=direct`.")
        locate_job_server(options, options.view_as(FlinkRunnerOptions).flink_version)


def fetch_for_offline_use(flags: Sequence[str]) -> None:
    """Download the job server that `flags` select, VGG16's weights and the default speech model."""
    from rensou.transforms.features.weights import locate_weights
    from rensou.transforms.speech.whisper import DEFAULT_MODEL, locate_model

    fetch_job_server(flags)
    locate_weights(None)
    locate_model(DEFAULT_MODEL)
