"""Stack decoding (Koehn, 2004), with Moses's reordering constraints.

Most expansions are pruned by an upper bound on their score before the language model is queried. The bound is
admissible, so every stack ends with the same hypotheses as under exhaustive scoring.
"""

from typing import Any, NamedTuple

import numpy as np

from rensou.training.smt.decoding.boundary_cache import (
    BoundaryCache,
    create_boundary_cache,
    get_cache_row,
    score_boundary,
)
from rensou.training.smt.decoding.stack import (
    HYPOTHESIS_DTYPE,
    NO_INDEX,
    SearchGraph,
    add_hypothesis,
    close_stack,
    create_search_graph,
    open_stack,
)
from rensou.training.smt.decoding.translation_options import TranslationOptions
from rensou.training.smt.features import DISTORTION, LANGUAGE_MODEL, get_orientation
from rensou.training.smt.kernels import Float64Array, RecordArray, jit_inline, jit_kernel, to_int64
from rensou.training.smt.lm.language_model import (
    LanguageModel,
    back_off_to_unigram,
    get_initial_state,
    may_contain_word,
    score_sentence_end,
)
from rensou.training.smt.settings import MAX_PHRASE_LENGTH

_INITIAL_EDGES_PER_NODE = 32  # the search restarts with a larger edge buffer on overflow


class _SearchContext(NamedTuple):
    options: TranslationOptions
    model: LanguageModel
    cache: BoundaryCache
    lm_weight: float
    distortion_weight: float
    distortion_limit: int


def run_stack_search(
    options: TranslationOptions,
    model: LanguageModel,
    weights: Float64Array,
    beam: int,
    distortion_limit: int,
    keep_all_edges: bool,
) -> SearchGraph:
    source_length, cache = len(options.spans), create_boundary_cache(options)
    context = _SearchContext(options, model, cache, weights[LANGUAGE_MODEL], weights[DISTORTION], distortion_limit)
    edge_capacity = source_length * beam * _INITIAL_EDGES_PER_NODE
    while True:
        graph = create_search_graph(source_length, beam, edge_capacity, keep_all_edges)
        if _fill_stacks(graph, context, np.zeros(1, HYPOTHESIS_DTYPE)):
            return graph
        edge_capacity *= 4


@jit_kernel
def _fill_stacks(graph: SearchGraph, context: _SearchContext, scratch: RecordArray) -> bool:
    """Fill all stacks in order. Return False if `graph.edges` overflowed."""
    source_length, beam = len(context.options.spans), len(graph.heap)
    initial = graph.nodes[0]
    initial.lm_state, initial.best_edge, graph.stacks[0, 0] = get_initial_state(context.model), NO_INDEX, 0
    for covered_count in range(1, source_length + 1):
        open_stack(graph, covered_count, beam if covered_count < source_length or graph.keep_all_edges else 1)
        # Expand the top-ranked hypotheses of all earlier stacks first, to raise the pruning threshold early.
        for rank in range(beam):
            for length in range(1, min(covered_count, MAX_PHRASE_LENGTH) + 1):
                node_index = graph.stacks[covered_count - length, rank]
                if node_index != NO_INDEX and not _expand_hypothesis(graph, context, node_index, length, scratch[0]):
                    return False
        close_stack(graph, covered_count)
    return True


@jit_inline
def _expand_hypothesis(
    graph: SearchGraph, context: _SearchContext, node_index: int, length: int, successor: Any
) -> bool:
    """Expand a hypothesis by every reachable source span of `length` words. Return False on edge buffer overflow.

    `successor` is a scratch hypothesis record.
    """
    options, model, cache, lm_weight, distortion_weight, distortion_limit = context
    node, stack = graph.nodes[node_index], graph.current_stack[0]
    previous, first_gap = options.entries[node.last_option], node.first_gap
    unigram_state, backoff, follower_mask = back_off_to_unigram(model, to_int64(node.lm_state))
    # A phrase that skips the first gap must end within `distortion_limit` of it, so that the jump back is allowed.
    max_start = min(
        max(first_gap, first_gap + distortion_limit - length),
        previous.end + distortion_limit,
        len(options.spans) - length,
    )
    for start in range(max(first_gap, previous.end - distortion_limit), max_start + 1):
        span, span_mask = options.spans[start, length - 1], ((1 << length) - 1) << (start - first_gap)
        if span.options_start == span.options_end or node.coverage & span_mask:
            continue
        if stack.edge_count + span.options_end - span.options_start > len(graph.edges):
            return False
        _set_coverage(successor, first_gap, node.coverage | span_mask, options.future_scores)
        orientation = get_orientation(previous.start, previous.end, start, start + length)
        base_score = node.score + previous.reordering_next[orientation] - distortion_weight * abs(start - previous.end)
        row = get_cache_row(cache, options, model, lm_weight, unigram_state, start, length)
        if base_score + cache.upper_bounds[row, orientation] + successor.future_score <= stack.threshold:
            continue
        for option_index in range(span.options_start, span.options_end):
            option, cached = options.entries[option_index], cache.entries[row, option_index - span.options_start]
            partial_score = base_score + option.reordering_previous[orientation]
            if partial_score + cached.upper_bound + successor.future_score <= stack.threshold:
                continue
            lm_score, successor.lm_state = backoff + cached.lm_score, cached.lm_state
            if may_contain_word(follower_mask, option.words[0]):
                lm_score, _, successor.lm_state = score_boundary(model, to_int64(node.lm_state), option)
            if successor.first_gap == len(options.spans):
                lm_score, successor.lm_state = lm_score + score_sentence_end(model, to_int64(successor.lm_state)), 0
            successor.score = partial_score + option.score + lm_weight * lm_score
            if successor.score + successor.future_score > stack.threshold:
                successor.last_option = option.representative
                add_hypothesis(graph, successor, node_index, option_index)
    return True


@jit_inline
def _set_coverage(hypothesis: Any, first_gap: int, coverage: int, future_scores: Float64Array) -> None:
    """Set the coverage of `hypothesis`, and its future score: the sum over the maximal uncovered spans."""
    while coverage & 1:
        first_gap, coverage = first_gap + 1, coverage >> 1
    hypothesis.first_gap, hypothesis.coverage = first_gap, coverage
    total, gap_start, position = 0.0, first_gap, first_gap
    while coverage:
        if coverage & 1:
            total += future_scores[gap_start, position]
            gap_start = position + 1
        position, coverage = position + 1, coverage >> 1
    hypothesis.future_score = total + future_scores[gap_start, len(future_scores) - 1]
