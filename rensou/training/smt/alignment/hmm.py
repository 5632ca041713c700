"""The HMM alignment model (Vogel et al., 1996), with the NULL states and word classes of Och and Ney (2003).

The state is the source position of the most recent non-NULL link; state 0 is the sentence start. A target word that is
aligned to NULL leaves the state unchanged.
"""

from typing import NamedTuple

import numpy as np

from rensou.training.smt.alignment.direction import NULL, PARAMETER_DTYPE, AlignmentDirection, gather_pair_parameters
from rensou.training.smt.alignment.word_classes import BOUNDARY_CLASS
from rensou.training.smt.kernels import Float64Array, Int32Array, RecordArray, jit_inline, jit_kernel, jit_subroutine

# GIZA++'s constants. It weights the NULL transition 0.4 against a total of 1 for all jumps.
_NULL_PROBABILITY = 0.4 / 1.4
_UNIFORM_WEIGHT = 0.2


class _ScratchBuffers(NamedTuple):
    rows: Int32Array
    t: Float64Array
    transitions: Float64Array  # (state, i): the transition probability
    transition_counts: Float64Array  # (state, i): the expected count, divided by the transition probability
    linked_alpha: Float64Array  # (j, i): the forward probability that target word j is linked to non-NULL position i
    alpha: Float64Array  # (j, state): the forward probability of the state before target word j, including NULL paths
    scales: Float64Array  # (j,): normalisation factors of `alpha`
    beta: Float64Array  # (state,): backward probabilities
    emission_beta: Float64Array  # (i,): `beta` times the emission probability
    backpointers: Int32Array  # (j, state): the previous state on the Viterbi path, or -1 for a NULL link


class HmmAligner:
    def __init__(self, direction: AlignmentDirection) -> None:
        self._direction = direction
        target_length, state_count = direction.get_max_shape()
        # Indexed by (word class of the current state, jump distance + state_count).
        self._jumps = np.zeros((BOUNDARY_CLASS + 1, 2 * state_count + 1), PARAMETER_DTYPE)
        self._jumps["probability"] = 1
        self._scratch = _ScratchBuffers(
            *direction.allocate_scratch_buffers(),
            transitions=np.zeros((state_count, state_count)),
            transition_counts=np.zeros((state_count, state_count)),
            linked_alpha=np.zeros((target_length, state_count)),
            alpha=np.zeros((target_length + 1, state_count)),
            scales=np.zeros(target_length),
            beta=np.zeros(state_count),
            emission_beta=np.zeros(state_count),
            backpointers=np.zeros((target_length, state_count), np.int32),
        )

    def run_iteration(self) -> None:
        """Accumulate expected word pair counts in the direction's table, and re-estimate the jump parameters."""
        _accumulate_counts(self._direction, self._jumps, self._scratch)
        self._jumps["probability"] = self._jumps["count"] + 1e-6  # normalised later, for each source length
        self._jumps["count"] = 0

    def compute_viterbi_alignment(self) -> Int32Array:
        alignment = np.empty(len(self._direction.target), np.int32)
        _run_viterbi(self._direction, self._jumps, self._scratch, alignment)
        return alignment


@jit_inline
def _get_state_class(direction: AlignmentDirection, pair_index: int, state: int) -> int:
    if not state:
        return BOUNDARY_CLASS
    word_class: int = direction.source_classes[direction.source[direction.source_offsets[pair_index] + state - 1]]
    return word_class


@jit_subroutine
def _load_pair(
    direction: AlignmentDirection, jumps: RecordArray, pair_index: int, scratch: _ScratchBuffers
) -> tuple[int, int]:
    """Initialise `scratch` for one sentence pair. Return its target length and state count."""
    target_length, state_count = gather_pair_parameters(direction, pair_index, scratch.rows, scratch.t)
    uniform = (1 - _NULL_PROBABILITY) * _UNIFORM_WEIGHT / (state_count - 1)
    for state in range(state_count):
        # Indexed by the destination position.
        outgoing = jumps[_get_state_class(direction, pair_index, state)][jumps.shape[1] // 2 - state :]
        total = 0.0
        for i in range(1, state_count):
            total += outgoing[i].probability
        scale = (1 - _NULL_PROBABILITY) * (1 - _UNIFORM_WEIGHT) / total
        for i in range(1, state_count):
            scratch.transitions[state, i] = outgoing[i].probability * scale + uniform
            scratch.transition_counts[state, i] = 0.0
        scratch.alpha[0, state] = 0.0 if state else 1.0
    return target_length, state_count


@jit_kernel
def _accumulate_counts(direction: AlignmentDirection, jumps: RecordArray, scratch: _ScratchBuffers) -> None:
    for pair_index in range(len(direction.counts)):
        target_length, state_count = _load_pair(direction, jumps, pair_index, scratch)
        _run_forward_pass(scratch, target_length, state_count)
        _run_backward_pass(scratch, target_length, state_count, direction.table, direction.counts[pair_index])
        for state in range(state_count):
            outgoing = jumps[_get_state_class(direction, pair_index, state)][jumps.shape[1] // 2 - state :]
            for i in range(1, state_count):
                outgoing[i].count += scratch.transition_counts[state, i] * scratch.transitions[state, i]


@jit_subroutine
def _run_forward_pass(scratch: _ScratchBuffers, target_length: int, state_count: int) -> None:
    for j in range(target_length):
        linked_alpha, alpha, next_alpha = scratch.linked_alpha[j], scratch.alpha[j], scratch.alpha[j + 1]
        for i in range(state_count):
            linked_alpha[i] = 0.0
        for state in range(state_count):
            state_alpha, transitions = alpha[state], scratch.transitions[state]
            for i in range(state_count):  # transitions[0] is always 0
                linked_alpha[i] += state_alpha * transitions[i]
        total = 0.0
        for i in range(state_count):
            linked_alpha[i] *= scratch.t[j, i]
            next_alpha[i] = linked_alpha[i] + alpha[i] * _NULL_PROBABILITY * scratch.t[j, NULL]
            total += next_alpha[i]
        scratch.scales[j] = 1 / total
        for i in range(state_count):
            next_alpha[i] *= scratch.scales[j]


@jit_subroutine
def _run_backward_pass(
    scratch: _ScratchBuffers, target_length: int, state_count: int, table: RecordArray, pair_count: float
) -> None:
    """Compute backward probabilities, adding expected counts to `table` and `scratch.transition_counts`."""
    beta, emission_beta = scratch.beta, scratch.emission_beta
    for state in range(state_count):
        beta[state] = pair_count
    for j in range(target_length - 1, -1, -1):
        for i in range(state_count):
            beta[i] *= scratch.scales[j]
            emission_beta[i] = beta[i] * scratch.t[j, i]
            table[scratch.rows[j, i]].count += scratch.linked_alpha[j, i] * beta[i]
        null_count = 0.0
        for state in range(state_count):
            state_alpha = scratch.alpha[j, state]
            transitions, transition_counts = scratch.transitions[state], scratch.transition_counts[state]
            state_beta = beta[state] * _NULL_PROBABILITY * scratch.t[j, NULL]
            null_count += state_alpha * state_beta
            for i in range(state_count):
                state_beta += transitions[i] * emission_beta[i]
                transition_counts[i] += state_alpha * emission_beta[i]
            beta[state] = state_beta
        table[scratch.rows[j, NULL]].count += null_count


@jit_kernel
def _run_viterbi(
    direction: AlignmentDirection, jumps: RecordArray, scratch: _ScratchBuffers, alignment: Int32Array
) -> None:
    for pair_index in range(len(direction.counts)):
        target_length, state_count = _load_pair(direction, jumps, pair_index, scratch)
        state = 0
        for j in range(target_length):
            state = _run_viterbi_step(scratch, j, state_count)
        for j in range(target_length - 1, -1, -1):
            backpointer = scratch.backpointers[j, state]
            alignment[direction.target_offsets[pair_index] + j] = NULL if backpointer < 0 else state
            state = state if backpointer < 0 else backpointer


@jit_inline
def _run_viterbi_step(scratch: _ScratchBuffers, j: int, state_count: int) -> int:
    """Extend the best path into each state by target word `j`. Return the highest-scoring state."""
    scores, next_scores = scratch.alpha[j], scratch.alpha[j + 1]
    best_state = 0
    for i in range(state_count):
        best_score, backpointer = scores[i] * _NULL_PROBABILITY * scratch.t[j, NULL], -1
        for state in range(state_count):
            score = scores[state] * scratch.transitions[state, i] * scratch.t[j, i]
            if score > best_score:
                best_score, backpointer = score, state
        next_scores[i], scratch.backpointers[j, i] = best_score, backpointer
        if best_score > next_scores[best_state]:
            best_state = i
    scale = 1 / next_scores[best_state]
    for i in range(state_count):
        next_scores[i] *= scale
    return best_state
