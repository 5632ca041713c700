"""Rebuilds a recording's turns and pairs from its stored screens, and reuses its stored frames."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from rensou.pipelines.planning.tasks import DAMAGE_REASON, FeatureCache, RecordingTask
from rensou.schemas.captions import Dialogue, Screen, Turn
from rensou.schemas.errors import InputError, NoCaptionsError, RensouError
from rensou.schemas.settings import DatasetSettings
from rensou.storage.dataset.catalogue import Shard
from rensou.storage.dataset.frame_writer import merge_frame_files
from rensou.storage.dataset.identity import is_unmodified
from rensou.storage.dataset.reader import Dataset
from rensou.storage.dataset.shards import stage_file
from rensou.storage.dataset.writing import CommitResult, DatasetWriter
from rensou.storage.io import files
from rensou.transforms.dialogue import build_recording_dialogue
from rensou.transforms.windows import compute_frame_windows

# The source is read if a turn has no stored frame within this many sampling intervals.
_MAX_FRAME_INTERVALS = 2.0
# Without the source, a turn takes the nearest stored frame, unless that is this much further away still.
_MAX_EXTRA_SECONDS = 5.0
_CORRUPT_MESSAGE = (
    "The file or its subtitle file is missing, and its shards in {} are corrupt; restore the file, or remove the "
    "recording."
)


class TextRefresher:
    """Commits refresh tasks to the dataset of `writer`. Their caches are that dataset or reused ones."""

    def __init__(self, writer: DatasetWriter, settings: DatasetSettings) -> None:
        self._writer, self._settings = writer, settings
        self._open_dataset = functools.cache(Dataset)
        skipped_inputs = self._open_dataset(writer.layout.root).skipped_inputs
        self._unusable_sources = {skipped.source for skipped in skipped_inputs if not skipped.is_transient}

    def refresh_recording(self, task: RecordingTask) -> CommitResult | None:
        """Commit `task`. Return None instead if its source file exists and is needed for missing frames."""
        assert task.cache is not None
        entry, dataset = task.cache.entry, self._open_dataset(task.cache.layout.root)
        is_reused, has_source = task.cache.layout != self._writer.layout, self._has_source(task)
        if entry.duplicate_of:
            return self._commit_duplicate(task, task.cache)
        try:
            screens = msgspec.convert(dataset.read_shard("screens", entry.recording_id).to_pylist(), list[Screen])
            frame_file = dataset.open_frames(entry.recording_id)
            if task.rebuild_reason == DAMAGE_REASON:
                _verify_frames(dataset, entry.recording_id)
        except RensouError as error:
            if has_source:
                return None
            raise InputError(_CORRUPT_MESSAGE.format(dataset.layout.root)) from error
        metadata, delay = entry.metadata, self._settings.caption_delay
        if is_reused and self._settings.language not in (None, metadata.language, dataset.settings.language):
            raise NoCaptionsError(f"The file is missing, and only its captions in {metadata.language} are stored.")
        if is_reused and not isinstance(delay, str):
            metadata = dataclasses.replace(metadata, caption_delay=delay, caption_delay_status="given")
        dialogue = build_recording_dialogue(screens, metadata, self._settings)
        if is_reused and not dialogue.turns:
            raise NoCaptionsError("The file is missing, and its stored captions have no speech.")
        max_distance = _MAX_FRAME_INTERVALS / self._settings.fps
        if has_source and not _find_turns_with_frames(dialogue.turns, frame_file.times, max_distance).all():
            return None
        max_distance += _MAX_EXTRA_SECONDS
        dialogue = _select_turns(dialogue, _find_turns_with_frames(dialogue.turns, frame_file.times, max_distance))
        dropped = dialogue.dropped + Counter(undecodable_frame=entry.dropped.get("undecodable_frame", 0))
        draft = task.build_draft(entry.video_checksum, metadata, screens, dialogue.turns, dialogue.pairs, dropped)
        draft = dataclasses.replace(draft, is_refresh=True)
        if is_reused and (result := self._writer.commit_without_frames(draft)):
            return result
        frames = self._copy_frames(dataset, entry.recording_id) if is_reused else entry.shards["frames"]
        windows = compute_frame_windows(dialogue.turns, frame_file.frame_indices, frame_file.times)
        return self._writer.commit_recording(draft, frames, windows, entry.precision)

    def _has_source(self, task: RecordingTask) -> bool:
        """Return True if the video and the sidecars that the recording was built from can be read again."""
        source = task.source
        is_complete = len(source.sidecars) == len(task.sidecar_checksums) and source not in self._unusable_sources
        return is_complete and all(map(is_unmodified, (source.video, *source.sidecars)))

    def _commit_duplicate(self, task: RecordingTask, cache: FeatureCache) -> CommitResult:
        """A duplicate has no screens, so its row is copied. `finish_run` aligns it with its original."""
        entry = msgspec.structs.replace(cache.entry, shards={}, last_run_id=self._writer.run_id)
        self._writer.commit_entries([entry])
        files.delete_file(f"{self._writer.layout.rebuild_marker_directory}/{entry.recording_id}")
        return CommitResult(task.recording_id, task.source.path, "rebroadcast", entry=entry)

    def _copy_frames(self, dataset: Dataset, recording_id: str) -> Shard:
        layout, expected = self._writer.layout, dataset.entries[recording_id].shards["frames"]
        path = dataset.get_shard_path("frames", recording_id)
        shard = stage_file(layout, recording_id, path, expected.rows, keep_source=True)
        if shard != expected:
            raise InputError(_CORRUPT_MESSAGE.format(dataset.layout.root))
        if self._settings.thumbnails or not dataset.settings.thumbnails:
            return shard
        frame_file, temp_path = dataset.open_frames(recording_id), files.make_temp_path(layout.temp_directory)
        with files.open_output(temp_path) as file:
            indices = frame_file.frame_indices
            row_count = merge_frame_files(
                file, recording_id, [(frame_file, indices)], indices.tolist(), thumbnails=False
            )
        files.delete_file(layout.get_staged_path(recording_id, shard.checksum))
        return stage_file(layout, recording_id, temp_path, row_count)


def _verify_frames(dataset: Dataset, recording_id: str) -> None:
    path = dataset.get_shard_path("frames", recording_id)
    if files.compute_checksum(path) != dataset.entries[recording_id].shards["frames"].checksum:
        raise RensouError(f"{path} does not match its checksum.")


def _find_turns_with_frames(
    turns: Sequence[Turn], frame_times: NDArray[np.float64], max_distance: float
) -> NDArray[np.bool_]:
    first_rows = np.searchsorted(frame_times, [turn.start - max_distance for turn in turns])
    return np.searchsorted(frame_times, [turn.end + max_distance for turn in turns], "right") > first_rows


def _select_turns(dialogue: Dialogue, is_selected: NDArray[np.bool_]) -> Dialogue:
    """Drop and count the other turns, which would get a frame of another scene, and drop their pairs."""
    new_indices = {old_index: index for index, old_index in enumerate(np.flatnonzero(is_selected).tolist())}
    pairs = [
        dataclasses.replace(pair, utterance=new_indices[pair.utterance], response=new_indices[pair.response])
        for pair in dialogue.pairs
        if pair.utterance in new_indices and pair.response in new_indices
    ]
    dropped = dialogue.dropped + Counter(turn_without_stored_frame=len(dialogue.turns) - len(new_indices))
    return Dialogue([dialogue.turns[index] for index in new_indices], pairs, dropped)
