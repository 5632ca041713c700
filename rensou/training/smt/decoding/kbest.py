"""Extraction of the k best distinct translations from a search graph.

Paths are stored from the last phrase backwards. Every path but the best is a deviation from an earlier path: it shares
that path's prefix up to some depth, takes a lower-ranked edge into the same node, and then follows only best edges. A
priority queue of deviations therefore enumerates paths in descending score order.
"""

from typing import Any, NamedTuple

import numpy as np

from rensou.training.smt.decoding.heap import HEAP_ENTRY_DTYPE, pop_min, push_item
from rensou.training.smt.decoding.stack import NO_INDEX, SearchGraph
from rensou.training.smt.decoding.translation_options import EMPTY_OPTION, TranslationOptions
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

_PATHS_PER_TRANSLATION = 20  # many derivations yield the same target words; Moses uses the same factor
_DEVIATION_DTYPE = make_record_dtype(parent=np.int64, depth=np.int64, edge=np.int64)


class _ScratchBuffers(NamedTuple):
    queue: RecordArray
    deviations: RecordArray
    paths: Int32Array  # (path, depth): edge indices
    target_hashes: Int64Array  # one hash per extracted translation


def extract_k_best(graph: SearchGraph, options: TranslationOptions, k: int) -> tuple[Int32Array, Float64Array]:
    """Return up to `k` derivations (option indices in target order, padded with EMPTY_OPTION) and their scores."""
    source_length, max_path_count = len(options.spans), k * _PATHS_PER_TRANSLATION
    capacity = max_path_count * source_length + len(graph.heap)
    scratch = _ScratchBuffers(
        queue=np.empty(capacity, HEAP_ENTRY_DTYPE),
        deviations=np.empty(capacity, _DEVIATION_DTYPE),
        paths=np.empty((max_path_count, source_length), np.int32),
        target_hashes=np.empty(k, int),
    )
    derivations, scores = np.empty((k, source_length), np.int32), np.empty(k)
    result_count = _enumerate_paths(graph, options.entries, scratch, derivations, scores)
    return derivations[:result_count], scores[:result_count]


@jit_kernel
def _enumerate_paths(
    graph: SearchGraph, options: RecordArray, scratch: _ScratchBuffers, derivations: Int32Array, scores: Float64Array
) -> int:
    """Fill `derivations` and `scores` with distinct translations, and return their number."""
    edges = graph.edges
    queue_size = deviation_count = result_count = zero = to_int64(0)
    for node_index in graph.stacks[-1]:
        if node_index != NO_INDEX:
            node = graph.nodes[node_index]
            _enqueue_deviation(scratch, queue_size, deviation_count, node.score, zero, zero, to_int64(node.best_edge))
            queue_size, deviation_count = queue_size + 1, deviation_count + 1
    for path_index in range(len(scratch.paths)):
        if queue_size == 0:
            break
        score = -scratch.queue[0].key
        deviation = scratch.deviations[pop_min(scratch.queue, queue_size)]
        queue_size -= 1
        path = scratch.paths[path_index]
        length = _build_path(graph, scratch.paths[deviation.parent], deviation, path)
        for index in range(len(path)):
            derivations[result_count, index] = (
                edges[path[length - 1 - index]].option if index < length else EMPTY_OPTION
            )
        if _register_target(options, derivations[result_count], scratch.target_hashes, result_count):
            scores[result_count] = score
            result_count += 1
        if result_count == len(scores):
            break
        for depth in range(deviation.depth, length):
            next_edge = _find_next_best_edge(edges, path[depth])
            if next_edge != NO_INDEX:
                next_score = score + edges[next_edge].score - edges[path[depth]].score
                _enqueue_deviation(scratch, queue_size, deviation_count, next_score, path_index, depth, next_edge)
                queue_size, deviation_count = queue_size + 1, deviation_count + 1
    return result_count


@jit_subroutine
def _enqueue_deviation(
    scratch: _ScratchBuffers, queue_size: int, deviation_index: int, score: float, parent: int, depth: int, edge: int
) -> None:
    deviation = scratch.deviations[deviation_index]
    deviation.parent, deviation.depth, deviation.edge = parent, depth, edge
    push_item(scratch.queue, queue_size, -score, deviation_index)


@jit_inline
def _build_path(graph: SearchGraph, parent_path: Int32Array, deviation: Any, path: Int32Array) -> int:
    """Write the edges of `deviation` from `parent_path` to `path`, and return the path length."""
    for depth in range(deviation.depth):
        path[depth] = parent_path[depth]
    length: int = deviation.depth
    edge = deviation.edge
    while edge != NO_INDEX:
        path[length] = edge
        length += 1
        edge = graph.nodes[graph.edges[edge].predecessor].best_edge
    return length


@jit_inline
def _register_target(options: RecordArray, derivation: Int32Array, hashes: Int64Array, hash_count: int) -> bool:
    """Store the hash of the derivation's target words at `hashes[hash_count]`. Return False if it is a duplicate."""
    target_hash = 1
    for option_index in derivation:
        for position in range(options[option_index].length):
            target_hash = (target_hash ^ target_hash >> 29) * 0x2545F4914F6CDD1D + options[option_index].words[position]
    hashes[hash_count] = target_hash
    first_match = 0
    while hashes[first_match] != target_hash:
        first_match += 1
    return first_match == hash_count


@jit_inline
def _find_next_best_edge(edges: RecordArray, edge_index: int) -> int:
    """Return the next-ranked edge into the same node. Few are requested, so the linked list is sorted lazily."""
    edge = edges[edge_index]
    if not edge.next_is_best and edge.next != NO_INDEX:
        before_best = cursor = edge_index
        while edges[cursor].next != NO_INDEX:
            if edges[edges[cursor].next].score > edges[edges[before_best].next].score:
                before_best = cursor
            cursor = edges[cursor].next
        best_index = edges[before_best].next
        edges[before_best].next = edges[best_index].next
        edges[best_index].next, edge.next = edge.next, best_index
        edge.next_is_best = True
    return to_int64(edge.next)
