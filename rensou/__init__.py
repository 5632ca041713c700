"""Build multimodal dialogue datasets from recorded TV, and train response generators on them."""

import importlib
import os
from typing import TYPE_CHECKING

from rensou.version import __version__ as __version__

if TYPE_CHECKING:
    from rensou.evaluation.api import open_run, run_experiment, train
    from rensou.transforms.media.dataset import MediaDataset

__all__ = ["open_dataset", "open_run", "run_experiment", "train"]


def open_dataset(path: str | os.PathLike[str]) -> "MediaDataset":
    """Open a dataset for reading.

    Args:
        path: The dataset's root: a local directory, or an `s3://` or `gs://` URI.

    Returns:
        A snapshot of the recordings that are published at the time of the call.

    Raises:
        UsageError: `path` is not a dataset, or its format version is newer than this release supports.
        RensouError: The dataset's catalogue is corrupt.
    """
    from rensou.transforms.media.dataset import MediaDataset  # deferred: `rensou --help` must not import pyarrow

    return MediaDataset(path)


def __getattr__(name: str) -> object:
    """Import `open_run`, `run_experiment` and `train` on first access."""
    if name in __all__:
        return getattr(importlib.import_module("rensou.evaluation.api"), name)
    raise AttributeError(f"module 'rensou' has no attribute {name!r}")
