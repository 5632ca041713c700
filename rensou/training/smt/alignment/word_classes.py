"""Word clustering by the exchange algorithm (Kneser and Ney, 1993), the equivalent of GIZA++'s mkcls."""

import math

import numpy as np

from rensou.training.data.corpus import Sentences
from rensou.training.smt.hash_index import pack_keys, unpack_keys
from rensou.training.smt.kernels import Float64Array, Int32Array, Int64Array, jit_inline, jit_kernel, jit_subroutine

CLASS_COUNT = 50
BOUNDARY_CLASS = CLASS_COUNT  # the class of the sentence boundary
_MAX_PASSES = 10

_Adjacency = tuple[Int64Array, Int32Array, Float64Array]  # CSR format: offsets by word, adjacent words, bigram counts


def cluster_words(sentences: Sentences, vocabulary_size: int) -> Int32Array:
    """Return each word's class, chosen to maximise the likelihood of a class bigram model."""
    text = np.append(np.insert(sentences.ids, sentences.offsets[:-1], vocabulary_size), np.int32(vocabulary_size))
    # Bigrams of a word with itself are dropped: both tokens change class together, so they do not inform the choice.
    keys, integer_counts = np.unique(pack_keys(text[:-1], text[1:])[text[:-1] != text[1:]], return_counts=True)
    left, right = unpack_keys(keys)
    counts = integer_counts.astype(float)
    frequencies = np.bincount(left, counts, vocabulary_size + 1)[:vocabulary_size]
    words = np.argsort(-frequencies, kind="stable")[: np.count_nonzero(frequencies)]
    classes = np.append(np.full(vocabulary_size, CLASS_COUNT - 1, np.int32), np.int32(BOUNDARY_CLASS))
    classes[words[:CLASS_COUNT]] = np.arange(len(words[:CLASS_COUNT]))
    bigrams = np.zeros((CLASS_COUNT + 1, CLASS_COUNT + 1))
    np.add.at(bigrams, (classes[left], classes[right]), counts)
    unigrams = bigrams.sum(1)
    predecessors = _build_adjacency(right, left, counts, vocabulary_size)
    successors = _build_adjacency(left, right, counts, vocabulary_size)
    scratch = np.empty((3, CLASS_COUNT + 1))
    for _ in range(_MAX_PASSES):
        if not _run_exchange_pass(words, classes, predecessors, successors, bigrams, unigrams, scratch):
            break
    return classes[:vocabulary_size]


def _build_adjacency(
    words: Int32Array, adjacent_words: Int32Array, counts: Float64Array, vocabulary_size: int
) -> _Adjacency:
    order = np.argsort(words, kind="stable")
    return np.searchsorted(words[order], np.arange(vocabulary_size + 1)), adjacent_words[order], counts[order]


@jit_kernel
def _run_exchange_pass(
    words: Int64Array,
    classes: Int32Array,
    predecessors: _Adjacency,
    successors: _Adjacency,
    bigrams: Float64Array,
    unigrams: Float64Array,
    scratch: Float64Array,
) -> int:
    """Move each of `words` to its best class, updating the class `bigrams` and `unigrams`. Return the move count."""
    move_count = 0
    left_counts, right_counts, gains = scratch[0], scratch[1], scratch[2]
    for word in words:
        _count_adjacent_classes(predecessors, word, classes, left_counts)
        frequency = _count_adjacent_classes(successors, word, classes, right_counts)
        best_class = classes[word]
        _update_class_counts(bigrams, unigrams, best_class, left_counts, right_counts, -1.0)
        for word_class in range(CLASS_COUNT):
            bigram_gain = _compute_bigram_gain(bigrams, word_class, left_counts, right_counts)
            gains[word_class] = bigram_gain - 2 * _compute_nlogn_delta(unigrams[word_class], frequency)
        for word_class in range(CLASS_COUNT):
            if gains[word_class] > gains[best_class] + 1e-6:
                best_class = word_class
        _update_class_counts(bigrams, unigrams, best_class, left_counts, right_counts, 1.0)
        move_count += best_class != classes[word]
        classes[word] = best_class
    return move_count


@jit_subroutine
def _count_adjacent_classes(adjacency: _Adjacency, word: int, classes: Int32Array, class_counts: Float64Array) -> float:
    """Fill `class_counts` with the bigram counts of `word` by the adjacent word's class. Return their sum."""
    offsets, adjacent_words, counts = adjacency
    for word_class in range(len(class_counts)):
        class_counts[word_class] = 0.0
    total = 0.0
    for index in range(offsets[word], offsets[word + 1]):
        class_counts[classes[adjacent_words[index]]] += counts[index]
        total += counts[index]
    return total


@jit_inline
def _update_class_counts(
    bigrams: Float64Array,
    unigrams: Float64Array,
    word_class: int,
    left_counts: Float64Array,
    right_counts: Float64Array,
    sign: float,
) -> None:
    """Add a word's counts to `word_class` if `sign` is 1, or remove them if it is -1."""
    for other_class in range(len(left_counts)):
        bigrams[other_class, word_class] += sign * left_counts[other_class]
        bigrams[word_class, other_class] += sign * right_counts[other_class]
        unigrams[word_class] += sign * right_counts[other_class]


@jit_inline
def _compute_bigram_gain(
    bigrams: Float64Array, word_class: int, left_counts: Float64Array, right_counts: Float64Array
) -> float:
    gain = _compute_nlogn_delta(bigrams[word_class, word_class], left_counts[word_class] + right_counts[word_class])
    for other_class in range(len(left_counts)):
        if other_class != word_class:
            left_gain = _compute_nlogn_delta(bigrams[other_class, word_class], left_counts[other_class])
            gain += left_gain + _compute_nlogn_delta(bigrams[word_class, other_class], right_counts[other_class])
    return gain


@jit_inline
def _compute_nlogn_delta(count: float, increment: float) -> float:
    """Return the change in n log n when n increases from `count` by `increment`."""
    if increment == 0:
        return 0.0
    return (count + increment) * math.log(count + increment) - (count * math.log(count) if count > 0 else 0.0)
