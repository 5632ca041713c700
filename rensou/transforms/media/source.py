"""Reads frames and audio from the recording that a dataset's entry was built from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from rensou.schemas.errors import InputError
from rensou.schemas.video import DecodedFrame, DemuxResult
from rensou.storage.dataset.catalogue import CatalogueEntry
from rensou.storage.dataset.identity import compute_recording_id
from rensou.storage.io import files
from rensou.transforms.demux import demux_recording
from rensou.transforms.demux.errors import wrap_read_errors
from rensou.transforms.frames import decode_images, plan_stored_frames
from rensou.transforms.speech.whisper import Samples


@dataclass(frozen=True)
class SourceRecording:
    """A recording file with its picture index."""

    path: str
    demuxed: DemuxResult
    language: str | None

    def decode_frames(self, frames: pa.Table, max_size: int | None) -> Iterator[DecodedFrame]:
        """Decode the rows (`frame`, `time`) of the `frames` table, with a longer side of at most `max_size` pixels."""
        span = plan_stored_frames(self.demuxed.index, frames["frame"].to_pylist(), frames["time"].to_pylist())
        decoded_count = 0
        for frame in decode_images(self.path, span, max_size):
            decoded_count += 1
            yield frame
        check_frame_count(decoded_count, len(frames))

    def read_audio(self, start: float, end: float) -> Samples:
        from rensou.transforms.speech.audio import read_audio  # imports FFmpeg

        return read_audio(self.path, self.demuxed, self.language, start, end)


def open_source(
    entry: CatalogueEntry, path: str | None = None, on_progress: Callable[[int], None] = lambda _: None
) -> SourceRecording:
    """Index the recording of `entry`, at `path` if it has moved. Raise InputError if it is missing or different."""
    path = path or entry.source.path
    if problem := find_source_problem(entry, path, lambda: on_progress(0)):
        raise InputError(f"{problem}: set `source` to the recording's current path.")
    return SourceRecording(path, demux_recording(path, entry.metadata.service, on_progress), entry.metadata.language)


def find_source_problem(
    entry: CatalogueEntry, path: str | None = None, on_progress: Callable[[], None] = lambda: None
) -> str | None:
    """Return why the file at `path` (by default, the stored path) is not the recording of `entry`, or None if it is."""
    path = path or entry.source.path
    with wrap_read_errors():
        file_stat = files.stat_file(path) if path else None
        if file_stat is None:
            return "The recording does not exist at this path"
        # The id hashes only samples of the file, so the checksum is compared too if the file may have been modified.
        needs_checksum = entry.video_checksum and file_stat != entry.source.video and not files.is_remote(path)
        if compute_recording_id(path, file_stat.size) != entry.recording_id or (
            needs_checksum and files.compute_checksum(path, on_progress) != entry.video_checksum
        ):
            return "The file is not the recording that the dataset was built from"
    return None


def check_frame_count(decoded_count: int, stored_count: int) -> None:
    if decoded_count != stored_count:
        raise InputError(
            f"Only {decoded_count} of {stored_count} stored frames could be decoded again: restore the recording."
        )
