"""The pairs that models are evaluated on, and their clusters for resampling."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from rensou.schemas.errors import RensouError, UsageError
from rensou.schemas.selection import PairSelection
from rensou.storage.dataset.passages.filtering import find_trained_pairs
from rensou.storage.dataset.reader import Dataset
from rensou.training.api import TrainedRun
from rensou.training.data.corpus import Tokens
from rensou.training.data.file_source import read_pairs
from rensou.training.data.items import PairItem
from rensou.training.data.loading import add_path_to_errors, has_frames, load_data
from rensou.training.interfaces import ProgressReporter

DEFAULT_RESAMPLE_COUNT = 1000


@dataclass(frozen=True)
class EvaluationPairs:
    items: Sequence[PairItem]
    utterances: Sequence[Tokens]  # the best candidate of each item
    references: Sequence[Tokens]
    cluster_unit: str  # what a cluster is: "recordings", "groups" or "utterances"
    cluster_count: int
    resampling_labels: Sequence[int]  # pairs with the same label are left out together
    dataset: Dataset | None = None  # holds the items' frames, if the run's own dataset does not

    @classmethod
    def from_items(
        cls,
        run: TrainedRun,
        items: Sequence[PairItem],
        limit: int | None = None,
        seed: int = 0,
        max_resamples: int = DEFAULT_RESAMPLE_COUNT,
        dataset: Dataset | None = None,
    ) -> Self:
        """Take a random `limit` of `items`. Clusters beyond `max_resamples` are merged at random."""
        rng = np.random.default_rng(seed)
        if limit and limit < len(items):
            items = [items[index] for index in np.sort(rng.choice(len(items), limit, replace=False))]
        keys = [item.recording_id or item.group or item.utterance for item in items]
        clusters = list(dict.fromkeys(keys))
        labels = dict(zip(clusters, (rng.permutation(len(clusters)) % max_resamples).tolist(), strict=True))
        has_recordings, has_groups = any(item.recording_id for item in items), any(item.group for item in items)
        return cls(
            items,
            [run.tokenize(item.input_texts[0]) for item in items],
            [run.tokenize(item.response) for item in items],
            "recordings" if has_recordings else "groups" if has_groups else "utterances",
            len(clusters),
            [labels[key] for key in keys],
            dataset,
        )


def read_held_out_items(
    run: TrainedRun, data_path: str | None, split: str, progress: ProgressReporter
) -> tuple[list[PairItem], Dataset | None]:
    """Return the pairs of `split` that `run` has not been fitted to, and their dataset if it was opened.

    `data_path` is None for the run's own data, whose train split is returned whole if it is requested.
    """
    is_own_data = data_path is None or os.path.realpath(data_path) == os.path.realpath(run.description.data)
    if data_path is None and split == "test":
        items, dataset = run.read_test_items(), None
        # Before dataset versions, a test split could repeat passages of the train split.
        if not run.description.dataset_version:
            dataset = _open_trained_dataset(run, progress)
    else:
        items, dataset = _read_items(run, data_path or run.description.data, split, is_own_data, progress)
    if is_own_data and split == "train":
        progress.log_message("Evaluating on the train split: the metrics do not measure generalisation.")
        return items, dataset
    held_out_items = _remove_seen_items(run, items, dataset, split, is_own_data, progress)
    if items and not held_out_items:
        raise UsageError(
            f"{run.path} was trained on all {split} pairs of {data_path or run.description.data}: "
            "set `data` to other recordings."
        )
    return held_out_items, dataset


def _open_trained_dataset(run: TrainedRun, progress: ProgressReporter) -> Dataset | None:
    if not run.description.is_dataset:
        return None
    try:
        return run.dataset
    except RensouError as error:
        progress.log_message(f"The pairs cannot be checked for passages that the run was trained on. {error}")
        return None


def _read_items(
    run: TrainedRun, data_path: str, split: str, is_own_data: bool, progress: ProgressReporter
) -> tuple[list[PairItem], Dataset | None]:
    """Read `split`. A file without split labels is used in full, unless it is the run's training data."""
    selection = run.description.selection
    if not is_own_data and not has_frames(data_path):
        with add_path_to_errors(data_path):
            pairs = list(read_pairs(data_path, PairSelection(selection.pretokenized), Counter()))
        if all(pair.split is None for pair in pairs):
            return [pair.item for pair in pairs if run.tokenize(pair.item.response)], None
    loaded = load_data(data_path, selection, split, progress)
    return loaded.items, loaded.corpus.dataset


def _remove_seen_items(
    run: TrainedRun,
    items: list[PairItem],
    dataset: Dataset | None,
    split: str,
    is_own_data: bool,
    progress: ProgressReporter,
) -> list[PairItem]:
    # Dev selects the weights, so it is held out only from an evaluation on dev itself.
    fitted_splits = ("train",) if split == "dev" else ("train", "dev")
    fitted_ids = {key for name in fitted_splits for key in run.description.recording_ids.get(name, ())}
    if is_own_data:  # a Parquet file's split column may divide a recording between splits
        fitted_ids -= set(run.description.recording_ids.get(split, ()))
    seen_ids, seen_turns = set(fitted_ids), {}
    if dataset is not None and dataset.version != run.description.dataset_version:
        # A superseding recording contains the one that it replaced, and a rebroadcast repeats its original.
        seen_ids |= {
            key for key, entry in dataset.entries.items() if fitted_ids & {entry.duplicate_of, *entry.superseded_ids}
        }
        if (trained_dataset := _open_trained_dataset(run, progress)) is not None:
            recording_ids = {item.recording_id for item in items if item.recording_id} - seen_ids
            include_repeated = run.description.dataset_version is None
            seen_turns = find_trained_pairs(dataset, recording_ids, trained_dataset, fitted_ids, include_repeated)
    unseen_items = [
        item
        for item in items
        if item.recording_id not in seen_ids and item.turn not in seen_turns.get(item.recording_id or "", ())
    ]
    if seen_count := len(items) - len(unseen_items):
        progress.log_message(f"Leaving out {seen_count:,} pairs of recordings or passages that the run was trained on.")
    return unseen_items
