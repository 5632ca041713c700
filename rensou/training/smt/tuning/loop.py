"""The tuning loop: decode the dev set, merge its k-best lists with earlier ones, optimise the weights, and repeat."""

import functools
from dataclasses import dataclass, replace

import numpy as np
import xxhash

from rensou.training.data.corpus import PairArrays, Sentences, compute_offsets
from rensou.training.interfaces import ProgressReporter
from rensou.training.smt.decoding.decoder import StackDecoder
from rensou.training.smt.features import COPY_PENALTY, UNKNOWN_PENALTY
from rensou.training.smt.kernels import Float64Array, Int32Array, Int64Array, map_in_threads
from rensou.training.smt.tuning.mert import HypothesisSet, Objective, WeightPrior, optimise_weights
from rensou.training.smt.tuning.objective import compute_copy_penalised_bleu, compute_smoothed_bleu, compute_statistics

_KBEST_SIZE = 100
_PRIOR_STRENGTH = 11  # divided by the square root of the dev pair count, like the standard error of BLEU
_CONVERGENCE_THRESHOLD = 0.03  # tuning stops when a round grows the hypothesis pools by at most this fraction


@dataclass(frozen=True, eq=False)
class TuningRound:
    """A weight vector and the dev set scores of decoding with it."""

    weights: Float64Array
    objective_value: float
    bleu: float


class _HypothesisPool:
    """The distinct hypotheses of one dev sentence, accumulated over rounds."""

    def __init__(self, source: Int32Array, reference: Int32Array, tunable_indices: Int64Array) -> None:
        self._source, self._reference, self._tunable_indices = source, reference, tunable_indices
        self._hashes: set[int] = set()
        self.features: list[Float64Array] = []
        self.statistics: list[Int32Array] = []

    def __len__(self) -> int:
        return len(self._hashes)

    def add_kbest_list(self, decoder: StackDecoder) -> Int32Array:
        """Decode the source sentence and add its new hypotheses. Return the statistics of the 1-best hypothesis."""
        kbest = decoder.translate_sentence(self._source, _KBEST_SIZE)
        statistics = compute_statistics(kbest.targets, self._reference, self._source)
        new_ranks = []
        # The unknown word penalty dominates all tuned weights, so a hypothesis with extra unknown words is never best.
        unknown_scores = kbest.features[:, UNKNOWN_PENALTY]
        for rank in np.flatnonzero(unknown_scores == unknown_scores.max()).tolist():
            digest = xxhash.xxh3_64_intdigest(kbest.features[rank].tobytes() + statistics[rank].tobytes())
            if digest not in self._hashes:
                self._hashes.add(digest)
                new_ranks.append(rank)
        self.features.append(kbest.features[new_ranks][:, self._tunable_indices])
        self.statistics.append(statistics[new_ranks])
        best_statistics: Int32Array = statistics[0]
        return best_statistics


def tune_weights(decoder: StackDecoder, dev: PairArrays, seed: int, progress: ProgressReporter) -> list[TuningRound]:
    """Run MERT on `dev` and return all rounds. The first round evaluates `decoder.weights`."""
    settings, rng = decoder.settings, np.random.default_rng(seed)
    tunable_indices = np.flatnonzero(decoder.weights[:UNKNOWN_PENALTY])
    objective = compute_copy_penalised_bleu if decoder.weights[COPY_PENALTY] else compute_smoothed_bleu
    rows = np.sort(rng.permutation(len(dev))[: settings.tuning_pairs])
    sources, references = (_mark_unknown_words(side.take(rows), decoder) for side in (dev.utterances, dev.responses))
    pools = [_HypothesisPool(sources[row], references[row], tunable_indices) for row in range(len(rows))]
    prior = WeightPrior(decoder.weights[tunable_indices], _PRIOR_STRENGTH / len(rows) ** 0.5)
    rounds: list[TuningRound] = []
    while True:
        previous_size = sum(map(len, pools))
        best_statistics = map_in_threads(functools.partial(_HypothesisPool.add_kbest_list, decoder=decoder), pools)
        totals = np.sum(best_statistics, axis=0, dtype=float)
        objective_value = float(objective(totals)) * prior.compute_factor(decoder.weights[tunable_indices])
        rounds.append(TuningRound(decoder.weights, objective_value, float(compute_smoothed_bleu(totals))))
        progress.report_progress(
            "smt tuning", len(rounds) - 1, settings.tuning_rounds, f"dev BLEU {rounds[-1].bleu:.1f}"
        )
        has_converged = sum(map(len, pools)) - previous_size <= _CONVERGENCE_THRESHOLD * previous_size
        if len(rounds) > settings.tuning_rounds or has_converged:
            return rounds
        weights = decoder.weights.copy()
        weights[tunable_indices] = optimise_weights(
            _merge_pools(pools, objective), prior, weights[tunable_indices], settings.restarts, rng
        )
        decoder = replace(decoder, weights=weights)


def _mark_unknown_words(sentences: Sentences, decoder: StackDecoder) -> Sentences:
    """Replace each out-of-vocabulary word ID with its bitwise complement."""
    ids = sentences.ids
    return Sentences(np.where(ids < decoder.language_model.vocabulary_size, ids, ~ids), sentences.offsets)


def _merge_pools(pools: list[_HypothesisPool], objective: Objective) -> HypothesisSet:
    features = np.concatenate([batch for pool in pools for batch in pool.features])
    statistics = np.concatenate([batch for pool in pools for batch in pool.statistics])
    offsets = compute_offsets(np.array([len(pool) for pool in pools]))
    return HypothesisSet(np.ascontiguousarray(features.T), statistics, offsets, objective)
