"""The tuning objective: corpus BLEU from additive sufficient statistics, with an optional copy penalty."""

import numpy as np

from rensou.training.data.corpus import Sentences
from rensou.training.smt.kernels import (
    BoolArray,
    Float64Array,
    Int32Array,
    Int64Array,
    jit_inline,
    jit_kernel,
    jit_subroutine,
)

BLEU_ORDER = 4
# Column indices of the sufficient statistics. MATCHES and NGRAMS each start a block of BLEU_ORDER columns.
MATCHES, NGRAMS = 0, BLEU_ORDER
REFERENCE_LENGTH, COPIED_WORDS, REFERENCE_COPIED_WORDS, NEAR_COPIES, REFERENCE_NEAR_COPIES, SENTENCES = range(8, 14)
STATISTIC_COUNT = SENTENCES + 1
_NEAR_COPY_THRESHOLD = 0.7  # minimum Jaccard similarity to the source sentence
_SMOOTHING = 0.01  # a small dev set may have no 4-gram match, which would make unsmoothed BLEU 0 for all weights
_COPY_PENALTY_STRENGTH = 10


def compute_statistics(hypotheses: Sentences, reference: Int32Array, source: Int32Array) -> Int32Array:
    """Return one row of sufficient statistics per hypothesis."""
    statistics = np.zeros((len(hypotheses), STATISTIC_COUNT), np.int32)
    is_matched = np.empty(len(reference), np.bool_)
    _fill_statistics(hypotheses.ids, hypotheses.offsets, reference, source, is_matched, statistics)
    return statistics


def compute_smoothed_bleu(totals: Float64Array) -> Float64Array:
    """Return BLEU (0 to 100) for each row of summed statistics in `totals`."""
    match_counts, ngram_counts = totals[..., MATCHES:NGRAMS], totals[..., NGRAMS:REFERENCE_LENGTH]
    log_precision = np.log((match_counts + _SMOOTHING) / (ngram_counts + _SMOOTHING)).mean(-1)
    log_brevity_penalty = np.minimum(1 - totals[..., REFERENCE_LENGTH] / totals[..., NGRAMS], 0)
    scores: Float64Array = 100 * np.exp(log_precision + log_brevity_penalty)
    return scores


def compute_copy_penalised_bleu(totals: Float64Array) -> Float64Array:
    """Return BLEU, penalised where the rate of copied words or of near copies exceeds that of the references.

    Plain BLEU would tune the copy guard away, because a copy of the source shares many n-grams with the reference.
    """
    reference_word_rate = totals[..., REFERENCE_COPIED_WORDS] / totals[..., REFERENCE_LENGTH]
    excess_word_rate = totals[..., COPIED_WORDS] / totals[..., NGRAMS] - reference_word_rate
    excess_sentence_rate = (totals[..., NEAR_COPIES] - totals[..., REFERENCE_NEAR_COPIES]) / totals[..., SENTENCES]
    excess_rate = np.maximum(excess_word_rate, 0) + np.maximum(excess_sentence_rate, 0)
    scores: Float64Array = compute_smoothed_bleu(totals) * np.exp(-_COPY_PENALTY_STRENGTH * excess_rate)
    return scores


@jit_kernel
def _fill_statistics(
    word_ids: Int32Array,
    offsets: Int64Array,
    reference: Int32Array,
    source: Int32Array,
    is_matched: BoolArray,
    statistics: Int32Array,
) -> None:
    reference_copying = _measure_copying(reference, source)
    for row in range(len(statistics)):
        hypothesis = word_ids[offsets[row] : offsets[row + 1]]
        for n in range(1, BLEU_ORDER + 1):
            statistics[row, MATCHES + n - 1] = _count_matches(hypothesis, reference, n, is_matched)
            statistics[row, NGRAMS + n - 1] = max(len(hypothesis) - n + 1, 0)
        statistics[row, REFERENCE_LENGTH], statistics[row, SENTENCES] = len(reference), 1
        statistics[row, COPIED_WORDS], statistics[row, NEAR_COPIES] = _measure_copying(hypothesis, source)
        statistics[row, REFERENCE_COPIED_WORDS], statistics[row, REFERENCE_NEAR_COPIES] = reference_copying


@jit_inline
def _count_matches(hypothesis: Int32Array, reference: Int32Array, n: int, is_matched: BoolArray) -> int:
    """Return the clipped n-gram match count: each n-gram of `reference` is matched at most once."""
    for j in range(len(reference)):
        is_matched[j] = False
    match_count = 0
    for i in range(len(hypothesis) - n + 1):
        for j in range(len(reference) - n + 1):
            prefix_length = 0
            while prefix_length < n and hypothesis[i + prefix_length] == reference[j + prefix_length]:
                prefix_length += 1
            if prefix_length == n and not is_matched[j]:
                is_matched[j] = True
                match_count += 1
                break
    return match_count


@jit_subroutine
def _measure_copying(target: Int32Array, source: Int32Array) -> tuple[int, bool]:
    """Return the number of `target` words that occur in `source`, and whether `target` is a near copy of `source`."""
    copy_count = intersection_size = union_size = 0
    for position, word in enumerate(target):
        is_copy, is_first = _contains_word(source, word), not _contains_word(target[:position], word)
        copy_count += is_copy
        intersection_size += is_copy and is_first
        union_size += is_first and not is_copy
    for position, word in enumerate(source):
        union_size += not _contains_word(source[:position], word)
    return copy_count, intersection_size >= _NEAR_COPY_THRESHOLD * union_size


@jit_inline
def _contains_word(words: Int32Array, query: int) -> bool:
    match_count = 0
    for word in words:
        match_count += word == query
    return match_count > 0
