"""Recording ids, and comparisons of source files."""

import hashlib
from collections.abc import Sequence
from pathlib import PurePosixPath

from rensou.schemas.sources import FileStat, RecordingSource
from rensou.storage.dataset.catalogue.records import CatalogueEntry, Tombstone
from rensou.storage.io import files

_BLOCK_COUNT, _BLOCK_BYTES = 16, 1 << 16


def compute_recording_id(path: str, size: int) -> str:
    """Hash `size` and 16 evenly spaced blocks of the file. The id is independent of `path`, and reads only 1 MiB."""
    hasher = hashlib.blake2b(size.to_bytes(8, "big"), digest_size=8)
    with files.open_input(path) as file:
        for block_index in range(_BLOCK_COUNT):
            file.seek(max(size - _BLOCK_BYTES, 0) * block_index // (_BLOCK_COUNT - 1))
            hasher.update(file.read(min(size, _BLOCK_BYTES)))
    return hasher.hexdigest()


def starts_with_recording(video: FileStat, recording_id: str, size: int) -> bool:
    """Return True if `video` is longer than `size` bytes, and its first `size` bytes have the id `recording_id`."""
    return 0 < size < video.size and is_unmodified(video) and compute_recording_id(video.path, size) == recording_id


def is_unmodified(file: FileStat) -> bool:
    """Return True if `file` is accessible, with the same size and mtime."""
    try:
        return files.stat_file(file.path) == file
    except OSError:
        return False


def has_changed(source: RecordingSource) -> bool:
    """Return True if a file of `source` was modified after it was listed. A deleted file counts as unmodified."""
    return any(files.stat_file(file.path) not in (None, file) for file in (source.video, *source.sidecars))


def is_stale_sidecar(video: FileStat, recording_id: str, owners: Sequence[CatalogueEntry | Tombstone]) -> bool:
    """Return True if the sidecar that `owners` were built with belongs to an earlier recording named like `video`."""
    has_missing_namesake = any(
        PurePosixPath(owner.source.path).stem == PurePosixPath(video.path).stem
        and not is_unmodified(owner.source.video)
        for owner in owners
    )
    return has_missing_namesake and not any(
        owner.recording_id == recording_id or starts_with_recording(video, owner.recording_id, owner.source.video.size)
        for owner in owners
    )
