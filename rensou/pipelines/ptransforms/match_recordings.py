"""MatchRecordings: from paths and patterns to one task per recording."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Literal

import apache_beam as beam

from rensou.pipelines.planning.discovery import discover_sources
from rensou.pipelines.planning.tasks import RecordingTask, create_task
from rensou.pipelines.ptransforms.base import RecordingTransform, count_input_errors, increment_counter
from rensou.schemas.errors import InputError, UsageError
from rensou.schemas.sources import RecordingSource
from rensou.storage.io import files


class MatchRecordings(RecordingTransform):
    """Lists recordings with their subtitle files, and outputs a RecordingTask for each distinct one.

    Args:
        *inputs: Files, directories or globs: local paths, s3://... or gs://...
        service: The service of a multiplex to read; by default the main one.
        genre: The genre of recordings that do not state one.
        split: The split of all these recordings; by default the dataset assigns them.
    """

    def __init__(
        self,
        *inputs: str | os.PathLike[str],
        service: int | None = None,
        genre: str | None = None,
        split: Literal["train", "dev", "test"] | None = None,
    ) -> None:
        super().__init__()
        if not inputs:
            raise UsageError("MatchRecordings requires at least one file, directory or glob in `inputs`.")
        if split not in (None, "train", "dev", "test"):
            raise UsageError(f"`split` must be train, dev or test, got {split}.")
        self._inputs = [files.make_absolute(path) for path in inputs]
        self._task_fields = {"service": service, "genre": (genre or "").strip().lower() or None, "split": split}

    def expand(self, begin: beam.pvalue.PBegin) -> Any:
        matches = begin | beam.Create([self._inputs]) | "ListFiles" >> beam.FlatMap(_list_matches)
        return self.apply_fallible_step(matches, _CreateTaskFn(self._task_fields), _drop_copies)


def _list_matches(inputs: list[str]) -> Iterator[tuple[str, RecordingSource | str]]:
    """Yield (path, source) for each recording, and (path, error message) for each unusable path."""
    discovery = discover_sources(inputs)
    yield from ((source.path, source) for source in discovery.sources)
    yield from discovery.errors.items()
    for path in discovery.unmatched_inputs:
        yield path, "No file or directory matches this path; check the path."


class _CreateTaskFn(beam.DoFn):  # type: ignore[misc]
    def __init__(self, task_fields: dict[str, Any]) -> None:
        self._task_fields = task_fields

    def process(self, match: tuple[str, RecordingSource | str]) -> Iterator[RecordingTask]:
        path, source = match
        with count_input_errors(path):
            if isinstance(source, str):
                raise InputError(source)
            task = create_task(source)
        yield replace(task, **self._task_fields)


def _drop_copies(tasks: beam.PCollection) -> beam.PCollection:
    """Keep one task per recording ID. The shuffle follows only small reads, and spreads the tasks over workers."""
    return (
        tasks
        | beam.WithKeys(lambda task: task.recording_id).with_output_types(tuple[str, RecordingTask])
        | beam.GroupByKey()
        | "DropCopies" >> beam.MapTuple(_select_original).with_output_types(RecordingTask)
    )


def _select_original(_recording_id: str, tasks: Iterable[RecordingTask]) -> RecordingTask:
    original, *copies = sorted(tasks, key=lambda task: (not task.source.sidecars, task.source.path))
    if copies:
        increment_counter("skipped_copy", len(copies))
    return original
