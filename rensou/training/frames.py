"""The frames that step1 reads: which turns' frames, which features, and their shuffling for a control.

Training and inference both read frames through this module, so that a model receives what it was trained on.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rensou.schemas.errors import InputError, RensouError, UsageError
from rensou.storage.dataset.reader import Dataset
from rensou.training.data.corpus import IndexArray, concatenate_ranges
from rensou.training.data.items import PairItem

WindowSource = Literal["utterance", "response", "both"]
FeatureArray = NDArray[np.float16]  # (frames, width)

MAX_OPEN_RECORDINGS = 32
# The `pairs` columns of each turn's first frame and frame count.
_UTTERANCE_COLUMNS, _RESPONSE_COLUMNS = ("first_frame", "frame_count"), ("response_first_frame", "response_frame_count")
WINDOW_COLUMNS: dict[WindowSource, list[tuple[str, str]]] = {
    "utterance": [_UTTERANCE_COLUMNS],
    "response": [_RESPONSE_COLUMNS],
    "both": [_UTTERANCE_COLUMNS, _RESPONSE_COLUMNS],
}


def resample_frames(frame_counts: IndexArray, output_counts: IndexArray) -> IndexArray:
    """Return `output_counts[i]` evenly spaced indices into each window i, concatenated. Indices repeat if needed."""
    doubled_midpoints = 2 * concatenate_ranges(np.zeros_like(output_counts), output_counts) + 1
    return np.asarray(
        doubled_midpoints * np.repeat(frame_counts, output_counts) // np.repeat(2 * output_counts, output_counts)
    )


def resample_window(features: FeatureArray, output_count: int) -> FeatureArray:
    return features[resample_frames(np.array([len(features)]), np.array([output_count]))]


def draw_derangement(count: int, seed: int) -> IndexArray:
    """Return a random cyclic permutation of `range(count)`, which maps no index to itself unless `count` is 1."""
    order, permutation = np.random.default_rng(seed).permutation(count), np.empty(count, np.int64)
    permutation[order] = np.roll(order, 1)
    return permutation


def get_embedding_parameters(dataset: Dataset, name: str, recording_ids: Sequence[str]) -> dict[str, str]:
    """Return the encoder and revision of `embeddings/NAME`. Raises UsageError unless it covers `recording_ids`."""
    table = f"embeddings/{name}"
    if missing_ids := [key for key in recording_ids if table not in dataset.entries[key].shards]:
        names = [path.removeprefix("embeddings/") for path in dataset.derived_tables if path.startswith("embeddings/")]
        hint = f", or choose from {', '.join(names)}" if names and name not in names else ""
        raise UsageError(
            f"`embeddings={name}` is missing for {len(missing_ids):,} of {len(recording_ids):,} recordings, such as "
            f"{missing_ids[0]}: run `rensou embed {dataset.layout.root}` with that encoder{hint}."
        )
    return dict(dataset.derived_tables[table])


class FrameFeatureReader:
    """Reads pool5 features, or the table `embeddings/NAME` if `embeddings` is NAME."""

    def __init__(self, dataset: Dataset, embeddings: str | None = None) -> None:
        self.dataset, self._embeddings = dataset, embeddings
        self._open_frame_file = functools.lru_cache(MAX_OPEN_RECORDINGS)(dataset.open_frames)
        self._read_embeddings = functools.lru_cache(MAX_OPEN_RECORDINGS)(dataset.read_embeddings)
        self._read_pair_windows = functools.lru_cache(MAX_OPEN_RECORDINGS)(self._read_uncached_pair_windows)

    def iter_features(
        self, recording_id: str, frames: NDArray[np.integer]
    ) -> Iterator[tuple[IndexArray, FeatureArray, NDArray[np.float64]]]:
        """Yield blocks of (indices into `frames`, features, times). Raises RensouError if a frame is not stored."""
        path = self.dataset.get_shard_path("frames", recording_id)
        hint = f"run `rensou verify {self.dataset.layout.root}`, rebuild the dataset, and train again"
        try:
            file = self._open_frame_file(recording_id)
            rows = np.searchsorted(file.frame_indices, frames).clip(max=len(file.frame_indices) - 1)
            if (file.frame_indices[rows] != frames).any():
                raise RensouError(f"{path} lacks frames that its pairs refer to: {hint}.")
            if self._embeddings:  # one row for each row of `frames`
                _, embeddings = self._read_embeddings(self._embeddings, recording_id)
                yield np.arange(len(rows)), embeddings[rows], file.times[rows]
            else:
                for indices, pool5 in file.iter_pool5_groups(rows):
                    yield indices, pool5, file.times[rows[indices]]
        except (OSError, pa.ArrowInvalid) as error:
            raise RensouError(f"{path} cannot be read ({' '.join(str(error).split())}): {hint}.") from None

    def read_pair_features(self, item: PairItem, window: WindowSource) -> FeatureArray:
        """Return the features of the stored frames in the pair's `window`. Raises InputError if a turn has none."""
        entry = self.dataset.entries.get(item.recording_id or "")
        if not entry or not entry.get_row_count("frames"):
            raise self._build_missing_frames_error(item)
        stored_frames, turn_frames = self._open_frame_file(entry.recording_id).frame_indices, []
        for first_frame, frame_count in self._get_frame_ranges(item, window):
            turn_frames.append(
                stored_frames[(stored_frames >= first_frame) & (stored_frames < first_frame + frame_count)]
            )
            if not len(turn_frames[-1]):
                raise self._build_missing_frames_error(item)
        indices, blocks, _ = zip(*self.iter_features(entry.recording_id, np.concatenate(turn_frames)), strict=True)
        return np.asarray(np.concatenate(blocks)[np.argsort(np.concatenate(indices))])

    def _get_frame_ranges(self, item: PairItem, window: WindowSource) -> list[tuple[int, int]]:
        ranges = [(getattr(item, first), getattr(item, count)) for first, count in WINDOW_COLUMNS[window]]
        if not any(None in frame_range for frame_range in ranges):
            return ranges
        # The item gives only the utterance's frames, as the test.jsonl of older runs does.
        for row in self._read_pair_windows(item.recording_id):
            is_same_window = (row["first_frame"], row["frame_count"]) == (item.first_frame, item.frame_count)
            if is_same_window and item.turn in (None, row["turn"]):
                return [(row[first], row[count]) for first, count in WINDOW_COLUMNS[window]]
        raise self._build_missing_frames_error(item)

    def _build_missing_frames_error(self, item: PairItem) -> InputError:
        return InputError(
            f"{self.dataset.layout.root} lacks the requested frames of recording {item.recording_id}: "
            "pass a pair from that dataset."
        )

    def _read_uncached_pair_windows(self, recording_id: str) -> list[dict[str, int]]:
        columns = ["turn", *_UTTERANCE_COLUMNS, *_RESPONSE_COLUMNS]
        return list(self.dataset.read_shard("pairs", recording_id, columns).to_pylist())
