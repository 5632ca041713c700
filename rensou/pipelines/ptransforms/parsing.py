"""Parses one recording in a decoder subprocess, which imports neither Beam nor the model."""

import math

import numpy as np
from numpy.typing import NDArray

from rensou.pipelines.planning.tasks import FeatureCache, RecordingTask
from rensou.pipelines.ptransforms.elements import NO_FRAMES_MESSAGE, ParsedRecording
from rensou.pipelines.workers.process import EmitCallback
from rensou.schemas.errors import InputError, NoCaptionsError
from rensou.schemas.recording import RecordingMetadata
from rensou.schemas.settings import DatasetSettings
from rensou.storage.dataset.frame_file import FrameFile
from rensou.storage.dataset.shards import FRAMES_PER_ROW_GROUP
from rensou.storage.io import files
from rensou.transforms.dialogue import build_recording_dialogue
from rensou.transforms.frames import plan_span, select_candidates
from rensou.transforms.recording import read_recording
from rensou.transforms.windows import collect_frame_indices, compute_frame_windows

MAX_FRAMES_PER_SPAN = 240  # two minutes at 2 fps


def emit_recording(emit: EmitCallback, task: RecordingTask, settings: DatasetSettings) -> None:
    """Emit the cumulative number of bytes read during parsing, and then the ParsedRecording."""
    path = task.source.path
    recording = read_recording(task.source, settings, task.service, emit)
    metadata, index = recording.metadata, recording.demuxed.index
    dialogue = build_recording_dialogue(recording.screens, metadata, settings)
    if not dialogue.turns:
        dropped = ", ".join(f"{reason.replace('_', ' ')}: {count}" for reason, count in dialogue.dropped.items())
        raise NoCaptionsError(f"The file has captions, but no speech in them ({dropped}).")
    checksum = None if files.is_remote(path) else files.compute_checksum(path, lambda: emit(task.source.video.size))
    candidates = select_candidates(index, settings.fps)
    if not len(candidates.times):
        raise InputError(NO_FRAMES_MESSAGE)
    windows = compute_frame_windows(dialogue.turns, np.arange(len(candidates.times)), candidates.times)
    required_indices = collect_frame_indices(windows)

    cached_times: dict[int, float] = {}
    if task.cache and _matches_cached_video(task, checksum, metadata) and (frames := _open_cached_frames(task.cache)):
        cached_times = dict(zip(frames.frame_indices.tolist(), frames.times.tolist(), strict=True))
    cached_indices = [frame for frame in required_indices if cached_times.get(frame) == candidates.times[frame]]
    chunks = split_frame_indices(np.setdiff1d(required_indices, cached_indices))
    emit(
        ParsedRecording(
            task=task,
            settings=settings,
            video_checksum=checksum,
            metadata=metadata,
            screens=recording.screens,
            turns=dialogue.turns,
            pairs=dialogue.pairs,
            dropped=dict(dialogue.dropped),
            cached_frame_indices=cached_indices,
            spans=[plan_span(index, candidates, chunk) for chunk in chunks],
        )
    )


def split_frame_indices(indices: NDArray[np.integer]) -> list[list[int]]:
    """Split `indices` into spans of whole row groups, with near-equal sizes because runners deal them round-robin."""
    group_count = math.ceil(len(indices) / FRAMES_PER_ROW_GROUP)
    span_count = math.ceil(len(indices) / MAX_FRAMES_PER_SPAN)
    starts = [index * group_count // span_count * FRAMES_PER_ROW_GROUP for index in range(1, span_count)]
    return [chunk.tolist() for chunk in np.split(indices, starts) if len(chunk)]


def _matches_cached_video(task: RecordingTask, checksum: str | None, metadata: RecordingMetadata) -> bool:
    if task.cache is None or task.rebuild_reason == "changed" or task.cache.entry.metadata.service != metadata.service:
        return False
    return None in (checksum, task.cache.entry.video_checksum) or checksum == task.cache.entry.video_checksum


def _open_cached_frames(cache: FeatureCache) -> FrameFile | None:
    """Return the `frames` shard of `cache`, or None if it is missing or does not match its checksum."""
    path, shard = cache.layout.get_shard_path("frames", cache.entry.recording_id), cache.entry.shards.get("frames")
    is_valid = shard and files.stat_file(path) and files.compute_checksum(path) == shard.checksum
    return FrameFile(path) if is_valid else None
