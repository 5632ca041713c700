"""Arguments and options shared by several commands. Dataset settings are in `settings`."""

from pathlib import Path
from typing import Annotated

import typer

from rensou.schemas.errors import UsageError

DatasetPath = Annotated[str, typer.Argument(metavar="DATASET", help="A directory, s3://... or gs://...")]
RecordingPath = Annotated[str, typer.Argument(metavar="FILE", help="A recording or a subtitle file.")]
RunPath = Annotated[str, typer.Argument(metavar="RUN", help="A directory written by `rensou train`.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Device = Annotated[str, typer.Option(metavar="auto|cpu|cuda[:N]", help="The device for neural networks.")]
BeamWidth = Annotated[int | None, typer.Option(metavar="N", help="The beam width; 1 is greedy. [default: the model's]")]
InputNbest = Annotated[int | None, typer.Option(metavar="N", help="Use the first N candidates. [default: all]")]
WhisperName = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="A Whisper model's hub name or directory. [default: openai/whisper-base]"),
]
SpokenLanguage = Annotated[
    str | None, typer.Option(metavar="CODE", help="The spoken language. [default: the data's, or else detected]")
]


def validate_output_path(output: Path | None, *suffixes: str) -> None:
    """Require a local path with one of `suffixes`, so that a mistyped path cannot overwrite a recording or a shard."""
    if output and output.parts[:1] in (("s3:",), ("gs:",)):
        raise UsageError("-o must be a local file: write it locally, then copy it to the bucket.")
    if output and output.suffix.lower() not in suffixes:
        raise UsageError(f"{output} does not end in {suffixes[0]}: set -o to a path with that suffix.")
