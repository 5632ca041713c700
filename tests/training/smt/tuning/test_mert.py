import numpy as np
import pytest

from rensou.training.data.corpus import compute_offsets
from rensou.training.smt.tuning.mert import (
    HypothesisSet,
    WeightPrior,
    optimise_weights,
    run_coordinate_ascent,
    run_line_search,
)
from rensou.training.smt.tuning.objective import (
    MATCHES,
    NGRAMS,
    REFERENCE_LENGTH,
    STATISTIC_COUNT,
    compute_smoothed_bleu,
)


def generate_hypotheses(seed, integer_features=False):
    """Return hypotheses whose BLEU increases with their score under `true_weights`. Integer features produce ties."""
    rng = np.random.default_rng(seed)
    offsets = compute_offsets(rng.integers(1, 30, 40))
    features, true_weights = rng.normal(0, 2, (5, offsets[-1])), rng.normal(size=5)
    features = features.round() if integer_features else features
    quality = 1 / (1 + np.exp(-true_weights @ features / 3 + rng.normal(0, 0.2, offsets[-1])))
    statistics = np.full((offsets[-1], STATISTIC_COUNT), 20, np.int32)
    statistics[:, NGRAMS:REFERENCE_LENGTH] = rng.integers(17, 23, (offsets[-1], 1))
    statistics[:, MATCHES:NGRAMS] = (17 * quality[:, None]).round()
    return HypothesisSet(features, statistics, offsets, compute_smoothed_bleu), true_weights, rng


def compute_reference_bleu(hypotheses, scores):
    """Return corpus BLEU for each row of `scores`, by taking the argmax over each sentence's hypotheses."""
    ranges = zip(hypotheses.offsets, hypotheses.offsets[1:], strict=False)
    totals = sum(hypotheses.statistics[start + scores[..., start:end].argmax(-1)] for start, end in ranges)
    return compute_smoothed_bleu(totals.astype(float))


@pytest.mark.parametrize("integer_features", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_line_search_is_exact_and_at_least_as_good_as_grid_search(seed, integer_features):
    hypotheses, _, rng = generate_hypotheses(seed, integer_features)
    scores = hypotheses.compute_scores(rng.normal(size=5))
    grid = np.tan(np.linspace(-1.57, 1.57, 3000))
    for slopes in (hypotheses.features[seed % 5], hypotheses.compute_scores(rng.normal(size=5)), np.ones(len(scores))):
        steps, values = run_line_search(hypotheses, scores, slopes)
        assert values.max() >= compute_reference_bleu(hypotheses, scores + grid[:, None] * slopes).max() - 1e-9
        assert values == pytest.approx(compute_reference_bleu(hypotheses, scores + steps[:, None] * slopes))


@pytest.mark.parametrize("seed", range(3))
def test_optimisation_recovers_true_weights(seed):
    hypotheses, true_weights, rng = generate_hypotheses(seed)
    value, local_optimum = run_coordinate_ascent(hypotheses, prior := WeightPrior(np.ones(5), 0.05), np.ones(5))
    assert value == pytest.approx(hypotheses.evaluate_weights(local_optimum) * prior.compute_factor(local_optimum))
    weights = optimise_weights(hypotheses, prior, np.ones(5), 8, rng)
    assert weights @ true_weights / np.linalg.norm(weights) / np.linalg.norm(true_weights) > 0.9
    assert np.abs(weights).sum() == pytest.approx(1)


def test_strong_prior_dominates_objective():
    hypotheses, true_weights, rng = generate_hypotheses(0)
    weights = optimise_weights(hypotheses, WeightPrior(-true_weights, 200), true_weights, 8, rng)
    assert weights @ -true_weights / np.linalg.norm(weights) / np.linalg.norm(true_weights) > 0.95
