"""Translation options of a source sentence: the best target phrases and the future score estimate of each span."""

from typing import Any, NamedTuple

import numpy as np

from rensou.training.smt.decoding.heap import HEAP_ENTRY_DTYPE, pop_min, push_item, replace_min
from rensou.training.smt.features import (
    COPY_PENALTY,
    LANGUAGE_MODEL,
    PHRASE_PENALTY,
    PHRASE_SCORE_COUNT,
    REORDERING_NEXT,
    REORDERING_PREVIOUS,
    UNKNOWN_PENALTY,
    UNKNOWN_WORD_SCORE,
    WORD_PENALTY,
)
from rensou.training.smt.hash_index import NOT_FOUND, ROOT, find_id, unpack_key
from rensou.training.smt.kernels import (
    Float64Array,
    Int32Array,
    Int64Array,
    RecordArray,
    jit_inline,
    jit_kernel,
    jit_subroutine,
    make_record_dtype,
    to_int64,
)
from rensou.training.smt.lm.language_model import LanguageModel, score_word
from rensou.training.smt.phrases.phrase_table import PhraseTable
from rensou.training.smt.settings import MAX_PHRASE_LENGTH

PASS_THROUGH = -1  # the `pair_index` of an option that copies an unknown source word
EMPTY_OPTION = 0  # the index of a zero-length option, which precedes the first phrase

_OPTION_DTYPE = make_record_dtype(
    score=np.float64,  # the weighted sum of all context-independent feature values
    reordering_previous=(np.float64, 3),  # weighted reordering scores, by orientation
    reordering_next=(np.float64, 3),
    words=(np.int32, MAX_PHRASE_LENGTH),  # target word IDs
    length=np.int32,  # target length
    start=np.int32,  # source span
    end=np.int32,
    pair_index=np.int32,  # index into the phrase table, or PASS_THROUGH
    copy_count=np.int32,
    lm_state=np.int32,  # the state after the phrase; valid only if `length` is at least the language model's order
    representative=np.int32,  # the span's first option with the same `reordering_next`, used for recombination
)
_SPAN_DTYPE = make_record_dtype(options_start=np.int64, options_end=np.int64)


class TranslationOptions(NamedTuple):
    entries: RecordArray
    spans: RecordArray  # (start, length - 1): the span's range in `entries`
    future_scores: Float64Array  # (start, end): the best estimated score for translating the span


def collect_options(
    table: PhraseTable, model: LanguageModel, weights: Float64Array, source: Int32Array, table_limit: int
) -> TranslationOptions:
    """Return up to `table_limit` options per span of `source`, in which unknown words have negative IDs."""
    source_length = len(source)
    options = TranslationOptions(
        entries=np.zeros(1 + source_length * min(source_length, MAX_PHRASE_LENGTH) * table_limit, _OPTION_DTYPE),
        spans=np.zeros((source_length, MAX_PHRASE_LENGTH), _SPAN_DTYPE),
        future_scores=np.full((source_length + 1, source_length + 1), -np.inf),
    )
    _fill_options(table, model, weights, source, np.empty(table_limit, HEAP_ENTRY_DTYPE), options)
    return options


@jit_kernel
def _fill_options(
    table: PhraseTable,
    model: LanguageModel,
    weights: Float64Array,
    source: Int32Array,
    heap: RecordArray,
    options: TranslationOptions,
) -> None:
    option_count = EMPTY_OPTION + 1
    for start in range(len(source)):
        node = to_int64(ROOT)
        for end in range(start + 1, min(start + MAX_PHRASE_LENGTH, len(source)) + 1):
            if node != NOT_FOUND:
                word = source[end - 1]
                node = find_id(table.source_slots, table.source_keys, node, word) if word >= 0 else NOT_FOUND
            pair_count = _select_best_pairs(table, weights, source, node, heap) if node != NOT_FOUND else 0
            if pair_count == 0 and end == start + 1:
                heap[0].item, pair_count = PASS_THROUGH, 1
            span = options.spans[start, end - start - 1]
            span.options_start, span.options_end = option_count, option_count + pair_count
            option_count += pair_count
            for heap_size in range(pair_count, 0, -1):
                option = options.entries[span.options_start + heap_size - 1]
                option.start, option.end, option.pair_index = start, end, pop_min(heap, heap_size)
                _initialise_option(table, weights, source, option)
                estimate = _add_lm_score(model, weights[LANGUAGE_MODEL], option)
                options.future_scores[start, end] = max(options.future_scores[start, end], estimate)
            _assign_representatives(options.entries, span)
    _combine_future_scores(options.future_scores)


@jit_inline
def _select_best_pairs(
    table: PhraseTable, weights: Float64Array, source: Int32Array, node: int, heap: RecordArray
) -> int:
    """Fill `heap` with the pairs of source trie `node` that have the best context-free scores. Return its size."""
    size = to_int64(0)
    for pair_index in range(table.offsets[node], table.offsets[node + 1]):
        pair = table.pairs[pair_index]
        score = _compute_translation_score(pair, weights) + weights[LANGUAGE_MODEL] * pair.fluency
        if size == len(heap) and score - min(weights[COPY_PENALTY], 0.0) * pair.length <= heap[0].key:
            continue
        if weights[COPY_PENALTY]:
            score -= weights[COPY_PENALTY] * _count_copies(table.target_keys, pair.target, source)
        if size < len(heap):
            push_item(heap, size, score, pair_index)
            size += 1
        elif score > heap[0].key:
            replace_min(heap, size, score, pair_index)
    return size


@jit_inline
def _compute_translation_score(pair: Any, weights: Float64Array) -> float:
    score: float = weights[PHRASE_PENALTY] - weights[WORD_PENALTY] * pair.length
    for feature in range(PHRASE_SCORE_COUNT):
        score += weights[feature] * pair.scores[feature]
    return score


@jit_subroutine
def _count_copies(target_keys: Int64Array, node: int, source: Int32Array) -> int:
    """Return the number of words of target phrase `node` that occur in `source`."""
    copy_count = 0
    while node != ROOT:
        node, target_word = unpack_key(target_keys[node])
        for source_word in source:
            if source_word == target_word:
                copy_count += 1
                break
    return copy_count


@jit_inline
def _initialise_option(table: PhraseTable, weights: Float64Array, source: Int32Array, option: Any) -> None:
    """Set the target words and the scores of `option`, except the language model score, from its `pair_index`."""
    if option.pair_index == PASS_THROUGH:
        option.words[0], option.length = source[option.start], 1
        option.score = weights[PHRASE_PENALTY] - weights[WORD_PENALTY] + weights[UNKNOWN_PENALTY] * UNKNOWN_WORD_SCORE
        return
    pair = table.pairs[option.pair_index]
    node = pair.target
    for position in range(pair.length - 1, -1, -1):
        node, option.words[position] = unpack_key(table.target_keys[node])
    option.length, option.copy_count = pair.length, _count_copies(table.target_keys, pair.target, source)
    option.score = _compute_translation_score(pair, weights) - weights[COPY_PENALTY] * option.copy_count
    reordering = table.reordering[option.pair_index]
    for orientation in range(3):
        option.reordering_previous[orientation] = weights[REORDERING_PREVIOUS + orientation] * reordering[orientation]
        option.reordering_next[orientation] = weights[REORDERING_NEXT + orientation] * reordering[3 + orientation]


@jit_inline
def _add_lm_score(model: LanguageModel, lm_weight: float, option: Any) -> float:
    """Add to `option.score` the language model scores of the words whose full context is inside the phrase.

    Return the option's future score estimate, which also includes lower-order scores for the remaining words.
    """
    prefix_estimate = 0.0
    for position in range(option.length):
        score, option.lm_state = score_word(model, to_int64(option.lm_state), option.words[position])
        if position >= model.order - 1:
            option.score += lm_weight * score
        else:
            prefix_estimate += score
    estimate: float = option.score + lm_weight * prefix_estimate
    return estimate


@jit_inline
def _assign_representatives(options: RecordArray, span: Any) -> None:
    for option_index in range(span.options_start, span.options_end):
        option = options[option_index]
        option.representative = span.options_start
        while _has_different_scores(options[option.representative].reordering_next, option.reordering_next):
            option.representative += 1


@jit_inline
def _has_different_scores(left: Float64Array, right: Float64Array) -> bool:
    is_different: bool = left[0] != right[0] or left[1] != right[1] or left[2] != right[2]
    return is_different


@jit_inline
def _combine_future_scores(scores: Float64Array) -> None:
    """Set each span's future score to the maximum over its segmentations, by dynamic programming."""
    source_length = len(scores) - 1
    for start in range(source_length, -1, -1):
        scores[start, start] = 0.0
        for middle in range(start + 1, min(start + MAX_PHRASE_LENGTH, source_length) + 1):
            for end in range(middle + 1, source_length + 1):
                scores[start, end] = max(scores[start, end], scores[start, middle] + scores[middle, end])
