"""An experiment's automatic metrics, in the layouts of the two papers' tables."""

from collections.abc import Mapping, Sequence

from rensou.evaluation.experiments.layout import Arm
from rensou.evaluation.experiments.results import DECISION_COMPARISON, DECISION_METRIC, GroupResults
from rensou.evaluation.outputs import METRIC_COLUMNS
from rensou.evaluation.significance import MetricValue
from rensou.evaluation.tables import Cell, Column, ResultTable


def build_tables(group: str, results: GroupResults, arms: Sequence[Arm], seed_count: int) -> dict[str, ResultTable]:
    """Return one group's tables by kind: "data", "metrics", and "effect" or "candidates"."""
    note = (
        f"Means over {seed_count} seed{'s' * (seed_count > 1)}, on {results.pair_count:,} test pairs. "
        + _describe_intervals(results, seed_count)
    )
    tables = {"data": _build_data_table(group, results)}
    if results.visual_effect is None:
        tables["metrics"] = _build_metrics_table(group, results.arms, ("exact", "bleu", "chrf"), note)
        tables["candidates"] = _build_candidates_table(group, results, arms, note)
    else:
        tables["metrics"] = _build_metrics_table(
            group, results.arms, ("perplexity", "bleu", "chrf", "distinct_2"), note
        )
        tables["effect"] = _build_effect_table(group, results, note)
    return tables


def _describe_intervals(results: GroupResults, seed_count: int) -> str:
    if results.cluster_count == 1:
        return f"There are no intervals, because they need 2 or more test {results.cluster_unit}."
    clusters = f"{results.cluster_count:,} test {results.cluster_unit}"
    return f"95% intervals cover {'the seeds and' if seed_count > 1 else 'only'} the {clusters}."


def _build_data_table(group: str, results: GroupResults) -> ResultTable:
    """The second paper's Table I."""
    train = results.splits["train"]
    headings = ["pairs", *(f"{count}-best pairs" for count in train.expanded_pair_counts)]
    rows: list[list[Cell]] = [
        [name, size.pair_count, *size.expanded_pair_counts.values()] for name, size in results.splits.items()
    ]
    if train.recording_count is not None:
        headings.append("recordings")
        rows = [[*row, size.recording_count] for row, size in zip(rows, results.splits.values(), strict=True)]
    note = f"Dataset version {results.dataset_version}." if results.dataset_version else ""
    return ResultTable(f"Data ({group})", [Column("split"), *(Column(heading, 0) for heading in headings)], rows, note)


def _build_metrics_table(
    group: str, values_by_arm: Mapping[str, Mapping[str, MetricValue]], metrics: Sequence[str], note: str
) -> ResultTable:
    """The layout of the first paper's Tables 1 and 2: one table per genre, and one row per model."""
    rows: list[list[Cell]] = [[arm, *(values[metric] for metric in metrics)] for arm, values in values_by_arm.items()]
    columns = [Column("model"), *(METRIC_COLUMNS[metric] for metric in metrics)]
    return ResultTable(f"Automatic evaluation ({group})", columns, rows, note)


def _build_effect_table(group: str, results: GroupResults, note: str) -> ResultTable:
    columns = [Column("difference"), METRIC_COLUMNS[DECISION_METRIC], Column("p", 4), METRIC_COLUMNS["bleu"]]
    rows: list[list[Cell]] = [
        [name, values[DECISION_METRIC], values[DECISION_METRIC].p, values["bleu"]]
        for name, values in results.differences.items()
    ]
    title = f"Visual effect ({group}): {'supported' if results.visual_effect == 'supported' else 'not supported'}"
    rule = f"The control has frames shuffled across pairs, so only {DECISION_COMPARISON} measures their effect."
    return ResultTable(title, columns, rows, f"{results.conclusion} {rule} {note}")


def _build_candidates_table(group: str, results: GroupResults, arms: Sequence[Arm], note: str) -> ResultTable:
    """The layout of the second paper's Figure 5, with exact matches in place of appropriate responses."""
    rates = {(arm.train_nbest, arm.input_nbest): results.arms[arm.name]["exact"] for arm in arms if arm.model == "smt"}
    counts = list(results.splits["train"].expanded_pair_counts)
    columns = [Column("training"), *(Column(f"{count}-best input", 1) for count in counts)]
    rows: list[list[Cell]] = [
        [f"{train_count}-best", *(rates[train_count, input_count] for input_count in counts)] for train_count in counts
    ]
    return ResultTable(f"SMT replies that equal the reference, in % ({group})", columns, rows, note)
