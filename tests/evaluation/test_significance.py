import numpy as np
import pytest
from scipy import stats

from rensou.evaluation.significance import MetricValue, compute_replicates, estimate_mean, sum_by_cluster


def estimate_table_mean(values):
    """`values` is (seeds, clusters)."""
    totals = np.stack([values, np.ones_like(values)], 2)
    return estimate_mean(compute_replicates(totals, lambda total: total[0] / total[1]))


def test_one_seed_equals_students_t_test_over_clusters():
    values = np.random.default_rng(0).normal(0.5, 1, (1, 9))
    expected, actual = stats.ttest_1samp(values[0], 0), estimate_table_mean(values)
    assert (actual.low, actual.high, actual.p) == pytest.approx((*expected.confidence_interval(), expected.pvalue))


def test_margin_combines_seeds_and_clusters_and_reaches_zero_at_p_value():
    values = np.random.default_rng(0).normal(0.4, 1, (4, 7))

    def compute_margin(confidence_level):
        intervals = [stats.ttest_1samp(values.mean(axis), 0).confidence_interval(confidence_level) for axis in (0, 1)]
        return np.hypot(*((interval.high - interval.low) / 2 for interval in intervals))

    estimate = estimate_table_mean(values)
    assert estimate.high - estimate.value == pytest.approx(compute_margin(0.95))
    assert compute_margin(1 - estimate.p) == pytest.approx(abs(estimate.value))


@pytest.mark.parametrize(("seed_deviation", "cluster_deviation"), [(1, 0), (0, 1), (1, 1)])
def test_interval_covers_true_mean_whichever_factor_varies(seed_deviation, cluster_deviation):
    rng = np.random.default_rng(0)
    estimates = [
        estimate_table_mean(
            rng.normal(0, seed_deviation, (3, 1)) + rng.normal(0, cluster_deviation, 5) + rng.normal(0, 0.3, (3, 5))
        )
        for _ in range(1000)
    ]
    assert 0.94 <= np.mean([estimate.low <= 0 <= estimate.high for estimate in estimates]) <= 0.995


def test_one_cluster_has_no_interval():
    assert estimate_table_mean(np.array([[1.0], [3.0]])) == MetricValue(2.0)


@pytest.mark.parametrize(("value", "cluster_count", "expected"), [(0.0, 8, 1), (1.0, 2, 0.5), (1.0, 8, 2**-7)])
def test_constant_difference_gets_sign_test(value, cluster_count, expected):
    assert estimate_table_mean(np.full((2, cluster_count), value)).p == expected


def test_rows_are_summed_by_label():
    assert sum_by_cluster(np.array([[1.0], [2.0], [4.0]]), "bab").tolist() == [[5], [2]]
