"""Minimum error rate training (Och, 2003): maximises a corpus-level objective over fixed k-best lists."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rensou.training.smt.kernels import (
    Float64Array,
    Int32Array,
    Int64Array,
    jit_inline,
    jit_kernel,
    map_in_threads,
    to_int64,
)

Objective = Callable[[Float64Array], Float64Array]

_RESTART_NOISE = 0.5  # standard deviation of a restart's perturbation, relative to the mean absolute weight
_MIN_AVERAGED_RATIO = 0.95  # minimum objective of the averaged weights, relative to the best local optimum
_MIN_RELATIVE_GAIN = 3e-5
_EPSILON = 1e-9  # smaller differences between slopes or steps are rounding error
_UNBOUNDED_INTERVAL_STEP = 0.1  # distance from the finite boundary at which an unbounded interval is sampled


@dataclass(frozen=True, eq=False)
class HypothesisSet:
    """The k-best lists of a dev set. Sentence s has the hypotheses `offsets[s] : offsets[s + 1]`."""

    features: Float64Array  # (feature, hypothesis)
    statistics: Int32Array  # (hypothesis, statistic)
    offsets: Int64Array
    objective: Objective

    def compute_scores(self, weights: Float64Array) -> Float64Array:
        scores: Float64Array = np.einsum("f,fh->h", weights, self.features)  # BLAS would start its own threads
        return scores

    def evaluate_weights(self, weights: Float64Array) -> float:
        """Return the objective of the hypotheses that rank first under `weights`."""
        scores = self.compute_scores(weights)
        return float(run_line_search(self, scores, np.zeros(len(scores)))[1][0])


def _normalise_weights(weights: Float64Array) -> Float64Array:
    normalised: Float64Array = weights / np.abs(weights).sum()
    return normalised


@dataclass(frozen=True, eq=False)
class WeightPrior:
    """Regularises the direction of the weight vector towards `weights` (after Galley et al., 2013).

    A dev set of a few hundred sentences underdetermines a dozen weights.
    """

    weights: Float64Array
    strength: float

    def compute_step_factors(self, weights: Float64Array, feature: int, steps: Float64Array) -> Float64Array:
        """Return the objective's multiplier after each of `steps` along `feature`: 1 in the prior's direction."""
        norms = np.sqrt(np.maximum(weights @ weights + (2 * weights[feature] + steps) * steps, _EPSILON))
        cosines = (weights @ self.weights + steps * self.weights[feature]) / norms / np.linalg.norm(self.weights)
        factors: Float64Array = np.exp(self.strength * (cosines - 1))
        return factors

    def compute_factor(self, weights: Float64Array) -> float:
        return float(self.compute_step_factors(weights, 0, np.zeros(1))[0])


def optimise_weights(
    hypotheses: HypothesisSet,
    prior: WeightPrior,
    initial_weights: Float64Array,
    restarts: int,
    rng: np.random.Generator,
) -> Float64Array:
    """Average the local optima reached from `initial_weights` and from `restarts` random points near it or the prior.

    The best optimum overfits the dev set. The mean of several generalises better (Cettolo et al., 2011), unless they
    lie in different basins. The worse half is therefore dropped repeatedly, until the mean's objective reaches
    _MIN_AVERAGED_RATIO of the best.
    """
    perturbations = rng.normal(0, _RESTART_NOISE / len(initial_weights), (restarts, len(initial_weights)))
    centres = itertools.cycle([_normalise_weights(prior.weights), _normalise_weights(initial_weights)])
    start_points = [initial_weights, *(next(centres) + perturbation for perturbation in perturbations)]
    optima = map_in_threads(lambda point: run_coordinate_ascent(hypotheses, prior, point), start_points)
    optima.sort(key=lambda optimum: -optimum[0])
    min_value = _MIN_AVERAGED_RATIO * optima[0][0]
    while True:
        mean_weights = _normalise_weights(np.mean([weights for _, weights in optima], axis=0))
        if (
            len(optima) == 1
            or hypotheses.evaluate_weights(mean_weights) * prior.compute_factor(mean_weights) >= min_value
        ):
            return mean_weights
        optima = optima[: len(optima) // 2]


def run_coordinate_ascent(
    hypotheses: HypothesisSet, prior: WeightPrior, initial_weights: Float64Array
) -> tuple[float, Float64Array]:
    """Run line searches along each feature in turn until none improves. Return the objective and the weights."""
    weights = _normalise_weights(initial_weights)
    scores, best_value = hypotheses.compute_scores(weights), -1.0
    feature = converged_count = 0
    while converged_count < len(weights):
        steps, values = run_line_search(hypotheses, scores, hypotheses.features[feature])
        values *= prior.compute_step_factors(weights, feature, steps)
        best_index = values.argmax()
        converged_count += 1
        if values[best_index] > best_value * (1 + _MIN_RELATIVE_GAIN):
            weights[feature] += steps[best_index]
            scores += steps[best_index] * hypotheses.features[feature]
            best_value, converged_count = values[best_index], 1
        feature = (feature + 1) % len(weights)
    return best_value, _normalise_weights(weights)


def run_line_search(
    hypotheses: HypothesisSet, scores: Float64Array, slopes: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Run Och's exact line search, in which each hypothesis scores `score + step * slope`.

    The objective is piecewise constant in `step`. Return one step inside each interval, and the objective there.
    """
    steps, transitions = np.empty(len(scores)), np.empty((len(scores), 2), np.int64)
    leftmost, scratch = np.empty(len(hypotheses.offsets) - 1, np.int64), np.empty(len(scores), np.int64)
    breakpoint_count = _find_breakpoints(scores, slopes, hypotheses.offsets, scratch, leftmost, steps, transitions)
    order = np.argsort(steps[:breakpoint_count])
    left_best, right_best = transitions[order].T
    statistics = hypotheses.statistics
    deltas = np.vstack([statistics[leftmost].sum(0), statistics[right_best] - statistics[left_best]])
    values = hypotheses.objective(np.cumsum(deltas, axis=0, dtype=float))
    if not breakpoint_count:
        return np.zeros(1), values
    boundaries = np.pad(steps[order], 1, "edge")
    boundaries[[0, -1]] += -2 * _UNBOUNDED_INTERVAL_STEP, 2 * _UNBOUNDED_INTERVAL_STEP
    is_nonempty = np.diff(boundaries) >= _EPSILON
    return ((boundaries[:-1] + boundaries[1:]) / 2)[is_nonempty], values[is_nonempty]


@jit_kernel
def _find_breakpoints(
    all_scores: Float64Array,
    all_slopes: Float64Array,
    offsets: Int64Array,
    candidates: Int64Array,
    leftmost: Int64Array,
    steps: Float64Array,
    transitions: Int64Array,
) -> int:
    """Find the breakpoints of each sentence's upper envelope, and return their total number.

    `steps` receives the breakpoints, `transitions` the best hypothesis on the left and right of each, and `leftmost`
    each sentence's best hypothesis at step -inf. `candidates` is a scratch buffer.

    The envelope is traversed outwards from step 0. Only steeper lines can intersect the current best, and that set
    shrinks quickly, so this is faster than sorting by slope.
    """
    breakpoint_count = 0
    for sentence in range(len(leftmost)):
        offset, size = offsets[sentence], offsets[sentence + 1] - offsets[sentence]
        scores, slopes = all_scores[offset : offset + size], all_slopes[offset : offset + size]
        best_at_zero = to_int64(0)
        for index in range(size):
            best_at_zero = index if scores[index] > scores[best_at_zero] else best_at_zero
        for sign in (1.0, -1.0):
            for index in range(size):
                candidates[index] = index
            best, candidate_count = best_at_zero, _filter_steeper_lines(slopes, sign, best_at_zero, candidates[:size])
            while candidate_count:
                next_best = _find_first_intersection(scores, slopes, sign, best, candidates[:candidate_count])
                steps[breakpoint_count] = (scores[best] - scores[next_best]) / (slopes[next_best] - slopes[best])
                transitions[breakpoint_count, 0] = offset + (best if sign > 0 else next_best)
                transitions[breakpoint_count, 1] = offset + (next_best if sign > 0 else best)
                best = next_best
                candidate_count = _filter_steeper_lines(slopes, sign, best, candidates[:candidate_count])
                breakpoint_count += 1
            leftmost[sentence] = offset + best
    return breakpoint_count


@jit_inline
def _filter_steeper_lines(slopes: Float64Array, sign: float, best: int, candidates: Int64Array) -> int:
    """Compact `candidates` in place to the lines steeper than `best` in direction `sign`. Return their number."""
    retained_count, min_slope = 0, sign * slopes[best] + _EPSILON
    for index in range(len(candidates)):
        candidate = candidates[index]
        candidates[retained_count] = candidate
        retained_count += sign * slopes[candidate] > min_slope
    return retained_count


@jit_inline
def _find_first_intersection(
    scores: Float64Array, slopes: Float64Array, sign: float, best: int, candidates: Int64Array
) -> int:
    """Return the candidate whose line intersects that of `best` first in direction `sign`."""
    first_candidate: int = candidates[0]
    min_step = np.inf
    for candidate in candidates:
        score_gap, slope_gap = scores[best] - scores[candidate], sign * (slopes[candidate] - slopes[best])
        if score_gap < min_step * slope_gap:
            first_candidate, min_step = candidate, score_gap / slope_gap
    return first_candidate
