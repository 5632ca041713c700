"""The embed pipeline. Elements are recording ids; pixels never leave the worker that decodes them."""

from collections.abc import Iterator

import apache_beam as beam
from apache_beam.utils.shared import Shared

from rensou.pipelines.embedding.records import EmbedConfig, EmbedOutcome
from rensou.pipelines.embedding.worker import EmbedWorker
from rensou.pipelines.ptransforms.options import get_status_reporter
from rensou.pipelines.status import StatusReporter


def add_embed_steps(recording_ids: beam.PCollection, config: EmbedConfig) -> beam.PCollection:
    reporter = get_status_reporter(recording_ids.pipeline)
    return recording_ids | "EmbedRecordings" >> beam.ParDo(_EmbedRecordingFn(config, reporter))


class _EmbedRecordingFn(beam.DoFn):  # type: ignore[misc]
    def __init__(self, config: EmbedConfig, reporter: StatusReporter) -> None:
        self._config, self._reporter, self._shared = config, reporter, Shared()

    def setup(self) -> None:
        self._worker: EmbedWorker = self._shared.acquire(lambda: EmbedWorker(self._config))

    def process(self, recording_id: str) -> Iterator[tuple[str, EmbedOutcome]]:
        with self._reporter.track_task(recording_id, f"Embedding {recording_id}") as progress:
            outcome = self._worker.embed_recording(recording_id, progress)
        yield recording_id, outcome
