"""Automatic activation of the copy guard. In dialogue a word aligns best with itself, so plain SMT copies its input."""

import numpy as np

from rensou.training.data.corpus import PairArrays

_SAME_LANGUAGE_THRESHOLD = 0.5


def compute_unigram_overlap(pairs: PairArrays, vocabulary_size: int) -> float:
    """Return the overlap of the two sides' unigram distributions: near 1 for dialogue, near 0 for translation."""
    sides = (pairs.utterances.ids, pairs.responses.ids)
    return float(np.minimum(*(np.bincount(ids, minlength=vocabulary_size) / len(ids) for ids in sides)).sum())


def needs_copy_guard(pairs: PairArrays, vocabulary_size: int) -> bool:
    """Return True for a monolingual corpus. Across languages, shared words are names or punctuation to be copied."""
    return compute_unigram_overlap(pairs, vocabulary_size) >= _SAME_LANGUAGE_THRESHOLD
