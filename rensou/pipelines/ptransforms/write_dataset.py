"""WriteDataset: commits each recording as soon as it arrives, and writes the dataset's index once at the end."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import apache_beam as beam

from rensou.pipelines.ptransforms.assembly import commit_extracted_recording
from rensou.pipelines.ptransforms.base import RecordingTransform, increment_counter, track_step
from rensou.pipelines.ptransforms.elements import ExtractedRecording, ParsedRecording, is_provisional
from rensou.pipelines.ptransforms.options import get_status_reporter
from rensou.pipelines.status import StatusReporter
from rensou.pipelines.write_errors import convert_write_errors
from rensou.schemas.errors import InputError
from rensou.storage.dataset.description import is_dataset
from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.dataset.totals import compute_totals
from rensou.storage.dataset.writing import (
    CommitResult,
    create_run_id,
    get_writer,
    prepare_dataset,
    resolve_settings,
)
from rensou.storage.io import files


class WriteDataset(RecordingTransform):
    """Deduplicates each ExtractedRecording, assigns its split and commits it. Outputs one CommitResult for each.

    Args:
        path: A new or existing dataset: a directory, s3://... or gs://...
        run_id: For a caller that spreads one run over several pipelines. It must prepare the dataset and finish the
            run itself, and the output is provisional: a later recording can make an earlier one its rebroadcast.
    """

    def __init__(self, path: str | os.PathLike[str], *, run_id: str | None = None) -> None:
        super().__init__()
        self._layout = DatasetLayout.from_path(path)
        self._run_id, self._owns_run = run_id or create_run_id(), run_id is None

    def skip_stored_recordings(self) -> beam.PTransform:
        """Return a step for directly before ExtractFeatures, which skips it for rebroadcasts and stored recordings."""
        return "SkipStoredRecordings" >> beam.ParDo(_SkipStoredFn(self._layout, self._run_id, self._owns_run))

    def expand(self, recordings: beam.PCollection) -> Any:
        dofn = _CommitFn(self._layout, self._run_id, self._owns_run, get_status_reporter(recordings.pipeline))
        return self.apply_fallible_step(recordings, dofn, self._add_final_steps)

    def _add_final_steps(self, results: beam.PCollection) -> beam.PCollection:
        if not self._owns_run:
            return results
        return (
            results
            | "DropProvisionalResults" >> beam.Filter(lambda result: not is_provisional(result.status, result.detail))
            | "WaitForCommits" >> beam.combiners.ToList()
            | "FinishRun" >> beam.FlatMap(_finish_run, self._layout, self._run_id)
        )


class _DatasetFn(beam.DoFn):  # type: ignore[misc]
    def __init__(self, layout: DatasetLayout, run_id: str, owns_run: bool) -> None:
        self._layout, self._run_id, self._owns_run = layout, run_id, owns_run

    def setup(self) -> None:
        self._writer = get_writer(self._layout, self._run_id)
        self._prepared_settings: dict[str, Any] | None = None
        if self._owns_run:
            resolve_settings(self._layout)  # rejects a directory with other files before any feature is computed

    def prepare_dataset(self, settings: dict[str, Any]) -> None:
        """Create or migrate the dataset, and raise UsageError if it has other `settings`."""
        if self._owns_run and settings != self._prepared_settings:
            prepare_dataset(self._layout, resolve_settings(self._layout, settings))
            self._prepared_settings = settings


class _SkipStoredFn(_DatasetFn):
    def process(self, recording: ParsedRecording) -> Iterator[ParsedRecording]:
        result = None
        with convert_write_errors(self._layout.root):
            if is_dataset(self._layout):
                settings = vars(recording.settings).copy()
                del settings["weights"]  # ExtractFeatures has not set it yet
                self.prepare_dataset(settings)
                with contextlib.suppress(InputError):  # _CommitFn raises it again, and has the dead-letter output
                    result = self._writer.commit_without_frames(recording.build_draft())
        yield replace(recording, spans=[], commit_result=result) if result else recording


class _CommitFn(_DatasetFn):
    def __init__(self, layout: DatasetLayout, run_id: str, owns_run: bool, reporter: StatusReporter) -> None:
        super().__init__(layout, run_id, owns_run)
        self._reporter = reporter

    def process(self, recording: ExtractedRecording) -> Iterator[CommitResult]:
        with (
            track_step(self._reporter, recording.task, "write_dataset") as progress,
            progress.send_heartbeats(),  # the shard of a long recording takes minutes to copy to an object store
            convert_write_errors(self._layout.root),
        ):
            self.prepare_dataset(vars(recording.settings))
            result = recording.commit_result or commit_extracted_recording(self._layout, self._writer, recording)
            # Another commit may be staging this recording's shards there, so only the lock's holder deletes it.
            if recording.work_directory != self._layout.get_staging_directory(recording.recording_id):
                files.delete_directory(recording.work_directory)
        yield result


def _finish_run(results: list[CommitResult], layout: DatasetLayout, run_id: str) -> list[CommitResult]:
    """Return `results` and the final results of the run's commits, and count them as `rensou build` does."""
    if is_dataset(layout):
        with convert_write_errors(layout.root):
            results = [*results, *get_writer(layout, run_id).finish_run()]
    for result in results:
        increment_counter("done" if result.status == "built" else f"skipped_{result.status}")
    totals = compute_totals([result.entry for result in results if result.entry and result.status == "built"])
    for name in ("turns", "pairs", "frames"):
        increment_counter(name, getattr(totals, name))
    for reason, count in totals.dropped.items():
        increment_counter(f"dropped_{reason}", count)
    return results
