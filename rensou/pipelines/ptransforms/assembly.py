"""Merges the span files and the cached frames of a recording into its `frames` shard, and commits it."""

from dataclasses import replace

import numpy as np

from rensou.pipelines.ptransforms.elements import NO_FRAMES_MESSAGE, ExtractedRecording
from rensou.schemas.errors import InputError, TransientInputError
from rensou.storage.dataset.frame_file import FrameFile
from rensou.storage.dataset.frame_writer import merge_frame_files
from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.dataset.shards import stage_file
from rensou.storage.dataset.writing import CommitResult, DatasetWriter
from rensou.storage.io import files
from rensou.transforms.windows import collect_frame_indices, compute_frame_windows


def commit_extracted_recording(
    layout: DatasetLayout, writer: DatasetWriter, recording: ExtractedRecording
) -> CommitResult:
    try:
        return _merge_and_commit(layout, writer, recording)
    except FileNotFoundError:
        # A runner may repeat a bundle whose commit has already deleted the span files.
        if result := writer.commit_without_frames(recording.build_draft()):
            return result
        raise TransientInputError(
            f"Its intermediate files in {recording.work_directory} are missing: all workers must share "
            "--temp_location, and each output of ExtractFeatures can go to only one WriteDataset."
        ) from None


def _merge_and_commit(layout: DatasetLayout, writer: DatasetWriter, recording: ExtractedRecording) -> CommitResult:
    recording_id, cache, draft = recording.recording_id, recording.task.cache, recording.build_draft()
    sources = [(file, file.frame_indices) for file in map(FrameFile, recording.span_paths)]
    precisions = {path.rpartition(".")[2] for path in recording.span_paths}
    planned_count = sum(len(span.frames) for span in recording.spans)
    if undecodable_count := planned_count - sum(len(indices) for _, indices in sources):
        draft = replace(draft, dropped={**draft.dropped, "undecodable_frame": undecodable_count})
    if cache and recording.cached_frame_indices:
        cached_frames = FrameFile(cache.layout.get_shard_path("frames", recording_id))
        sources.append((cached_frames, np.array(recording.cached_frame_indices)))
        precisions.update((cache.entry.precision or "").split("+"))
    if not any(len(indices) for _, indices in sources):
        raise InputError(NO_FRAMES_MESSAGE)

    frame_indices = np.concatenate([indices for _, indices in sources])
    frame_times = np.concatenate([file.times[np.isin(file.frame_indices, indices)] for file, indices in sources])
    order = np.argsort(frame_indices)
    windows = compute_frame_windows(recording.turns, frame_indices[order], frame_times[order])
    temp_path = files.make_temp_path(layout.temp_directory)
    with files.open_output(temp_path) as file:
        required_indices = collect_frame_indices(windows)
        row_count = merge_frame_files(file, recording_id, sources, required_indices, recording.settings.thumbnails)
    shard = stage_file(layout, recording_id, temp_path, row_count)
    return writer.commit_recording(draft, shard, windows, "+".join(sorted(precisions)))
