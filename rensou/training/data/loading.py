"""Loading of training data, from either a dataset or a pair file."""

import contextlib
from collections.abc import Iterator

from rensou.schemas.errors import InputError, UsageError
from rensou.schemas.selection import PairSelection
from rensou.storage.dataset.reader import Dataset
from rensou.storage.io import files
from rensou.training.data.corpus import Corpus
from rensou.training.data.dataset_source import load_dataset
from rensou.training.data.file_source import load_pair_file
from rensou.training.data.items import LoadedData
from rensou.training.data.linked_pairs import find_linked_dataset, has_frame_columns, link_pairs
from rensou.training.interfaces import ProgressReporter


@contextlib.contextmanager
def add_path_to_errors(path: str) -> Iterator[None]:
    """Prefix the message of any InputError with `path`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def is_dataset(data: str) -> bool:
    """Return True for any directory, so that opening it reports which dataset files are missing."""
    if files.is_directory(data):
        return True
    if files.stat_file(data) is None:
        raise UsageError(f"{data} does not exist: provide a dataset directory, or a file of pairs.")
    return False


def has_frames(data: str) -> bool:
    """Return True for a dataset, and for a Parquet file of the pairs of a dataset that is nearby."""
    with add_path_to_errors(data):
        return is_dataset(data) or (has_frame_columns(data) and find_linked_dataset(data) is not None)


def load_data(
    data: str, selection: PairSelection, item_split: str = "test", progress: ProgressReporter | None = None
) -> LoadedData:
    """Load the corpus, and the pairs of `item_split` as untokenised text."""
    progress = progress or ProgressReporter()
    with add_path_to_errors(data):
        if is_dataset(data):
            return load_dataset(Dataset(data), selection, item_split, progress)
        if not has_frame_columns(data):
            return load_pair_file(data, selection, item_split, progress)
        if dataset := find_linked_dataset(data):
            return load_dataset(link_pairs(data, dataset), selection, item_split, progress)
        loaded = load_pair_file(data, selection, item_split, progress)
    loaded.messages.append(f"The dataset of {data} was not found: to use its frames, move the file into or beside it.")
    return loaded


def load_for_training(data: str, selection: PairSelection, progress: ProgressReporter | None = None) -> LoadedData:
    """Load `data` with a non-empty train split, or raise InputError."""
    loaded = load_data(data, selection, "test", progress)
    corpus = loaded.corpus
    if len(corpus.train):
        return loaded
    if not len(corpus.dev) + len(corpus.test):
        drop_counts = loaded.drop_counts.items()
        if summary := ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in drop_counts if count):
            raise InputError(f"{data} has no pairs left ({summary}): check its values, or relax the selection.")
        raise InputError(f"{data} has no pairs: provide data with at least one pair.")
    remedy = "assign rows to train, or remove the split column"
    if corpus.dataset is not None:
        remedy = "relax the selection, add recordings, or reassign the splits with `rensou split`"
    raise InputError(f"{data} has no selected pair whose split is train: {remedy}.")


def load_corpus(data: str, selection: PairSelection | None = None) -> Corpus:
    return load_for_training(files.make_absolute(data), selection or PairSelection()).corpus
