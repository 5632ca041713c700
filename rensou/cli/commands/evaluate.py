"""rensou evaluate"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rensou.cli.console import print_fields, print_json, print_table
from rensou.cli.options import BeamWidth, Device, InputNbest, JsonFlag, RunPath
from rensou.cli.progress import ProgressDisplay

if TYPE_CHECKING:
    from rensou.evaluation.comparison import Evaluation
    from rensou.evaluation.significance import MetricValue

# The metrics are split into two tables to fit a terminal's width.
_OVERLAP_METRICS = ("bleu", "chrf", "perplexity")
_OTHER_METRICS = ("exact", "copies", "distinct_1", "distinct_2")
_FRAME_TEST_METRICS = ("cross_entropy", "bleu", "exact")


def evaluate(
    run: RunPath,
    models: Annotated[
        list[str] | None, typer.Option("--model", metavar="NAME", help="Evaluate only these models. [default: all]")
    ] = None,
    data: Annotated[
        str | None, typer.Option("--data", metavar="DATA", help="Other held-out pairs. [default: the run's data]")
    ] = None,
    split: Annotated[str, typer.Option(metavar="test|dev|train", help="The split to evaluate on.")] = "test",
    limit: Annotated[int | None, typer.Option(metavar="N", help="Use a random sample of N pairs.")] = None,
    beam: BeamWidth = None,
    input_nbest: InputNbest = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="NAME", help="The baseline for tests of text-only models. [default: seq2seq]")
    ] = None,
    samples: Annotated[int, typer.Option(metavar="N", help="The maximum number of jackknife resamples.")] = 1000,
    seed: Annotated[int, typer.Option(help="The random seed for --limit, resampling and shuffling frames.")] = 0,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="DIR", help="The output directory. [default: RUN/evaluation]"),
    ] = None,
    as_json: JsonFlag = False,
    device: Device = "auto",
) -> None:
    """Compare a run's models by automatic metrics, and save the metrics and every reply."""
    from rensou.evaluation.api import open_run
    from rensou.evaluation.comparison import EvaluationConfig, evaluate_run

    config = EvaluationConfig(data, split, limit, beam, input_nbest, baseline, samples, seed, output)
    with ProgressDisplay() as progress:
        evaluation = evaluate_run(open_run(run, device), models or (), config, progress)
    if as_json:
        print_json(evaluation)
    else:
        _print_evaluation(evaluation)


def _print_evaluation(evaluation: "Evaluation") -> None:
    from rensou.evaluation.outputs import METRIC_COLUMNS
    from rensou.evaluation.tables import format_cell

    _print_metrics("model", evaluation.models, _OVERLAP_METRICS)
    _print_metrics("model", evaluation.models, _OTHER_METRICS)
    if test := evaluation.step1_frames:
        rows = {"its own frames": evaluation.models["step1"], "shuffled frames": test.shuffled}
        _print_metrics("step1 with", rows | {"difference": test.difference}, _FRAME_TEST_METRICS)
    if errors := evaluation.step2:
        predictions = {"step2": errors.error, "the training mean": errors.error_of_the_mean}
        error_rows = [[name, format_cell(error, 4)] for name, error in predictions.items()]
        print_table([["visual context from", "squared error"], *error_rows], column_gap=3)
        print()
    intervals = f"95%, resampling {evaluation.cluster_count:,} {evaluation.cluster_unit}; one seed"
    if evaluation.cluster_count == 1:
        intervals = f"none: they need pairs from 2 or more {evaluation.cluster_unit}"
    has_p_values = evaluation.baseline and evaluation.cluster_count > 1
    print_fields(
        [
            ("Pairs", f"{evaluation.pair_count:,} of {evaluation.data} ({evaluation.split})"),
            ("Trained on", f"dataset_version {evaluation.dataset_version}" if evaluation.dataset_version else ""),
            ("Intervals", intervals),
            ("p", f"text-only models, paired against {evaluation.baseline}" if has_p_values else ""),
            ("step3", "not tested: `rensou experiment` compares it with a control" * ("step3" in evaluation.models)),
            *((METRIC_COLUMNS[metric].heading, signature) for metric, signature in evaluation.signatures.items()),
            ("Saved", f"{evaluation.output_directory}: figures.json, replies.jsonl"),
        ]
    )


def _print_metrics(
    heading: str, values_by_row: Mapping[str, Mapping[str, "MetricValue"]], metrics: Sequence[str]
) -> None:
    from rensou.evaluation.outputs import METRIC_COLUMNS
    from rensou.evaluation.tables import format_cell

    def format_metric(value: "MetricValue | None", metric: str) -> str:
        suffix = f" p={value.p:.2g}" if value and value.p is not None else ""
        return format_cell(value, METRIC_COLUMNS[metric].decimals) + suffix

    metrics = [metric for metric in metrics if any(metric in values for values in values_by_row.values())]
    rows = [
        [name, *(format_metric(values.get(metric), metric) for metric in metrics)]
        for name, values in values_by_row.items()
    ]
    print_table([[heading, *(METRIC_COLUMNS[metric].heading for metric in metrics)], *rows], column_gap=3)
    print()
