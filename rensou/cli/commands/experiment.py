"""rensou experiment"""

import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rensou.cli import selection
from rensou.cli.commands.train import ConfigPath, Embeddings, Epochs, Pretokenized
from rensou.cli.console import log_message, print_json, print_table, sanitise_text
from rensou.cli.formatting import format_duration
from rensou.cli.options import Device, JsonFlag
from rensou.cli.progress import ProgressDisplay

if TYPE_CHECKING:
    from rensou.evaluation.experiments.results import ExperimentResults

_NOTE_WIDTH = 100  # characters


class _ExperimentProgressDisplay(ProgressDisplay):
    """Logs finished stages to stderr, so that stdout has only the results."""

    def report_stage_result(self, stage: str, seconds: float, metrics: Mapping[str, Any]) -> None:
        log_message(f"{stage}: trained in {format_duration(seconds)}")


def experiment(
    data: Annotated[str, typer.Argument(metavar="DATA", help="A dataset, or a file of pairs with candidates.")],
    output_directory: Annotated[
        str, typer.Option("-o", "--output", metavar="DIR", help="The directory for the runs, tables and figures.")
    ],
    seeds: Annotated[int | None, typer.Option(metavar="N", help="The number of seeds per arm. [default: 5]")] = None,
    genres: Annotated[
        list[str] | None, typer.Option("--genre", metavar="NAME", help="Run the experiment on each genre separately.")
    ] = None,
    config: ConfigPath = None,
    epochs: Epochs = None,
    embeddings: Embeddings = None,
    nbest: Annotated[
        list[int] | None,
        typer.Option(metavar="N", help="For a pair file, a number of candidates to compare. [default: 1, 10, 50]"),
    ] = None,
    limit: Annotated[int | None, typer.Option(metavar="N", help="Evaluate on a random N of the test pairs.")] = None,
    examples: Annotated[
        list[str] | None,
        typer.Option("--example", metavar="TEXT", help="An input for the figure. [default: 3 test utterances]"),
    ] = None,
    pretokenized: Pretokenized = False,
    kinds: selection.Kinds = None,
    speaker_changed: selection.SpeakerChanged = None,
    min_speaker_change: selection.MinSpeakerChange = None,
    min_relevance: selection.MinRelevance = None,
    relevance_encoder: selection.RelevanceEncoder = None,
    min_words: selection.MinWords = None,
    max_words: selection.MaxWords = None,
    device: Device = "auto",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="First delete the experiment's models.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Compare models with their controls over several seeds, and write the papers' tables. Rerun to resume.

    On a dataset, it compares seq2seq, step3, and step3 trained on shuffled frames. On a file of pairs with
    recognition candidates, it compares SMT at each number of candidates in training and in input.
    """
    from rensou.evaluation import api

    with _ExperimentProgressDisplay() as progress:
        results = api.run_experiment(
            data,
            output_directory,
            seeds=seeds,
            config=config,
            epochs=epochs,
            embeddings=embeddings,
            nbest=nbest or (),
            limit=limit,
            examples=examples or (),
            device=device,
            overwrite=overwrite,
            progress=progress,
            pretokenized=pretokenized or None,
            genres=genres or None,
            kinds=kinds or None,
            speaker_changed=speaker_changed,
            min_speaker_change=min_speaker_change,
            min_relevance=min_relevance,
            relevance_encoder=relevance_encoder,
            min_words=min_words,
            max_words=max_words,
        )
    if results and as_json:
        print_json(results)
    elif results:
        _print_results(results, Path(output_directory))


def _print_results(results: "ExperimentResults", directory: Path) -> None:
    from rensou.evaluation.experiments.layout import read_experiment
    from rensou.evaluation.experiments.paper_tables import build_tables

    arms = read_experiment(directory).arms
    for group, group_results in results.groups.items():
        for table in build_tables(group, group_results, arms, len(results.seeds)).values():
            print(sanitise_text(table.title))
            print_table(table.format_cells(), align_right=True)
            print(*textwrap.wrap(table.note, _NOTE_WIDTH), "", sep="\n")
    saved_names = dict.fromkeys(f"{Path(name).parent}/" for name in results.files)
    print(sanitise_text(f"Saved in {directory}: results.json, {', '.join(saved_names)}"))
