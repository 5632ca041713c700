"""Helpers that run a build in the background, and watch its processes."""

import contextlib
import functools
import signal
import subprocess
import time

import psutil

from tests.support.commands import COMMAND
from tests.support.media.recordings import backdate_file, write_recording

# Arguments: the input directory, the dataset, and Beam flags. It prints its counters.
USER_PIPELINE = """
import json, sys
import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from rensou.pipelines import ExtractFeatures, MatchRecordings, ReadTurns, WriteDataset

with beam.Pipeline(options=PipelineOptions(sys.argv[3:])) as pipeline:
    (pipeline
     | MatchRecordings(sys.argv[1])
     | ReadTurns()
     | beam.Filter(lambda recording: len(recording.turns) >= 4)
     | ExtractFeatures(device="auto")
     | WriteDataset(sys.argv[2]))
counters = pipeline.result.metrics().query(beam.metrics.MetricsFilter().with_namespace("rensou"))["counters"]
print(json.dumps([(counter.key.metric.name, counter.result) for counter in counters]))
"""

# Background shell jobs ignore SIGINT, and subprocesses would inherit that if pytest ran as one.
restore_default_sigint = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)


def write_distinct_recordings(directory, count):
    """Write `count` copies of one recording, each with a different number of trailing null packets."""
    data = write_recording(directory / "0.ts").read_bytes()
    for index in range(1, count):
        (path := directory / f"{index}.ts").write_bytes(data + b"\x47\x1f\xff\x10".ljust(188, b"\xff") * index)
        backdate_file(path)


def start_build(input_directory, output_directory, *flags):
    command = [*COMMAND, "build", input_directory, "-o", output_directory, *flags]
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    return psutil.Popen(command, **streams, start_new_session=True, preexec_fn=restore_default_sigint)


def wait_until(process, condition):
    while not (result := condition()):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    return result


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def assert_all_exit(processes):
    while any(map(is_running, processes)):  # bounded by the pytest timeout
        time.sleep(0.05)
