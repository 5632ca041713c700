"""Lexical weights (Koehn et al., 2003): a phrase pair's score from word translation probabilities.

A consistent phrase pair contains all links of each of its words. A token's factor is therefore the same in every phrase
pair that contains it, and is computed once.
"""

import numpy as np

from rensou.training.data.corpus import Sentences
from rensou.training.smt.bitext import Bitext, WordAlignment
from rensou.training.smt.hash_index import HashIndex, pack_keys
from rensou.training.smt.kernels import Float32Array, Float64Array, Int32Array, Int64Array


def compute_lexical_factors(bitext: Bitext, alignment: WordAlignment) -> tuple[Float32Array, Float32Array]:
    """Return log(mean w(source | target) over its links) per source token, and the converse per target token."""
    links_per_pair = np.diff(alignment.offsets)
    sides = (bitext.source, bitext.target)
    token_indices = (
        np.repeat(bitext.source.offsets[:-1], links_per_pair) + alignment.source,
        np.repeat(bitext.target.offsets[:-1], links_per_pair) + alignment.target,
    )
    words = [side.ids[indices] for side, indices in zip(sides, token_indices, strict=True)]
    counts = np.repeat(bitext.counts, links_per_pair)
    word_pair_ids = HashIndex().add_keys(pack_keys(*words))
    joint_counts = np.bincount(word_pair_ids, counts).astype(np.float32)[word_pair_ids]
    null_counts = [_count_unaligned(bitext, side, indices) for side, indices in zip(sides, token_indices, strict=True)]
    totals = [np.bincount(words[side], counts, bitext.vocabulary_size) + null_counts[side] for side in range(2)]
    return (
        _compute_log_factors(bitext.source.ids, token_indices[0], joint_counts / totals[1][words[1]], null_counts[0]),
        _compute_log_factors(bitext.target.ids, token_indices[1], joint_counts / totals[0][words[0]], null_counts[1]),
    )


def _count_unaligned(bitext: Bitext, side: Sentences, aligned_indices: Int64Array) -> Float64Array:
    """Return the number of unaligned occurrences of each word in `side`."""
    counts = np.repeat(bitext.counts, side.lengths)
    counts[aligned_indices] = 0
    return np.bincount(side.ids, counts, bitext.vocabulary_size).astype(float)


def _compute_log_factors(
    word_ids: Int32Array, aligned_indices: Int64Array, link_probabilities: Float64Array, null_counts: Float64Array
) -> Float32Array:
    link_counts = np.bincount(aligned_indices, minlength=len(word_ids))
    factors = (null_counts / max(null_counts.sum(), 1)).astype(np.float32)[word_ids]  # w(word | NULL)
    probability_sums = np.bincount(aligned_indices, link_probabilities, len(word_ids))
    np.divide(probability_sums, link_counts, out=factors, where=link_counts > 0)
    return np.log(factors)
