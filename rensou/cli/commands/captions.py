"""rensou captions"""

import sys
from typing import Annotated

import typer

from rensou.cli import settings
from rensou.cli.options import RecordingPath
from rensou.schemas.errors import InputError, RensouError
from rensou.schemas.settings import DatasetSettings


def captions(
    file: RecordingPath,
    language: settings.Language = None,
    service: settings.Service = None,
    drcs: settings.Drcs = None,
    glyphs: Annotated[
        bool, typer.Option("--glyphs", help="Print the unknown glyphs instead, as a --drcs table.")
    ] = False,
) -> None:
    """Print a file's captions as WebVTT, one cue per screen."""
    from rensou.pipelines.inspection import read_captions, read_unknown_glyphs

    dataset_settings = DatasetSettings(**settings.parse_overrides(language=language, drcs=drcs), caption_delay=0.0)
    try:
        if not glyphs:
            sys.stdout.write(read_captions(file, dataset_settings, service))
            return
        for glyph in read_unknown_glyphs(file, dataset_settings, service):
            print(*(f"# {line}" for line in glyph.bitmap.splitlines()), sep="\n")
            print(f'{glyph.hash}: "〓"  # seen {glyph.count} times\n')
    except InputError as error:
        raise RensouError(f"{file}: {error}") from error
