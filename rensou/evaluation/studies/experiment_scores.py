"""An experiment's human ratings by group: means over seeds, paired differences, and the papers' tables of them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import msgspec
import numpy as np
from numpy.typing import NDArray

from rensou.evaluation.experiments.layout import Arm, ExperimentRun, encode_file_name
from rensou.evaluation.ratings.forms import normalise_name
from rensou.evaluation.ratings.scores import compute_item_rates, estimate_rate, group_ratings
from rensou.evaluation.ratings.sheets import RatingSheet
from rensou.evaluation.significance import MetricValue, Replicates, compute_replicates, estimate_mean
from rensou.evaluation.studies.model_registry import format_experiment_label
from rensou.evaluation.tables import Cell, Column, ResultTable
from rensou.schemas.errors import InputError

_DECIMALS = 3
_PROPOSED_ARM = "step3"


class GroupScores(msgspec.Struct, frozen=True):
    seeds: list[int]
    item_count: int = msgspec.field(name="items")
    arms: dict[str, dict[str, MetricValue]]  # by arm and metric
    differences: dict[str, dict[str, MetricValue]]  # by "ARM - BASELINE" and metric


def score_groups(
    runs: Sequence[ExperimentRun], sheet: RatingSheet, k: int, log_warning: Callable[[str], None]
) -> dict[str, GroupScores]:
    """Score each group on the items that have a rating for every rated arm and seed, so that all values are paired."""
    ratings_by_label = group_ratings(sheet.ratings, k)
    runs_by_label = {normalise_name(format_experiment_label(run)): run for run in runs}
    if unknown_labels := ratings_by_label.keys() - runs_by_label.keys():
        raise InputError(f"The experiment has no model {min(unknown_labels)}: score these ratings without it.")
    groups = {}
    for group in dict.fromkeys(run.group for run in runs):
        items_by_run = {
            (run.arm.name, run.seed): ratings_by_label[label]
            for label, run in runs_by_label.items()
            if run.group == group and label in ratings_by_label
        }
        arms = list(dict.fromkeys(arm for arm, _ in items_by_run))
        seeds = sorted({seed for _, seed in items_by_run})
        all_items = sorted({item for items in items_by_run.values() for item in items})
        item_sets = [items_by_run.get((arm, seed), {}) for arm in arms for seed in seeds]
        items = [item for item in all_items if all(item in item_set for item_set in item_sets)]
        if not items:
            log_warning(f"{group} has no table: no item is rated yet for every model and seed.")
            continue
        if omitted_count := len(all_items) - len(items):
            log_warning(f"{group}: {omitted_count:,} of {len(all_items):,} items are omitted until fully rated.")
        rates: dict[str, dict[str, NDArray[np.float64]]] = {}  # by arm and metric: (seeds, items)
        for arm in arms:
            by_seed = [
                compute_item_rates(sheet.form, [items_by_run[arm, seed][item] for item in items], k) for seed in seeds
            ]
            rates[arm] = {metric: np.array([seed_rates[metric] for seed_rates in by_seed]) for metric in by_seed[0]}
        groups[group] = GroupScores(seeds, len(items), *_estimate_rates_and_differences(rates))
    return groups


def _estimate_rates_and_differences(
    rates: Mapping[str, Mapping[str, NDArray[np.float64]]],
) -> tuple[dict[str, dict[str, MetricValue]], dict[str, dict[str, MetricValue]]]:
    """Compare step3 with each other arm. Without step3, compare each arm with the first."""
    arms = list(rates)
    comparisons = [(arm, arms[0]) for arm in arms[1:]]
    if _PROPOSED_ARM in arms:
        comparisons = [(_PROPOSED_ARM, arm) for arm in arms if arm != _PROPOSED_ARM]
    means = {arm: {metric: _estimate_mean_rate(values) for metric, values in rates[arm].items()} for arm in arms}
    differences = {
        f"{arm} - {baseline}": {
            metric: _clip_interval(estimate_mean(_compute_mean_replicates(values - rates[baseline][metric])), -1.0)
            for metric, values in rates[arm].items()
        }
        for arm, baseline in comparisons
    }
    return means, differences


def _compute_mean_replicates(values: NDArray[np.float64]) -> Replicates:
    totals = np.stack([values, np.ones_like(values)], axis=-1)  # (seeds, items, 2)
    return compute_replicates(totals, lambda sums: float(sums[0] / sums[1]))


def _estimate_mean_rate(values: NDArray[np.float64]) -> MetricValue:
    """Return the union of the t interval and Wilson's, because the former collapses near 0 and 1."""
    mean, item_count = estimate_mean(_compute_mean_replicates(values)), values.shape[1]
    wilson = estimate_rate(values.mean(0).tolist(), [1] * item_count, values.size)
    if mean.low is None or mean.high is None:
        return mean
    return _clip_interval(MetricValue(mean.value, min(mean.low, wilson.low), max(mean.high, wilson.high)), 0.0)


def _clip_interval(value: MetricValue, minimum: float) -> MetricValue:
    if value.low is None or value.high is None:
        return value
    return replace(value, low=max(value.low, minimum), high=min(value.high, 1.0))


def build_tables(groups: Mapping[str, GroupScores], arms: Sequence[Arm]) -> Iterator[tuple[str, ResultTable]]:
    """Yield each table with its file name."""
    for group, scores in groups.items():
        suffix, metrics = encode_file_name(group), list(next(iter(scores.arms.values())))
        coverage = "the seeds and the items" if len(scores.seeds) > 1 else "the items only"
        note = (
            f"Seeds: {len(scores.seeds)}. Items: {scores.item_count:,}. "
            f"Means over both, with 95% intervals that cover {coverage}."
        )
        columns = [Column("model"), *(Column(metric, _DECIMALS) for metric in metrics)]
        rows: list[list[Cell]] = [[arm, *values.values()] for arm, values in scores.arms.items()]
        yield f"ratings-{suffix}", ResultTable(f"Human evaluation ({group})", columns, rows, note)
        if scores.differences:
            yield f"ratings-differences-{suffix}", _build_difference_table(group, scores, note)
        grid_arms = [arm for arm in arms if arm.model == "smt" and arm.name in scores.arms]
        for metric in metrics if len(grid_arms) > 1 else ():
            metric_name = encode_file_name("-".join(metric.replace(",", " ").replace("@", " at ").lower().split()))
            values = {(arm.train_nbest, arm.input_nbest): scores.arms[arm.name][metric] for arm in grid_arms}
            yield f"ratings-{metric_name}-{suffix}", _build_grid(f"SMT replies rated {metric} ({group})", values, note)


def _build_difference_table(group: str, scores: GroupScores, note: str) -> ResultTable:
    columns = [Column("comparison"), Column("metric"), Column("difference", _DECIMALS), Column("p", _DECIMALS)]
    rows: list[list[Cell]] = [
        [comparison, metric, value, value.p]
        for comparison, values in scores.differences.items()
        for metric, value in values.items()
    ]
    note += " The test is paired by seed and item, two-sided, and not adjusted for multiple comparisons."
    if _PROPOSED_ARM in scores.arms:
        note += " Only the difference from the control measures the effect of the frames."
    return ResultTable(f"Differences in human evaluation ({group})", columns, rows, note)


def _build_grid(title: str, values: Mapping[tuple[int | None, int | None], MetricValue], note: str) -> ResultTable:
    """Return the second paper's Figures 5 to 7. The keys of `values` are training and input candidate counts."""
    train_counts, input_counts = (list(dict.fromkeys(counts)) for counts in zip(*values, strict=True))
    columns = [Column("training"), *(Column(f"{count}-best input", _DECIMALS) for count in input_counts)]
    rows: list[list[Cell]] = [
        [f"{train_count}-best", *(values.get((train_count, count)) for count in input_counts)]
        for train_count in train_counts
    ]
    return ResultTable(title, columns, rows, note)
