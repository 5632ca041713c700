"""Atomic and durable replacement of local files."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` on success and is deleted on error.

    The temporary name is fixed, so a retry overwrites the file that a killed process left. Concurrent writers of
    `path` must hold a lock.
    """
    temp_path = path.with_name(f".{path.name}.tmp")
    try:
        yield temp_path
        atomic_replace(temp_path, path)
    finally:
        temp_path.unlink(missing_ok=True)


def atomic_replace(source: Path, target: Path) -> None:
    """Rename `source` to `target`. A power failure leaves either the old or the complete new `target`."""
    fsync_path(source)
    source.replace(target)
    fsync_path(target.parent)  # persists the rename


def fsync_path(path: Path) -> None:
    """Flush a file's data, or a directory's entries, to the storage device."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
