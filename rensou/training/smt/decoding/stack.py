"""Hypothesis stacks, one per number of covered source words, with recombination and histogram pruning.

Hypotheses with the same search state are recombined into one node. A node's incoming edges form a linked list whose
head is the best edge. Only one stack is open at a time.
"""

from typing import Any, NamedTuple

import numpy as np

from rensou.training.smt.decoding.heap import HEAP_ENTRY_DTYPE, pop_min, push_item, replace_min
from rensou.training.smt.kernels import Int64Array, RecordArray, jit_inline, make_record_dtype

NO_INDEX = -1

HYPOTHESIS_DTYPE = make_record_dtype(
    score=np.float64,
    future_score=np.float64,
    coverage=np.int64,  # bit b represents source position first_gap + b
    first_gap=np.int32,  # the first uncovered source position
    lm_state=np.int32,
    last_option=np.int32,  # the `representative` of the last translation option
    best_edge=np.int32,
    bucket=np.int32,
    next_in_bucket=np.int32,
)
_EDGE_DTYPE = make_record_dtype(
    score=np.float64, predecessor=np.int32, option=np.int32, next=np.int32, next_is_best=np.bool_
)
_STACK_STATE_DTYPE = make_record_dtype(
    threshold=np.float64, first_node=np.int64, size=np.int64, capacity=np.int64, edge_count=np.int64
)


class SearchGraph(NamedTuple):
    nodes: RecordArray  # stack s uses the indices `s * beam : (s + 1) * beam`
    stacks: Int64Array  # (stack, rank): node indices, best first, padded with NO_INDEX
    edges: RecordArray
    keep_all_edges: bool  # if False, only edges that improve a node's score are stored
    heap: RecordArray  # min-heap of the open stack's nodes; keys other than the minimum may be stale
    buckets: Int64Array  # the open stack's recombination hash table
    current_stack: RecordArray  # a single record


def create_search_graph(source_length: int, beam: int, edge_capacity: int, keep_all_edges: bool) -> SearchGraph:
    return SearchGraph(
        nodes=np.zeros((source_length + 1) * beam, HYPOTHESIS_DTYPE),
        stacks=np.full((source_length + 1, beam), NO_INDEX, np.int64),
        edges=np.empty(edge_capacity, _EDGE_DTYPE),
        keep_all_edges=keep_all_edges,
        heap=np.empty(beam, HEAP_ENTRY_DTYPE),
        buckets=np.empty(4 << beam.bit_length(), np.int64),
        current_stack=np.zeros(1, _STACK_STATE_DTYPE),
    )


@jit_inline
def open_stack(graph: SearchGraph, stack_index: int, capacity: int) -> None:
    stack = graph.current_stack[0]
    stack.threshold, stack.first_node, stack.size, stack.capacity = -np.inf, stack_index * len(graph.heap), 0, capacity
    for bucket in range(len(graph.buckets)):
        graph.buckets[bucket] = NO_INDEX


@jit_inline
def close_stack(graph: SearchGraph, stack_index: int) -> None:
    for size in range(graph.current_stack[0].size, 0, -1):
        _update_stale_keys(graph, size)
        graph.stacks[stack_index, size - 1] = pop_min(graph.heap, size)


@jit_inline
def add_hypothesis(graph: SearchGraph, hypothesis: Any, predecessor: int, option_index: int) -> None:
    """Insert or recombine `hypothesis`, whose score plus future score must exceed the open stack's threshold."""
    stack = graph.current_stack[0]
    coverage_hash = hypothesis.coverage * 1009 + hypothesis.first_gap
    state_hash = (coverage_hash * 1_000_003 + hypothesis.last_option) * 1_000_000_007 + hypothesis.lm_state
    hypothesis.bucket = (state_hash * 0x2545F4914F6CDD1D >> 32) & (len(graph.buckets) - 1)
    node_index = graph.buckets[hypothesis.bucket]
    while node_index != NO_INDEX and not _is_recombinable(graph.nodes[node_index], hypothesis):
        node_index = graph.nodes[node_index].next_in_bucket
    if node_index == NO_INDEX:
        node_index = _add_node(graph, hypothesis)
    _add_edge(graph, graph.nodes[node_index], hypothesis.score, predecessor, option_index)
    if stack.size == stack.capacity:
        _update_stale_keys(graph, stack.size)
        stack.threshold = graph.heap[0].key


@jit_inline
def _is_recombinable(node: Any, hypothesis: Any) -> bool:
    node_state = (node.lm_state, node.last_option, node.coverage, node.first_gap)
    hypothesis_state = (hypothesis.lm_state, hypothesis.last_option, hypothesis.coverage, hypothesis.first_gap)
    return node_state == hypothesis_state


@jit_inline
def _add_node(graph: SearchGraph, hypothesis: Any) -> int:
    """Store `hypothesis` as a new node, evicting the worst node if the stack is full. Return the node index."""
    stack = graph.current_stack[0]
    node_index: int = stack.first_node + stack.size
    if stack.size < stack.capacity:
        push_item(graph.heap, stack.size, hypothesis.score + hypothesis.future_score, node_index)
        stack.size += 1
    else:
        node_index = graph.heap[0].item
        _remove_from_bucket(graph, node_index)
        replace_min(graph.heap, stack.size, hypothesis.score + hypothesis.future_score, node_index)
    hypothesis.best_edge, hypothesis.next_in_bucket = NO_INDEX, graph.buckets[hypothesis.bucket]
    graph.nodes[node_index] = hypothesis
    graph.buckets[hypothesis.bucket] = node_index
    return node_index


@jit_inline
def _remove_from_bucket(graph: SearchGraph, node_index: int) -> None:
    node = graph.nodes[node_index]
    cursor = graph.buckets[node.bucket]
    if cursor == node_index:
        graph.buckets[node.bucket] = node.next_in_bucket
        return
    while graph.nodes[cursor].next_in_bucket != node_index:
        cursor = graph.nodes[cursor].next_in_bucket
    graph.nodes[cursor].next_in_bucket = node.next_in_bucket


@jit_inline
def _add_edge(graph: SearchGraph, node: Any, score: float, predecessor: int, option_index: int) -> None:
    is_best = node.best_edge == NO_INDEX or score > node.score
    if not (is_best or graph.keep_all_edges):
        return
    edge_index = graph.current_stack[0].edge_count
    graph.current_stack[0].edge_count += 1
    edge = graph.edges[edge_index]
    edge.score, edge.predecessor, edge.option, edge.next_is_best = score, predecessor, option_index, False
    if is_best:
        node.score, node.best_edge, edge.next = score, edge_index, node.best_edge
    else:
        edge.next = graph.edges[node.best_edge].next
        graph.edges[node.best_edge].next = edge_index


@jit_inline
def _update_stale_keys(graph: SearchGraph, size: int) -> None:
    """Update heap keys until the root is the worst node. Recombination raises node scores without updating keys."""
    while True:
        node = graph.nodes[graph.heap[0].item]
        if node.score + node.future_score <= graph.heap[0].key:
            return
        replace_min(graph.heap, size, node.score + node.future_score, graph.heap[0].item)
