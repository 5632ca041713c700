"""Reading of frame windows from the dataset's shards, and pooling of their features for the video encoder."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from rensou.schemas.tables import POOL5_SHAPE
from rensou.storage.dataset.reader import Dataset
from rensou.training.data.corpus import FrameWindows, IndexArray, compute_offsets, concatenate_ranges
from rensou.training.frames import (
    WINDOW_COLUMNS,
    FeatureArray,
    FrameFeatureReader,
    draw_derangement,
    resample_frames,
)
from rensou.training.neural.data.batches import FRAME_SOURCE_DTYPE, FrameBatch
from rensou.training.neural.settings import Step1Settings

_CHANNEL_COUNT, _MAP_SIZE, _ = POOL5_SHAPE


def convert_features(features: FeatureArray, grid_size: int | None) -> Tensor:
    """Return the video encoder's input: pooled pool5 features, or if `grid_size` is None, embeddings unchanged."""
    return pool_features(features, grid_size) if grid_size else torch.tensor(features)


def pool_features(pool5: NDArray[np.float16], grid_size: int) -> Tensor:
    """Average each channel over the whole map and over each grid cell: (frames, (1 + grid_size²) × 512).

    The signed square root of the means keeps a few large activations from dominating the rest.
    """
    feature_maps = torch.from_numpy(np.require(pool5, requirements=["C", "W"])).float()
    means = _build_pooling_matrix(grid_size) @ feature_maps.view(-1, _CHANNEL_COUNT, _MAP_SIZE * _MAP_SIZE).mT
    return means.abs().add_(1e-12).rsqrt_().mul_(means).flatten(1).half()  # five times as fast as sqrt


@functools.cache
def _build_pooling_matrix(grid_size: int) -> Tensor:
    one_hot_maps = torch.eye(_MAP_SIZE * _MAP_SIZE).view(-1, _MAP_SIZE, _MAP_SIZE)
    weights = [functional.adaptive_avg_pool2d(one_hot_maps, size).flatten(1) for size in (1, grid_size)]
    return torch.cat(weights, 1).T.contiguous()


@dataclass(frozen=True)
class LoadedWindows:
    """Window i is rows `offsets[i]` to `offsets[i + 1] - 1` of `features` and `sources`."""

    features: Tensor
    sources: NDArray[np.void]
    offsets: IndexArray

    def gather_batch(self, window_indices: IndexArray) -> FrameBatch:
        lengths = self.offsets[window_indices + 1] - self.offsets[window_indices]
        rows = concatenate_ranges(self.offsets[window_indices], lengths)
        features = self.features.index_select(0, torch.from_numpy(rows))
        return FrameBatch(features, torch.from_numpy(lengths), self.sources[rows])


class WindowReader:
    """Reads each pair's frames.

    With `settings.control`, a pair instead gets the frames of another pair, chosen once by `seed`. They are resampled
    to its own frame count, so that the content of the frames is the only difference.

    Attributes:
        source_rows: For each row of `windows`, the row whose frames it gets.
    """

    def __init__(
        self,
        dataset: Dataset,
        recording_ids: Sequence[str],
        windows: FrameWindows,
        settings: Step1Settings,
        seed: int = 0,
    ) -> None:
        self.windows, self.settings = windows, settings
        pair_count = len(windows.recording)
        self.source_rows = draw_derangement(pair_count, seed) if settings.control else np.arange(pair_count)
        self._feature_reader, self._recording_ids = FrameFeatureReader(dataset, settings.embeddings), recording_ids

    def get_window_lengths(self, rows: IndexArray) -> IndexArray:
        """Return the frame count of each pair at `rows`, after subsampling."""
        return np.asarray(self._get_frame_ranges(rows)[1].sum(1).clip(max=self.settings.max_frames))

    def read_windows(self, rows: IndexArray) -> LoadedWindows:
        """Read the windows of the pairs at `rows`. This is fastest if their `source_rows` are contiguous."""
        source_rows, lengths = self.source_rows[rows], self.get_window_lengths(rows)
        first_frames, frame_counts = self._get_frame_ranges(source_rows)
        full_lengths = frame_counts.sum(1)
        window_starts = np.repeat(compute_offsets(full_lengths)[:-1], lengths)
        kept_indices = window_starts + resample_frames(full_lengths, lengths)
        sources = np.zeros(len(kept_indices), FRAME_SOURCE_DTYPE)
        sources["frame"] = concatenate_ranges(first_frames.ravel(), frame_counts.ravel())[kept_indices]
        sources["recording"] = np.repeat(self.windows.recording[source_rows], lengths)
        order, features = np.argsort(sources["recording"], kind="stable"), torch.empty(0)
        for frame_rows in np.split(order, np.flatnonzero(np.diff(sources["recording"][order])) + 1):
            recording_id = self._recording_ids[sources["recording"][frame_rows[0]]]
            for indices, block, times in self._feature_reader.iter_features(recording_id, sources["frame"][frame_rows]):
                converted = convert_features(block, self.settings.pooling_grid)
                if not len(features):  # the width of embeddings is known only from the data
                    features = converted.new_empty(len(sources), converted.shape[1])
                features.numpy()[frame_rows[indices]] = converted.numpy()
                sources["time"][frame_rows[indices]] = times
        return LoadedWindows(features, sources, compute_offsets(lengths))

    def _get_frame_ranges(self, rows: IndexArray) -> tuple[IndexArray, IndexArray]:
        """Return the first frames and the frame counts, each (pairs, turns)."""
        first_frames, frame_counts = (
            np.stack([getattr(self.windows, column)[rows] for column in columns], 1, dtype=np.int64)
            for columns in zip(*WINDOW_COLUMNS[self.settings.window], strict=True)
        )
        return first_frames, frame_counts
