"""rensou train"""

from pathlib import Path
from typing import Annotated

import typer

from rensou.cli import selection
from rensou.cli.options import Device
from rensou.cli.progress import TrainingProgressDisplay
from rensou.training.stage_registry import STAGES

# Shared with `rensou experiment`.
ConfigPath = Annotated[Path | None, typer.Option(metavar="FILE", help="YAML with the stages' settings.")]
Epochs = Annotated[int | None, typer.Option(help="The maximum number of epochs of a neural stage.")]
Embeddings = Annotated[
    str | None, typer.Option(metavar="NAME", help="Train step1 on embeddings/NAME. [default: VGG16 pool5]")
]
Pretokenized = Annotated[bool, typer.Option("--pretokenized", help="Split words at spaces, with no normalisation.")]


def train(
    stage: Annotated[str, typer.Argument(metavar="STAGE", help=f"{', '.join(STAGES)} or all.")],
    data: Annotated[
        str, typer.Argument(metavar="DATA", help="A dataset, or a TSV, CSV, JSON Lines, Parquet or xlsx file of pairs.")
    ],
    run: Annotated[str, typer.Option("-o", "--output", metavar="RUN", help="The output directory for the models.")],
    config: ConfigPath = None,
    epochs: Epochs = None,
    tune: Annotated[
        bool | None, typer.Option("--tune/--no-tune", help="Tune SMT's weights on dev. [default: tune]")
    ] = None,
    embeddings: Embeddings = None,
    seed: Annotated[int | None, typer.Option(help="[default: 0]")] = None,
    pretokenized: Pretokenized = False,
    train_nbest: Annotated[
        int | None, typer.Option(metavar="N", help="Use the first N candidates. [default: all]")
    ] = None,
    genres: selection.Genres = None,
    kinds: selection.Kinds = None,
    speaker_changed: selection.SpeakerChanged = None,
    min_speaker_change: selection.MinSpeakerChange = None,
    min_relevance: selection.MinRelevance = None,
    relevance_encoder: selection.RelevanceEncoder = None,
    min_words: selection.MinWords = None,
    max_words: selection.MaxWords = None,
    device: Device = "auto",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="First delete all the run's models.")] = False,
) -> None:
    """Train a response generator. Rerun to resume; finished, up-to-date stages are skipped."""
    from rensou.evaluation import api

    with TrainingProgressDisplay() as progress:
        api.train(
            stage,
            data,
            run,
            config=config,
            epochs=epochs,
            tune=tune,
            embeddings=embeddings,
            seed=seed,
            train_nbest=train_nbest,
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
