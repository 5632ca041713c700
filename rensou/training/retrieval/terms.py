"""Term extraction. An utterance's terms are its words, its units and its unit bigrams.

A unit is a character in scripts without spaces, and a word otherwise. Units are invariant to two common recognition
errors: shifted word boundaries and confusion of hiragana with katakana. A term is a 64-bit hash, so queries need no
vocabulary.
"""

from collections.abc import Sequence

import numpy as np
import xxhash
from numpy.typing import NDArray

from rensou.training.data.corpus import IndexArray, Sentences, compute_offsets, concatenate_ranges
from rensou.transforms.text import has_unspaced_script

HashArray = NDArray[np.uint64]

HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # odd, so multiplication modulo 2**64 is a bijection
_TO_HIRAGANA = {code: code - ord("ァ") + ord("ぁ") for code in range(ord("ァ"), ord("ヶ") + 1)}


class TermExtractor:
    def __init__(self, words: Sequence[str]) -> None:
        units_by_word = [_split_units(word) for word in words]
        self.word_terms = _hash_strings(words, seed=1)
        self._unit_terms = _hash_strings([unit for units in units_by_word for unit in units], seed=2)
        self._unit_offsets = compute_offsets(np.array([len(units) for units in units_by_word], np.int64))

    def extract_terms(self, sentences: Sentences) -> tuple[IndexArray, HashArray]:
        """Return the sentence index and the hash of every term occurrence, including duplicates."""
        word_rows = np.repeat(np.arange(len(sentences)), sentences.lengths)
        starts = self._unit_offsets[sentences.ids]
        unit_counts = self._unit_offsets[sentences.ids + 1] - starts
        units, unit_rows = self._unit_terms[concatenate_ranges(starts, unit_counts)], np.repeat(word_rows, unit_counts)
        in_same_sentence = unit_rows[1:] == unit_rows[:-1]
        bigrams = (units[:-1] * HASH_MULTIPLIER + units[1:])[in_same_sentence]
        return (
            np.concatenate([word_rows, unit_rows, unit_rows[1:][in_same_sentence]]),
            np.concatenate([self.word_terms[sentences.ids], units, bigrams]),
        )


def _split_units(word: str) -> Sequence[str]:
    normalised = word.casefold().translate(_TO_HIRAGANA)
    return normalised if has_unspaced_script(word) else [normalised]


def _hash_strings(texts: Sequence[str], seed: int) -> HashArray:
    return np.array([xxhash.xxh3_64_intdigest(text.encode(errors="replace"), seed) for text in texts], np.uint64)


def deduplicate_terms(sentence_indices: IndexArray, terms: HashArray) -> tuple[HashArray, IndexArray, IndexArray]:
    """Return the sorted distinct terms, and the sorted distinct (term index, sentence index) pairs as two arrays."""
    distinct_terms, term_indices = np.unique(terms, return_inverse=True)
    packed_pairs = np.sort(term_indices << 32 | sentence_indices)
    packed_pairs = packed_pairs[np.diff(packed_pairs, prepend=-1) != 0]
    return distinct_terms, packed_pairs >> 32, packed_pairs & 0xFFFFFFFF
