"""The parallel training corpus: each recognition candidate paired with its response (the paper's Figure 3)."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rensou.training.data.corpus import PairArrays, Sentences, compute_offsets
from rensou.training.smt.kernels import Float64Array, Int32Array, Int64Array


@dataclass(frozen=True, eq=False)
class Bitext:
    """Deduplicated sentence pairs, with the number of occurrences of each in `counts`."""

    source: Sentences
    target: Sentences
    counts: Float64Array
    vocabulary_size: int  # source and target share one vocabulary

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def cell_offsets(self) -> Int64Array:
        """Offset of each sentence pair's alignment matrix. A cell is one (source position, target position)."""
        return compute_offsets(self.source.lengths * self.target.lengths)


def build_bitext(pairs: PairArrays, vocabulary_size: int) -> Bitext:
    pair_indices = pairs.candidate_pair_indices
    keys = assign_sentence_ids(pairs.candidates) * len(pairs) + assign_sentence_ids(pairs.responses)[pair_indices]
    _, rows, counts = np.unique(keys, return_index=True, return_counts=True)
    source, target = pairs.candidates.take(rows), pairs.responses.take(pair_indices[rows])
    return Bitext(source, target, counts.astype(float), vocabulary_size)


def assign_sentence_ids(sentences: Sentences) -> Int64Array:
    """Return one ID per sentence. Identical sentences get the same ID."""
    data, byte_offsets = sentences.ids.tobytes(), (sentences.offsets * sentences.ids.itemsize).tolist()
    ids: dict[bytes, int] = {}
    byte_ranges = itertools.pairwise(byte_offsets)
    return np.array([ids.setdefault(data[start:end], len(ids)) for start, end in byte_ranges], np.int64)


def iter_row_ranges(offsets: Int64Array, batch_size: int) -> Iterator[tuple[int, int]]:
    """Yield half-open row ranges of about `batch_size` elements each, to bound the size of temporary arrays."""
    boundaries = np.searchsorted(offsets, np.arange(0, offsets[-1], batch_size))
    return itertools.pairwise(sorted({0, *boundaries.tolist(), len(offsets) - 1}))


@dataclass(frozen=True, eq=False)
class WordAlignment:
    """Alignment links as sentence-relative positions. Pair p has the links `offsets[p] : offsets[p + 1]`."""

    source: Int32Array
    target: Int32Array
    offsets: Int64Array


def concatenate_alignments(bitext: Bitext, alignments: list[WordAlignment]) -> tuple[Bitext, WordAlignment]:
    """Repeat `bitext` once per alignment, dividing each pair's count equally among the copies."""
    if len(alignments) == 1:
        return bitext, alignments[0]
    rows = np.tile(np.arange(len(bitext)), len(alignments))
    counts = bitext.counts[rows] / len(alignments)
    concatenated = WordAlignment(
        np.concatenate([alignment.source for alignment in alignments]),
        np.concatenate([alignment.target for alignment in alignments]),
        compute_offsets(np.concatenate([np.diff(alignment.offsets) for alignment in alignments])),
    )
    return Bitext(bitext.source.take(rows), bitext.target.take(rows), counts, bitext.vocabulary_size), concatenated
