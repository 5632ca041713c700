"""ExtractFeatures: computes VGG16 pool5 for the spans of each recording, and writes one intermediate file per span."""

import functools
import itertools
import os
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import Any

import apache_beam as beam
from apache_beam.transforms.userstate import CombiningValueStateSpec, ReadModifyWriteStateSpec
from apache_beam.utils.shared import Shared

from rensou.pipelines.ptransforms.base import (
    RecordingTransform,
    check_source_exists,
    increment_counter,
    record_duration,
    track_step,
)
from rensou.pipelines.ptransforms.elements import ExtractedRecording, ParsedRecording
from rensou.pipelines.ptransforms.options import get_rensou_options, get_status_reporter, get_temp_location
from rensou.pipelines.status import StatusReporter
from rensou.pipelines.workers.features import FeatureWorker
from rensou.pipelines.write_errors import convert_write_errors
from rensou.schemas.errors import InputError, UsageError
from rensou.schemas.video import Span
from rensou.storage.io import files
from rensou.storage.io.cpu import get_cpu_count
from rensou.transforms.features.models import Vgg16Spec
from rensou.transforms.features.weights import compute_weights_id
from rensou.version import __version__

# One handle per process instead of per transform, so that consecutive pipelines reuse the loaded models.
_SHARED_WORKER = Shared()


class ExtractFeatures(RecordingTransform):
    """Maps each ParsedRecording to an ExtractedRecording, as soon as its own spans are done.

    The spans of a recording run in parallel on every core and GPU of its worker, without a shuffle. Each finished span
    is a file under --temp_location, which a retry or a later run reuses. The arguments default to RensouOptions.

    Args:
        device: auto, cpu, cuda or cuda:N.
        weights: A VGG16 weights file, at the same path on every worker, in place of ImageNet's.
        distribute_spans: Shuffle spans across machines. This is a barrier, except on Flink with the options
            --streaming --max_bundle_size=1.
    """

    def __init__(
        self, device: str | None = None, weights: str | None = None, distribute_spans: bool | None = None
    ) -> None:
        super().__init__()
        self._device, self._weights, self._distribute_spans = device, weights, distribute_spans

    def expand(self, recordings: beam.PCollection) -> Any:
        pipeline = recordings.pipeline
        options, temp_location = get_rensou_options(pipeline), get_temp_location(pipeline)
        weights = self._weights or options.rensou_weights
        config = _ExtractionConfig(
            self._device or options.rensou_device,
            weights,
            compute_weights_id(weights),
            f"{temp_location}/" if temp_location else f"{tempfile.gettempdir()}/rensou-{os.urandom(8).hex()}-",
            options.rensou_timeout,
            get_status_reporter(pipeline),
        )
        if options.rensou_distribute_spans if self._distribute_spans is None else self._distribute_spans:
            if not temp_location:
                raise UsageError("`distribute_spans` requires --temp_location, on storage that all workers share.")
            # These steps write the span files, so the last step repeats only a span that failed, and raises its error.
            recordings = (
                recordings
                | "SplitIntoSpans" >> beam.FlatMap(_split_recording, config)
                | beam.Reshuffle()
                | "ExtractSpans" >> beam.ParDo(_ExtractSpanFn(config))
                | "WaitForSpans" >> beam.ParDo(_WaitForSpansFn())
            )
        return self.apply_fallible_step(recordings, _ExtractRecordingFn(config))


@dataclass(frozen=True)
class _SpanTask:
    recording_id: str
    source_path: str
    span: Span
    thumbnail_size: int | None
    directory: str
    name: str  # a digest of everything that determines the file's content


@dataclass(frozen=True)
class _ExtractionConfig:
    device: str
    weights: str | None
    weights_id: str
    directory_prefix: str  # followed by a recording ID
    timeout: float
    reporter: StatusReporter

    def plan_span_tasks(self, recording: ParsedRecording) -> list[_SpanTask]:
        directory, settings = self.directory_prefix + recording.recording_id, recording.settings
        thumbnail_size = settings.image_size if settings.thumbnails else None
        key = __version__, recording.video_checksum or recording.task.source.video, self.weights_id, thumbnail_size
        names = [f"span-{files.compute_digest(key, span)}" for span in recording.spans]
        return [
            _SpanTask(recording.recording_id, recording.path, span, thumbnail_size, directory, name)
            for span, name in zip(recording.spans, names, strict=True)
        ]


@dataclass(frozen=True)
class _SpanElement:
    """A span to extract, or the recording itself, which bypasses extraction on its way to _WaitForSpansFn."""

    recording_id: str
    value: _SpanTask | ParsedRecording


def _list_span_files(directory: str) -> dict[str, str]:
    """Map the name of each finished span in `directory` to its file's path."""
    paths = {file.path.rpartition("/")[2]: file.path for file in files.list_files(directory)}
    return {name.partition(".")[0]: path for name, path in paths.items() if name.startswith("span-")}


@functools.cache
def _get_span_executor() -> ThreadPoolExecutor:
    """Return the threads that all bundles of this process share, which bounds the number of active decoders."""
    return ThreadPoolExecutor(get_cpu_count(), "rensou-span")


class _SpanWriterFn(beam.DoFn):  # type: ignore[misc]
    def __init__(self, config: _ExtractionConfig) -> None:
        self._config = config

    def setup(self) -> None:
        # The models load in the background, while the first recording is demuxed.
        model_spec, device = Vgg16Spec(self._config.weights), self._config.device
        self._worker: FeatureWorker = _SHARED_WORKER.acquire(
            lambda: FeatureWorker(model_spec, device), tag=(model_spec, device, self._config.weights_id)
        )

    def write_spans(self, tasks: list[_SpanTask]) -> None:
        """Write the missing files of `tasks`, which belong to one recording. After an error, start no more spans."""
        with convert_write_errors(tasks[0].directory):
            finished_spans = _list_span_files(tasks[0].directory)
        queued_tasks = (task for task in tasks if task.name not in finished_spans)
        futures: set[Future[tuple[int, float]]] = set()
        try:
            # Submitting only one span per core lets concurrent recordings take turns, and an interrupt end promptly.
            while futures := futures | {
                _get_span_executor().submit(self._write_span, task)
                for task in itertools.islice(queued_tasks, get_cpu_count() - len(futures))
            }:
                done, futures = wait(futures, return_when=FIRST_COMPLETED)
                for frame_count, seconds in (future.result() for future in done):
                    increment_counter("frames_extracted", frame_count)  # Beam ignores metrics of other threads
                    record_duration("extract_span", seconds)
        finally:
            wait(futures)

    def _write_span(self, task: _SpanTask) -> tuple[int, float]:
        """Return the span's frame count, and the seconds that it took."""
        frames, completed_count = task.span.frames, 0
        description = f"extract_span: {task.source_path}, frames {frames[0]} to {frames[-1]}"
        with self._config.reporter.track_task(task.recording_id, description) as progress:

            def report_frames(increment: int = 0) -> None:
                nonlocal completed_count
                completed_count += increment
                progress.report("frames", completed_count, 0, part=task.name)

            check_source_exists(task.source_path)
            self._worker.wait_until_ready(report_frames)
            start_time, temp_path = time.monotonic(), files.make_temp_path(task.directory)
            with convert_write_errors(task.directory):
                precision = self._worker.write_span(
                    task.source_path, task.span, temp_path, task.thumbnail_size, self._config.timeout, report_frames
                )
                files.move_file(temp_path, f"{task.directory}/{task.name}.{precision}")
        return len(frames), time.monotonic() - start_time


class _ExtractRecordingFn(_SpanWriterFn):
    def process(self, recording: ParsedRecording) -> Iterator[ExtractedRecording]:
        directory, span_paths = self._config.directory_prefix + recording.recording_id, []
        if tasks := self._config.plan_span_tasks(recording):
            with track_step(self._config.reporter, recording.task, "extract_features"):
                _report_initial_progress(tasks, self._config.reporter)
                try:
                    self.write_spans(tasks)
                except InputError:
                    files.delete_directory(directory)
                    raise
                span_files = _list_span_files(directory)
                span_paths = [span_files.get(task.name, f"{directory}/{task.name}") for task in tasks]
        recording = replace(recording, settings=replace(recording.settings, weights=self._config.weights_id))
        yield ExtractedRecording(**vars(recording), work_directory=directory, span_paths=span_paths)


def _report_initial_progress(tasks: list[_SpanTask], reporter: StatusReporter) -> None:
    """Report the frame total of one recording's `tasks`, and the spans that are finished already."""
    progress = reporter.get_progress(tasks[0].recording_id)
    progress.report("frames", 0, sum(len(task.span.frames) for task in tasks))
    finished_spans = _list_span_files(tasks[0].directory)
    for task in tasks:
        if task.name in finished_spans:
            progress.report("frames", len(task.span.frames), 0, part=task.name)


def _split_recording(recording: ParsedRecording, config: _ExtractionConfig) -> Iterator[_SpanElement]:
    if tasks := config.plan_span_tasks(recording):
        _report_initial_progress(tasks, config.reporter)
    yield _SpanElement(recording.recording_id, recording)  # first, so that it does not queue behind its own spans
    for task in tasks:
        yield _SpanElement(recording.recording_id, task)


class _ExtractSpanFn(_SpanWriterFn):
    def process(self, element: _SpanElement) -> Iterator[tuple[str, ParsedRecording | None]]:
        if isinstance(element.value, ParsedRecording):
            yield element.recording_id, element.value
            return
        failure_marker = f"{element.value.directory}/failed"  # without it, every span of a bad file might time out
        with convert_write_errors(element.value.directory):
            try:
                if not files.stat_file(failure_marker):
                    self.write_spans([element.value])
            except InputError:
                files.write_bytes(failure_marker, b"", element.value.directory)
        yield element.recording_id, None


class _WaitForSpansFn(beam.DoFn):  # type: ignore[misc]
    """Outputs a recording when its last span arrives. A GroupByKey would wait for the spans of all recordings."""

    RECORDING = ReadModifyWriteStateSpec("recording", beam.coders.PickleCoder())
    SPAN_COUNT = CombiningValueStateSpec("span_count", sum)

    def process(
        self,
        element: tuple[str, ParsedRecording | None],
        recording_state: Any = beam.DoFn.StateParam(RECORDING),  # noqa: B008
        span_count_state: Any = beam.DoFn.StateParam(SPAN_COUNT),  # noqa: B008
    ) -> Iterator[ParsedRecording]:
        if recording := element[1]:
            recording_state.write(recording)
        else:
            span_count_state.add(1)
            recording = recording_state.read()
        if recording and span_count_state.read() == len(recording.spans):
            recording_state.clear()
            span_count_state.clear()
            yield recording
