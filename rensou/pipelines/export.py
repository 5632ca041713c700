"""The export pipeline. Each recording is written by a decoder subprocess, so FFmpeg cannot crash a Beam worker."""

import apache_beam as beam

from rensou.pipelines.exporting.worker import ExportConfig, ExportOutcome, emit_export
from rensou.pipelines.ptransforms.options import get_status_reporter
from rensou.pipelines.status import StatusReporter
from rensou.pipelines.workers.pools import get_decoder_pool
from rensou.schemas.errors import InputError
from rensou.transforms.export.recording import ExportTask


def add_export_steps(tasks: beam.PCollection, config: ExportConfig) -> beam.PCollection:
    return tasks | "ExportRecordings" >> beam.Map(_export_recording, config, get_status_reporter(tasks.pipeline))


def _export_recording(task: ExportTask, config: ExportConfig, reporter: StatusReporter) -> tuple[str, ExportOutcome]:
    with reporter.track_task(task.recording_id, f"Exporting {task.recording_id}") as progress:
        try:
            for message in get_decoder_pool().run_function(config.timeout, emit_export, task, config):
                if isinstance(message, int):
                    progress.report("pairs", min(message, len(task.pair_turns)), len(task.pair_turns))
        except InputError as error:
            message = ExportOutcome(error=str(error))
    return task.recording_id, message
