"""The textual and visual context vectors that step1 extracts as the training data of step2."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rensou.training.data.corpus import IndexArray, compute_offsets, concatenate_ranges
from rensou.training.neural.data.arrays import create_array, open_array
from rensou.training.neural.data.batches import Batch
from rensou.training.neural.data.loader import SplitView
from rensou.training.neural.modules.attention import build_padding_mask
from rensou.training.neural.settings import require_value

_BLOCK_TOKEN_COUNT = 1 << 14


class ContextStore:
    """One split's (tokens, 2, hidden_size) array file: C^txt and C^vis per response token, end token included."""

    def __init__(self, directory: Path, split: SplitView) -> None:
        self._path = directory / f"contexts-{split.name}.npy"
        self._first_row = split.rows.start
        self._offsets = compute_offsets(split.get_response_lengths(np.arange(len(split))))

    def create_files(self, hidden_size: int) -> None:
        create_array(self._path, (int(self._offsets[-1]), 2, hidden_size), np.float16)
        np.save(self._path.with_name(f"{self._path.stem}-offsets.npy"), self._offsets)

    def write_batch(self, batch: Batch, textual: Tensor, visual: Tensor) -> None:
        vectors = torch.stack([textual, visual], 2)[_build_token_mask(batch)]
        open_array(self._path, writable=True)[self._get_token_rows(batch)] = vectors.half().cpu().numpy()

    def read_batch(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the padded textual and visual sequences, each (pairs, tokens, hidden_size)."""
        stored = open_array(self._path)[self._get_token_rows(batch)]
        vectors = torch.from_numpy(stored).to(batch.responses.device).float()
        padded = vectors.new_zeros(*batch.responses.shape, *vectors.shape[1:])
        padded[_build_token_mask(batch)] = vectors
        return padded[:, :, 0], padded[:, :, 1]

    def compute_moments(self) -> tuple[Tensor, Tensor]:
        """Return the mean and standard deviation, each (2, hidden_size). As in the loss, pairs have equal weight."""
        lengths, token_count = np.diff(self._offsets), int(self._offsets[-1])
        sums = torch.zeros(2, *open_array(self._path).shape[1:], dtype=torch.float64)
        for start in range(0, token_count, _BLOCK_TOKEN_COUNT):
            rows = np.arange(start, min(start + _BLOCK_TOKEN_COUNT, token_count))
            weights = torch.from_numpy(1 / lengths[np.searchsorted(self._offsets, rows, "right") - 1] / len(lengths))
            vectors = torch.from_numpy(open_array(self._path)[rows]).double()
            sums[0] += torch.tensordot(weights, vectors, 1)
            sums[1] += torch.tensordot(weights, vectors.square_(), 1)
        return sums[0].float(), (sums[1] - sums[0] ** 2).clamp(min=0).sqrt().float()

    def _get_token_rows(self, batch: Batch) -> IndexArray:
        indices = require_value(batch.rows) - self._first_row
        return concatenate_ranges(self._offsets[indices], self._offsets[indices + 1] - self._offsets[indices])


def compute_squared_error(predicted: Tensor, visual: Tensor, lengths: Tensor) -> Tensor:
    """Return equation 1 of the paper: each pair's mean squared error over its tokens."""
    errors = (predicted.float() - visual).square().sum(2).masked_fill(build_padding_mask(lengths, visual.shape[1]), 0)
    return errors.sum(1) / lengths


def _build_token_mask(batch: Batch) -> Tensor:
    return ~build_padding_mask(batch.response_lengths, batch.responses.shape[1])
