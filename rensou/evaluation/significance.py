"""Confidence intervals and paired tests that cover both the training seeds and the test clusters.

A cluster is a set of test pairs that are not independent, such as those of one recording. Seeds and clusters are
crossed random effects. Each gives its own Student's t margin of error: one from the variance between seeds, and one
from the delete-one-cluster jackknife. The interval's margin is the root of their sum of squares. This keeps its
coverage with as few as three seeds, where a percentile bootstrap or Welch-Satterthwaite degrees of freedom do not.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

CONFIDENCE_LEVEL = 0.95
_MIN_P_VALUE = 1e-12


@dataclass(frozen=True)
class MetricValue:
    """A value. `low` and `high` bound its 95% interval; `p` is two-sided, and tests a difference against 0."""

    value: float
    low: float | None = None
    high: float | None = None
    p: float | None = None


@dataclass(frozen=True, eq=False)
class Replicates:
    """A metric's value for each seed, and its mean over seeds with each cluster left out in turn."""

    by_seed: NDArray[np.float64]
    by_omitted_cluster: NDArray[np.float64]  # empty if there is only one cluster

    def __sub__(self, other: "Replicates") -> "Replicates":
        """Return the paired difference. Both must have the same seeds and clusters, in the same order."""
        return Replicates(self.by_seed - other.by_seed, self.by_omitted_cluster - other.by_omitted_cluster)


def sum_by_cluster(counts: NDArray[np.float64], clusters: Sequence[Hashable]) -> NDArray[np.float64]:
    """Sum the rows of `counts` that share a label in `clusters`, in the order of the labels' first occurrence."""
    cluster_indices = {label: index for index, label in enumerate(dict.fromkeys(clusters))}
    totals = np.zeros((len(cluster_indices), counts.shape[1]))
    np.add.at(totals, [cluster_indices[label] for label in clusters], counts)
    return totals


def compute_replicates(
    totals: NDArray[np.float64], compute_value: Callable[[NDArray[np.float64]], float]
) -> Replicates:
    """`totals` is (seeds, clusters, statistics). `compute_value` takes the statistics summed over clusters."""
    seed_totals = totals.sum(1)
    by_omitted_cluster = [
        np.mean([compute_value(row) for row in seed_totals - totals[:, cluster]])
        for cluster in range(totals.shape[1] if totals.shape[1] > 1 else 0)
    ]
    return Replicates(np.array([compute_value(row) for row in seed_totals]), np.array(by_omitted_cluster))


def estimate_mean(replicates: Replicates) -> MetricValue:
    """Return the mean over seeds, its interval, and its p-value against 0.

    With one cluster there is no interval. With one seed, the interval covers only the clusters.
    """
    from scipy import optimize, special  # deferred: the import is slow

    seed_count, cluster_count = len(replicates.by_seed), len(replicates.by_omitted_cluster)
    mean = float(replicates.by_seed.mean())
    if not cluster_count:
        return MetricValue(mean)
    components = [(float(replicates.by_omitted_cluster.var()) * (cluster_count - 1), cluster_count - 1)]
    if seed_count > 1:
        components.append((float(replicates.by_seed.var(ddof=1)) / seed_count, seed_count - 1))
    if not any(variance for variance, _ in components):
        # Equal differences in every cluster say only that their signs agree, so this is the sign test.
        return MetricValue(mean, mean, mean, 2.0 ** (1 - cluster_count) if mean else 1.0)

    def compute_margin(significance_level: float) -> float:
        quantile = significance_level / 2
        return math.hypot(*(special.stdtrit(degrees, quantile) * variance**0.5 for variance, degrees in components))

    # The p-value is the significance level at which the interval touches 0.
    if abs(mean) <= compute_margin(1.0):
        p_value = 1.0
    elif abs(mean) >= compute_margin(_MIN_P_VALUE):
        p_value = _MIN_P_VALUE
    else:
        p_value = optimize.brentq(lambda level: compute_margin(level) - abs(mean), _MIN_P_VALUE, 1, xtol=_MIN_P_VALUE)
    margin = compute_margin(1 - CONFIDENCE_LEVEL)
    return MetricValue(mean, mean - margin, mean + margin, p_value)
