"""A cache of language model scores at phrase boundaries.

The hundreds of hypotheses in a stack end in only a few dozen distinct words, so each span's options are scored once per
unigram context. That score is exact unless the model contains the phrase's first word in a longer context, which is
rare. An upper bound over all longer contexts is cached with it.
"""

from typing import Any, NamedTuple

import numpy as np

from rensou.training.smt.decoding.translation_options import TranslationOptions
from rensou.training.smt.kernels import Float64Array, Int64Array, RecordArray, jit_inline, make_record_dtype, to_int64
from rensou.training.smt.lm.language_model import LanguageModel, find_longest_match
from rensou.training.smt.settings import MAX_PHRASE_LENGTH

_ROW_COUNT = 1 << 12
# `upper_bound` bounds the option's total weighted score, not only the language model term.
_ENTRY_DTYPE = make_record_dtype(upper_bound=np.float64, lm_score=np.float64, lm_state=np.int64)


class BoundaryCache(NamedTuple):
    keys: Int64Array  # (row,): the cache is direct-mapped, so a colliding key evicts the row
    upper_bounds: Float64Array  # (row, orientation): the maximum over the span's options, including reordering scores
    entries: RecordArray  # (row, option)


def create_boundary_cache(options: TranslationOptions) -> BoundaryCache:
    max_option_count = (options.spans["options_end"] - options.spans["options_start"]).max()
    return BoundaryCache(
        keys=np.full(_ROW_COUNT, -1, np.int64),
        upper_bounds=np.empty((_ROW_COUNT, 3)),
        entries=np.empty((_ROW_COUNT, max_option_count), _ENTRY_DTYPE),
    )


@jit_inline
def get_cache_row(
    cache: BoundaryCache,
    options: TranslationOptions,
    model: LanguageModel,
    lm_weight: float,
    context: int,
    start: int,
    length: int,
) -> int:
    """Return the row for the span (`start`, `length`) after language model state `context`, filling it on a miss."""
    key = context << 32 | start * MAX_PHRASE_LENGTH + length
    row = (key * 0x2545F4914F6CDD1D >> 44) & (_ROW_COUNT - 1)
    if cache.keys[row] == key:
        return row
    cache.keys[row] = key
    span = options.spans[start, length - 1]
    for orientation in range(3):
        cache.upper_bounds[row, orientation] = -np.inf
    for option_index in range(span.options_start, span.options_end):
        option, entry = options.entries[option_index], cache.entries[row, option_index - span.options_start]
        entry.lm_score, lm_upper_bound, entry.lm_state = score_boundary(model, context, option)
        entry.upper_bound = option.score + lm_weight * lm_upper_bound if lm_weight >= 0 else np.inf
        for orientation in range(3):
            upper_bound = entry.upper_bound + option.reordering_previous[orientation]
            cache.upper_bounds[row, orientation] = max(cache.upper_bounds[row, orientation], upper_bound)
    return row


@jit_inline
def score_boundary(model: LanguageModel, state: int, option: Any) -> tuple[float, float, int]:
    """Score the words of `option` that depend on `state`. Return the score, its upper bound and the next state."""
    score = upper_bound = 0.0
    for position in range(min(option.length, model.order - 1)):
        backoff, node = find_longest_match(model, state, option.words[position])
        score += backoff + model.ngrams[node].probability
        upper_bound += backoff + model.ngrams[node].ceiling
        state = to_int64(model.ngrams[node].state)
    return score, upper_bound, option.lm_state if option.length >= model.order else state
