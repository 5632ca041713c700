"""Memory-mapped .npy files, for arrays that may be larger than memory."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rensou.schemas.errors import RensouError
from rensou.training.neural.checkpoints import build_damaged_file_error


def create_array(path: Path, shape: tuple[int, ...], dtype: DTypeLike) -> None:
    path.unlink(missing_ok=True)
    # Writing to a memory-mapped file on a full disk kills the process with SIGBUS.
    required_bytes, free_bytes = int(np.prod(shape)) * np.dtype(dtype).itemsize, shutil.disk_usage(path.parent).free
    if required_bytes > free_bytes:
        raise RensouError(
            f"{path} requires {required_bytes / 1e9:.1f} GB, but only {free_bytes / 1e9:.1f} GB is free: "
            "free disk space and rerun the command. The training checkpoint is kept."
        )
    np.lib.format.open_memmap(path, "w+", dtype, shape)


def open_array(path: Path, writable: bool = False) -> NDArray[Any]:
    """Memory-map `path`. Reopen it for each access: releasing the array removes its pages from the resident set."""
    try:
        return np.asarray(np.load(path, mmap_mode="r+" if writable else "r", allow_pickle=False))
    except (ValueError, EOFError, FileNotFoundError) as error:
        raise build_damaged_file_error(path, error) from None
