"""Batches of pairs as padded tensors."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rensou.training.data.corpus import IndexArray, Sentences
from rensou.training.neural.data.vocabulary import END_ID

FRAME_SOURCE_DTYPE = np.dtype([("recording", np.int32), ("frame", np.int32), ("time", np.float64)])
# Attention allocates one vector per (reply token, input token or frame). This limit bounds the memory of a batch.
MAX_ATTENTION_CELLS = 1 << 18


@dataclass(frozen=True)
class FrameBatch:
    features: Tensor  # (frames, feature size): the concatenated windows of all pairs
    lengths: Tensor
    sources: NDArray[np.void] | None = None  # one FRAME_SOURCE_DTYPE record per frame


@dataclass(frozen=True)
class Batch:
    utterances: Tensor  # (pairs, tokens)
    utterance_lengths: Tensor
    responses: Tensor  # (pairs, tokens), each terminated by END_ID
    response_lengths: Tensor
    frames: FrameBatch | None = None
    split: str = ""
    rows: IndexArray | None = None  # indices into the split's `PairArrays`

    @classmethod
    def from_sentences(cls, utterances: Sentences, responses: Sentences, frames: FrameBatch | None = None) -> Self:
        return cls(*_pad_sentences(utterances, 0), *_pad_sentences(responses, 1), frames)

    def __len__(self) -> int:
        return len(self.utterances)

    def to(self, device: torch.device) -> Self:
        tensors = {name: value.to(device) for name, value in vars(self).items() if isinstance(value, Tensor)}
        frames = self.frames and FrameBatch(
            self.frames.features.to(device), self.frames.lengths.to(device), self.frames.sources
        )
        return replace(self, frames=frames, **tensors)  # type: ignore[arg-type]


def partition_into_batches(
    order: IndexArray, batch_size: int, input_lengths: IndexArray, output_lengths: IndexArray
) -> list[IndexArray]:
    """Split `order` evenly into batches of at most `batch_size`, and halve any that exceed MAX_ATTENTION_CELLS."""

    def split_oversized(batch: IndexArray) -> list[IndexArray]:
        cell_count = len(batch) * input_lengths[batch].max() * output_lengths[batch].max()
        if len(batch) == 1 or cell_count <= MAX_ATTENTION_CELLS:
            return [batch]
        return [sub_batch for half in np.array_split(batch, 2) for sub_batch in split_oversized(half)]

    batches = np.array_split(order, -(-len(order) // batch_size)) if len(order) else []
    return [sub_batch for batch in batches for sub_batch in split_oversized(batch)]


def _pad_sentences(sentences: Sentences, end_token_count: int) -> tuple[Tensor, Tensor]:
    lengths = sentences.lengths
    padded = np.full((len(lengths), lengths.max() + end_token_count), END_ID, np.int64)
    padded[np.arange(padded.shape[1]) < lengths[:, None]] = sentences.ids
    return torch.from_numpy(padded), torch.from_numpy(lengths + end_token_count)
