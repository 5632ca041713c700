"""rensou score"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rensou.cli.console import log_message, print_json, print_table, sanitise_text
from rensou.cli.options import JsonFlag

if TYPE_CHECKING:
    from rensou.evaluation.ratings.scores import Agreement, ModelScore


def score(
    ratings: Annotated[list[Path], typer.Argument(metavar="RATINGS...", help="CSV files, a run or an experiment.")],
    k: Annotated[
        int | None, typer.Option("-k", "--k", min=1, help="Score each model's top K replies. [default: 1, and all]")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Score human ratings as the papers do.

    The columns are model, item and judge, then either fluent, coherent, context_dependent and informative (0 to 2)
    or informative and natural (0 or 1). An optional rank numbers a model's replies to one item from 1.

    An experiment's ratings are averaged over seeds, tested in pairs, and written to its tables directory.
    """
    from rensou.evaluation.studies.results import score_ratings

    results = score_ratings(ratings, k, lambda message: log_message(message, "yellow"))
    report = results.report
    model_scores = [model_score for table in report.tables for model_score in table]
    if report.unrated_row_count:
        log_message(f"Rows skipped because they have no rating: {report.unrated_row_count:,}.", "yellow")
    for model_score in model_scores:
        if model_score.incomplete_item_count:
            log_message(
                f"{model_score.model} has fewer than {model_score.k} rated replies for "
                f"{model_score.incomplete_item_count:,} of {model_score.item_count:,} items, "
                "which are scored on their rated replies only.",
                "yellow",
            )
    if as_json:
        groups = {"groups": results.groups} if results.groups else {}
        print_json({"form": report.form.name, "models": model_scores, "agreement": report.agreements, **groups})
        return
    for path, result_table in results.tables.items():
        print(sanitise_text(f"{result_table.title}: {path}, .csv, .tex"))
        print_table(result_table.format_cells(), align_right=True)
        print(result_table.note, end="\n\n")
    for table in [] if results.tables else report.tables:
        _print_scores(table)
    _print_agreements(report.agreements)


def _print_scores(model_scores: Sequence["ModelScore"]) -> None:
    rate_names, k = list(model_scores[0].rates), model_scores[0].k
    if k > 1 and "@" not in rate_names[0]:
        print(f"The first {k} replies:")
    rows = [
        [
            model_score.model,
            *(f"{rate.value:.3f}" for rate in model_score.rates.values()),
            *(f"[{rate.low:.3f}, {rate.high:.3f}]" for rate in model_score.rates.values()),
            f"{model_score.item_count:,}",
            f"{model_score.rating_count:,}",
        ]
        for model_score in model_scores
    ]
    interval_headings = [f"95% {name.removeprefix('Acc ')}" for name in rate_names]
    print_table([["model", *rate_names, *interval_headings, "items", "ratings"], *rows], align_right=True)
    print()


def _print_agreements(agreements: Sequence["Agreement"]) -> None:
    if not agreements:
        print("Agreement: no reply was rated by two judges.")
        return
    rows = [
        [agreement.criterion, f"{agreement.observed:.3f}", "-" if agreement.kappa is None else f"{agreement.kappa:.3f}"]
        for agreement in agreements
    ]
    print(f"Agreement on the {agreements[0].reply_count:,} replies that two judges or more rated:")
    print_table([["", "same answer", "Fleiss's kappa"], *rows], align_right=True)
