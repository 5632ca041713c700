"""ReadTurns: demuxes a recording, builds its turns and pairs, and plans its spans."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import apache_beam as beam
import msgspec

from rensou.pipelines.planning.tasks import RecordingTask
from rensou.pipelines.ptransforms import parsing
from rensou.pipelines.ptransforms.base import (
    RecordingTransform,
    check_source_exists,
    increment_counter,
    track_step,
)
from rensou.pipelines.ptransforms.elements import ParsedRecording
from rensou.pipelines.ptransforms.options import get_rensou_options, get_status_reporter, get_temp_location
from rensou.pipelines.status import StatusReporter, TaskProgress
from rensou.pipelines.workers.pools import DecoderCrashedError, get_decoder_pool
from rensou.pipelines.write_errors import convert_write_errors
from rensou.schemas.errors import NoCaptionsError
from rensou.schemas.settings import DatasetSettings
from rensou.storage.io import files
from rensou.version import __version__


class ReadTurns(RecordingTransform):
    """Maps each RecordingTask to a ParsedRecording, which has `path`, `metadata`, `turns` and `pairs`.

    A recording without captions is not a failure: it is counted and dropped, or with exception handling sent to `bad`.

    Args:
        settings: The frame rate, language, turn limits and other settings, which later transforms also use.
    """

    def __init__(self, settings: DatasetSettings | None = None) -> None:
        super().__init__()
        self._settings = settings or DatasetSettings()

    def expand(self, tasks: beam.PCollection) -> Any:
        pipeline = tasks.pipeline
        handled_errors = (self.exception_handling or {}).get("exc_class", ())
        dofn = _ReadTurnsFn(
            self._settings,
            get_temp_location(pipeline),
            get_rensou_options(pipeline).rensou_timeout,
            get_status_reporter(pipeline),
            drops_uncaptioned=not issubclass(NoCaptionsError, handled_errors),
        )
        return self.apply_fallible_step(tasks, dofn)


class _ReadTurnsFn(beam.DoFn):  # type: ignore[misc]
    def __init__(
        self,
        settings: DatasetSettings,
        temp_location: str | None,
        timeout: float,
        reporter: StatusReporter,
        drops_uncaptioned: bool,
    ) -> None:
        self._settings, self._temp_location, self._timeout = settings, temp_location, timeout
        self._reporter, self._drops_uncaptioned = reporter, drops_uncaptioned

    def process(self, task: RecordingTask) -> Iterator[ParsedRecording]:
        try:
            with track_step(self._reporter, task, "read_turns") as progress:
                check_source_exists(task.source.path)
                recording = self._load_or_parse(task, progress)
        except NoCaptionsError:
            if self._drops_uncaptioned:
                return
            raise
        yield recording

    def _load_or_parse(self, task: RecordingTask, progress: TaskProgress) -> ParsedRecording:
        """Parse the recording, unless an interrupted run has left the result under --temp_location."""
        if not self._temp_location:
            return self._parse_with_retry(task, progress)
        directory = f"{self._temp_location}/{task.recording_id}"
        cache_key = __version__, self._settings, task.source, task.service, task.cache, task.rebuild_reason
        path = f"{directory}/parsed-{files.compute_digest(cache_key)}"
        with convert_write_errors(self._temp_location):
            if files.stat_file(path):
                return replace(msgspec.msgpack.decode(files.read_bytes(path), type=ParsedRecording), task=task)
            recording = self._parse_with_retry(task, progress)
            files.write_bytes(path, msgspec.msgpack.encode(recording), directory)
        return recording

    def _parse_with_retry(self, task: RecordingTask, progress: TaskProgress) -> ParsedRecording:
        try:
            return self._parse_in_decoder(task, progress)
        except DecoderCrashedError:
            return self._parse_in_decoder(task, progress)

    def _parse_in_decoder(self, task: RecordingTask, progress: TaskProgress) -> ParsedRecording:
        size = task.source.video.size
        for message in get_decoder_pool().run_function(self._timeout, parsing.emit_recording, task, self._settings):
            progress.report("bytes", size if isinstance(message, ParsedRecording) else message, size)
        assert isinstance(message, ParsedRecording)
        increment_counter("bytes_read", size)
        return message
