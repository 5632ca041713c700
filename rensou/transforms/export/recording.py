"""Reads what an export needs from one recording."""

import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rensou.storage.dataset.reader import Dataset
from rensou.transforms.export.settings import ExportSettings
from rensou.transforms.frames.pixels import encode_jpeg
from rensou.transforms.media.source import SourceRecording, open_source
from rensou.transforms.media.stored_images import decode_jpeg
from rensou.transforms.media.turns import TurnRow, collect_context, read_turn_rows

_JPEG_QUALITY = 90
# A features-only export keeps only these columns, so that a column added later is left out by default.
_NON_TEXT_COLUMNS = frozenset(
    {"recording_id", "turn", "utterance_turn", "segment", "programme", "kind", "genre", "split", "repeated"}
    | {"start", "end", "first_frame", "frame_count", "caption_delay", "speaker_changed", "speaker_change_probability"}
    | {"frame", "embedding", "visual_relevance"}
)


@dataclass(frozen=True)
class ExportTask:
    """The selected pairs of one recording."""

    recording_id: str
    pair_turns: tuple[int, ...]  # the `turn` of each pair
    first_shard_index: int  # of its tar shards, within its split
    has_source: bool  # if False, images are scaled down from the stored ones


class RecordingReader:
    """The tables, images and audio of a task's recording, with `settings` applied.

    Attributes:
        entry: The recording's catalogue entry.
        pairs: The selected rows of the `pairs` table.
        turns: All rows of the `turns` table, by turn index, without redaction.
        has_images: Whether `read_jpegs` may be called.
        report_progress: Called with the number of pairs exported so far. Also a heartbeat.
    """

    def __init__(
        self, dataset: Dataset, task: ExportTask, settings: ExportSettings, report_progress: Callable[[int], None]
    ) -> None:
        self.dataset, self.task, self.settings, self.report_progress = dataset, task, settings, report_progress
        self.entry = dataset.entries[task.recording_id]
        self.pairs = self.read_rows("pairs", "turn", task.pair_turns)
        self.turns = read_turn_rows(dataset, task.recording_id)
        self.frames = dataset.open_frames(task.recording_id)
        self.has_images = not settings.features_only and bool(settings.image_size or dataset.settings.thumbnails)

    @functools.cached_property
    def source(self) -> SourceRecording:
        return open_source(self.entry, on_progress=lambda _: self.report_progress(0))

    def read_rows(self, table: str, column: str, values: Collection[int]) -> pa.Table:
        """Return the redacted rows of `table` whose `column` is in `values`."""
        rows = self.dataset.read_shard(table, self.entry.recording_id)
        return self.redact_table(rows.filter(pc.is_in(rows[column], pa.array(values, pa.int32()))))

    def redact_table(self, table: pa.Table) -> pa.Table:
        """In a features-only export, replace the columns that may hold text or pictures with nulls."""
        for index, column in enumerate(table.schema):
            if self.settings.features_only and column.name.removeprefix("response_") not in _NON_TEXT_COLUMNS:
                table = table.set_column(index, column, pa.nulls(len(table), column.type))
        return table

    def get_turns(self, pair: dict[str, Any]) -> tuple[TurnRow, TurnRow]:
        return self.turns[pair["turn"]], self.turns[pair["response_turn"]]

    def get_context(self, pair: dict[str, Any]) -> list[TurnRow]:
        return collect_context(self.turns, pair["turn"], self.settings.context_turn_count)

    def read_jpegs(self, frame_indices: Collection[int]) -> dict[int, bytes]:
        """Return the image of each frame, at `settings.image_size`."""
        size, indices = self.settings.image_size, np.unique(list(frame_indices))
        if size and self.task.has_source:
            frames = self.source.decode_frames(self.frames.read_frames(indices, ["frame", "time"]), size)
            return {frame.frame_index: encode_jpeg(frame.pixels, _JPEG_QUALITY) for frame in frames}
        stored = self.frames.read_frames(indices, ["frame", "thumbnail"]).to_pydict()
        is_scaled = size is not None and size < self.dataset.settings.image_size
        return {
            index: encode_jpeg(decode_jpeg(jpeg, size), _JPEG_QUALITY) if is_scaled else jpeg
            for index, jpeg in zip(stored["frame"], stored["thumbnail"], strict=True)
        }
