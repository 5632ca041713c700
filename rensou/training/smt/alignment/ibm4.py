"""IBM Model 4 (Brown et al., 1993), trained as in GIZA++: hill climbing, then counting over the neighbourhood.

Cept i is source position i with the target words aligned to it. A neighbour of an alignment moves one target word to
another cept, or swaps the cepts of two target words. This changes the factors of at most four cepts, so only those are
recomputed: the two modified cepts and the next non-empty cept after each.
"""

from typing import NamedTuple

import numpy as np

from rensou.training.smt.alignment.direction import NULL, PARAMETER_DTYPE, AlignmentDirection, gather_pair_parameters
from rensou.training.smt.alignment.word_classes import BOUNDARY_CLASS, CLASS_COUNT
from rensou.training.smt.kernels import (
    Float64Array,
    Int32Array,
    RecordArray,
    jit_inline,
    jit_kernel,
    jit_subroutine,
    make_record_dtype,
    to_int64,
)

# Moses's options for GIZA++: -p0 0.999 -model4smoothfactor 0.4 -nsmooth 4.
_NULL_INSERTION_PROBABILITY = 0.001
_UNIFORM_WEIGHT = 0.4
_FERTILITY_PRIOR = 4
_MAX_FERTILITY = 10
# The factor per word above _MAX_FERTILITY. GIZA++ forbids these, but a one-word utterance can have a long response.
_EXCESS_FERTILITY_RATIO = 1e-3
_MAX_DISPLACEMENT = 40  # larger displacements share one parameter
_NON_HEAD = BOUNDARY_CLASS + 1  # replaces the previous cept's class in the distortion context of a non-head word
_MIN_PARTIAL_RATIO = 1e-4  # distortion is not evaluated if translation and fertility give a ratio below this
_MIN_NEIGHBOUR_RATIO = 1e-4
_NO_INDEX = -1

_CEPT_DTYPE = make_record_dtype(
    word=np.int64,
    word_class=np.int64,
    head=np.int64,  # the first target position; the others follow as an ascending linked list
    fertility=np.int64,
    position_sum=np.int64,
    distortion=np.float64,
)
_TARGET_WORD_DTYPE = make_record_dtype(word_class=np.int64, cept=np.int64, next=np.int64)
_NEIGHBOUR_DTYPE = make_record_dtype(j=np.int64, new_i=np.int64, swap_j=np.int64, ratio=np.float64)


class _Parameters(NamedTuple):
    table: RecordArray
    fertility_ratios: Float64Array  # (word, fertility): n(fertility + 1 | word) / n(fertility | word)
    fertility_counts: Float64Array
    # (previous cept's class or _NON_HEAD, target word's class, displacement + _MAX_DISPLACEMENT)
    distortions: RecordArray


class _PairState(NamedTuple):
    """The translation parameters and current alignment of one sentence pair."""

    rows: Int32Array
    t: Float64Array
    cepts: RecordArray
    target_words: RecordArray


class Ibm4Aligner:
    def __init__(self, direction: AlignmentDirection, alignment: Int32Array) -> None:
        """Initialise the fertility and distortion parameters from the counts of `alignment`."""
        self._direction, self.alignment = direction, alignment.copy()
        target_length, cept_count = direction.get_max_shape()
        fertility_shape = (len(direction.source_classes), _MAX_FERTILITY + 1)
        self._parameters = _Parameters(
            table=direction.table,
            fertility_ratios=np.full(fertility_shape, _EXCESS_FERTILITY_RATIO),
            fertility_counts=np.zeros(fertility_shape),
            distortions=np.zeros((_NON_HEAD + 1, CLASS_COUNT, 2 * _MAX_DISPLACEMENT + 1), PARAMETER_DTYPE),
        )
        self._scratch = _PairState(
            *direction.allocate_scratch_buffers(),
            cepts=np.zeros(cept_count, _CEPT_DTYPE),
            target_words=np.zeros(target_length, _TARGET_WORD_DTYPE),
        )
        self._neighbours = np.empty(target_length * (cept_count + target_length), _NEIGHBOUR_DTYPE)
        _accumulate_counts(direction, self._parameters, self._scratch, self._neighbours, self.alignment, False)
        direction.table["count"] = 0
        self._update_parameters()

    def run_iteration(self) -> None:
        """Accumulate expected word pair counts in the direction's table, and re-estimate fertility and distortion."""
        _accumulate_counts(self._direction, self._parameters, self._scratch, self._neighbours, self.alignment, True)
        self._update_parameters()

    def _update_parameters(self) -> None:
        _, fertility_ratios, fertility_counts, distortions = self._parameters
        marginal_counts = fertility_counts.sum(0) + 0.1
        smoothed_counts = np.maximum(fertility_counts, 0) + _FERTILITY_PRIOR * marginal_counts / marginal_counts.sum()
        fertility_ratios[:, :-1] = smoothed_counts[:, 1:] / smoothed_counts[:, :-1]
        distortion_counts = np.maximum(distortions["count"], 0) + 1e-6
        distortions["probability"] = distortion_counts / distortion_counts.sum(2, keepdims=True)
        fertility_counts[:] = distortions["count"] = 0


@jit_kernel
def _accumulate_counts(
    direction: AlignmentDirection,
    parameters: _Parameters,
    scratch: _PairState,
    neighbours: RecordArray,
    alignment: Int32Array,
    hill_climbing: bool,
) -> None:
    for pair_index in range(len(direction.counts)):
        target_length, cept_count = gather_pair_parameters(direction, pair_index, scratch.rows, scratch.t)
        pair = _PairState(scratch.rows, scratch.t, scratch.cepts[:cept_count], scratch.target_words[:target_length])
        pair_alignment = alignment[direction.target_offsets[pair_index] :]
        _load_alignment(direction, pair_index, pair, pair_alignment)
        neighbour_count = _run_hill_climbing(parameters, pair, neighbours) if hill_climbing else 0
        _count_neighbourhood(parameters, pair, neighbours[:neighbour_count], direction.counts[pair_index])
        for j in range(target_length):
            pair_alignment[j] = pair.target_words[j].cept


@jit_inline
def _load_alignment(direction: AlignmentDirection, pair_index: int, pair: _PairState, alignment: Int32Array) -> None:
    for i in range(len(pair.cepts)):
        cept = pair.cepts[i]
        cept.word = direction.source[direction.source_offsets[pair_index] + max(i, 1) - 1]
        cept.word_class = direction.source_classes[cept.word] if i != NULL else BOUNDARY_CLASS
        cept.head, cept.fertility, cept.position_sum = _NO_INDEX, 0, 0
    for j in range(len(pair.target_words)):
        word = direction.target[direction.target_offsets[pair_index] + j]
        pair.target_words[j].word_class = direction.target_classes[word]
        _add_to_cept(pair.cepts, pair.target_words, j, alignment[j])


@jit_inline
def _run_hill_climbing(parameters: _Parameters, pair: _PairState, neighbours: RecordArray) -> int:
    """Move the alignment to a local maximum. Return the number of its neighbours stored in `neighbours`."""
    cepts, target_words = pair.cepts, pair.target_words
    neighbour_count, best_index, improved = 0, 0, True
    _update_cept_distortions(parameters, pair)
    while improved:
        neighbour_count, improved = 0, False
        for j in range(len(target_words)):
            best_index = first_index = neighbour_count
            for operation in range(len(cepts) + j):  # a move to each cept, then a swap with each earlier word
                swap_j = max(operation - len(cepts), _NO_INDEX)
                new_i = operation if swap_j == _NO_INDEX else target_words[swap_j].cept
                ratio = _compute_move_ratio(parameters, pair, j, new_i, swap_j)
                if ratio > _MIN_NEIGHBOUR_RATIO:
                    neighbour = neighbours[neighbour_count]
                    neighbour.j, neighbour.new_i, neighbour.swap_j, neighbour.ratio = j, new_i, swap_j, ratio
                    best_index = neighbour_count if ratio > neighbours[best_index].ratio else best_index
                    neighbour_count += 1
            if neighbour_count > first_index and neighbours[best_index].ratio > 1.0001:
                _apply_move(cepts, target_words, j, neighbours[best_index].new_i, neighbours[best_index].swap_j)
                _update_cept_distortions(parameters, pair)
                improved = True
    return neighbour_count


@jit_inline
def _compute_move_ratio(parameters: _Parameters, pair: _PairState, j: int, new_i: int, swap_j: int) -> float:
    """Return the alignment's probability after `_apply_move(..., j, new_i, swap_j)` divided by that before."""
    old_i = pair.target_words[j].cept
    if new_i == old_i:
        return 0.0
    ratio: float = pair.t[j, new_i] / pair.t[j, old_i]
    if swap_j == _NO_INDEX:
        ratio *= _compute_fertility_ratio(parameters, pair, new_i, pair.cepts[new_i].fertility)
        ratio /= _compute_fertility_ratio(parameters, pair, old_i, pair.cepts[old_i].fertility - 1)
    else:
        ratio *= pair.t[swap_j, old_i] / pair.t[swap_j, new_i]
    if ratio < _MIN_PARTIAL_RATIO:
        return 0.0
    _apply_move(pair.cepts, pair.target_words, j, new_i, swap_j)
    for i in _find_affected_cepts(pair.cepts, old_i, new_i):
        if i != _NO_INDEX:
            distortion = _compute_distortion(parameters.distortions, pair.cepts, pair.target_words, i, 0.0)
            ratio *= distortion / pair.cepts[i].distortion
    _apply_move(pair.cepts, pair.target_words, j, old_i, swap_j)
    return ratio


@jit_inline
def _compute_fertility_ratio(parameters: _Parameters, pair: _PairState, i: int, fertility: int) -> float:
    """Return the probability ratio for increasing the fertility of cept `i` from `fertility` by one."""
    if i != NULL:
        ratio: float = parameters.fertility_ratios[pair.cepts[i].word, min(fertility, _MAX_FERTILITY)]
        return ratio
    non_null_count = len(pair.target_words) - fertility
    if non_null_count - fertility < 2:  # at most one NULL-aligned word per non-NULL-aligned word
        return 1e-12
    binomial_ratio = (
        (non_null_count - fertility) * (non_null_count - fertility - 1) / (non_null_count * (fertility + 1))
    )
    return binomial_ratio * _NULL_INSERTION_PROBABILITY / (1 - _NULL_INSERTION_PROBABILITY) ** 2


@jit_inline
def _find_affected_cepts(cepts: RecordArray, old_i: int, new_i: int) -> tuple[int, int, int, int]:
    """Return `old_i`, `new_i` and the next non-empty cept after each, with _NO_INDEX for a missing or duplicate one.

    The result is invariant under moves between `old_i` and `new_i`.
    """
    low, high = min(old_i, new_i), max(old_i, new_i)
    after_low, after_high = low + 1, high + 1
    while after_low < high and cepts[after_low].fertility == 0:
        after_low += 1
    while after_high < len(cepts) and cepts[after_high].fertility == 0:
        after_high += 1
    return low, high, after_low if after_low < high else _NO_INDEX, after_high if after_high < len(cepts) else _NO_INDEX


@jit_inline
def _compute_distortion(
    distortions: RecordArray, cepts: RecordArray, target_words: RecordArray, i: int, count: float
) -> float:
    """Return the distortion probability of cept `i`, and add `count` to each parameter used."""
    if i == NULL or cepts[i].fertility == 0:
        return 1.0
    previous_i = i - 1
    while previous_i != NULL and cepts[previous_i].fertility == 0:
        previous_i -= 1
    previous_cept = cepts[previous_i]
    context = previous_cept.word_class
    # Displacement is relative to the previous cept's centre for the head word, and to the preceding word for the rest.
    origin = -1 if previous_i == NULL else to_int64(np.ceil(previous_cept.position_sum / previous_cept.fertility))
    probability, displacement_count, j = 1.0, 2 * len(target_words) - 1, cepts[i].head
    while j != _NO_INDEX:
        displacement = min(max(j - origin, -_MAX_DISPLACEMENT), _MAX_DISPLACEMENT)
        parameter = distortions[context, target_words[j].word_class, displacement + _MAX_DISPLACEMENT]
        probability *= (1 - _UNIFORM_WEIGHT) * parameter.probability + _UNIFORM_WEIGHT / displacement_count
        if count:
            parameter.count += count
        context, origin, displacement_count, j = _NON_HEAD, j, len(target_words) - 1, target_words[j].next
    return max(probability, 1e-300)


@jit_subroutine
def _update_cept_distortions(parameters: _Parameters, pair: _PairState) -> None:
    for i in range(len(pair.cepts)):
        pair.cepts[i].distortion = _compute_distortion(parameters.distortions, pair.cepts, pair.target_words, i, 0.0)


@jit_inline
def _apply_move(cepts: RecordArray, target_words: RecordArray, j: int, new_i: int, swap_j: int) -> None:
    """Move target word `j` to cept `new_i`, and word `swap_j`, unless it is _NO_INDEX, to the old cept of `j`."""
    old_i = target_words[j].cept
    _remove_from_cept(cepts, target_words, j)
    _add_to_cept(cepts, target_words, j, new_i)
    if swap_j != _NO_INDEX:
        _remove_from_cept(cepts, target_words, swap_j)
        _add_to_cept(cepts, target_words, swap_j, old_i)


@jit_inline
def _add_to_cept(cepts: RecordArray, target_words: RecordArray, j: int, i: int) -> None:
    cept = cepts[i]
    previous_j, next_j = _NO_INDEX, cept.head
    while _NO_INDEX < next_j < j:
        previous_j, next_j = next_j, target_words[next_j].next
    if previous_j == _NO_INDEX:
        cept.head = j
    else:
        target_words[previous_j].next = j
    target_words[j].cept, target_words[j].next = i, next_j
    cept.fertility += 1
    cept.position_sum += j


@jit_inline
def _remove_from_cept(cepts: RecordArray, target_words: RecordArray, j: int) -> None:
    cept = cepts[target_words[j].cept]
    if cept.head == j:
        cept.head = target_words[j].next
    else:
        previous_j = cept.head
        while target_words[previous_j].next != j:
            previous_j = target_words[previous_j].next
        target_words[previous_j].next = target_words[j].next
    cept.fertility -= 1
    cept.position_sum -= j


@jit_inline
def _count_neighbourhood(parameters: _Parameters, pair: _PairState, neighbours: RecordArray, count: float) -> None:
    """Add expected counts for the current alignment and its `neighbours`.

    The current alignment receives all of `count`. Each neighbour's posterior fraction is then subtracted from the
    parameters of the affected cepts before the move, and added to their parameters after it.
    """
    total_ratio = 1.0
    for neighbour in neighbours:
        total_ratio += neighbour.ratio
    for i in range(len(pair.cepts)):
        _count_cept(parameters, pair, i, count)
    for neighbour in neighbours:
        old_i, expected_count = pair.target_words[neighbour.j].cept, count * neighbour.ratio / total_ratio
        for count_delta, destination_i in ((-expected_count, neighbour.new_i), (expected_count, old_i)):
            for i in _find_affected_cepts(pair.cepts, old_i, neighbour.new_i):
                if i != _NO_INDEX:
                    _count_cept(parameters, pair, i, count_delta)
            _apply_move(pair.cepts, pair.target_words, neighbour.j, destination_i, neighbour.swap_j)


@jit_inline
def _count_cept(parameters: _Parameters, pair: _PairState, i: int, count: float) -> None:
    """Add `count` to the translation, fertility and distortion parameters of cept `i`."""
    cept = pair.cepts[i]
    j = cept.head
    while j != _NO_INDEX:
        parameters.table[pair.rows[j, i]].count += count
        j = pair.target_words[j].next
    if i != NULL:
        parameters.fertility_counts[cept.word, min(cept.fertility, _MAX_FERTILITY)] += count
        _compute_distortion(parameters.distortions, pair.cepts, pair.target_words, i, count)
