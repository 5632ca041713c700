"""rensou clip"""

from pathlib import Path
from typing import Annotated

import typer

from rensou.cli.console import log_message, sanitise_text
from rensou.cli.formatting import format_duration, format_size
from rensou.cli.options import DatasetPath, validate_output_path
from rensou.cli.progress import ProgressDisplay
from rensou.schemas.errors import InputError, RensouError, UsageError

_MAX_MARGIN_SECONDS = 60.0


def clip(
    dataset: DatasetPath,
    index: Annotated[
        int | None, typer.Argument(metavar="[PAIR]", min=0, help="The pair's index, from 0. [default: 0]")
    ] = None,
    recording: Annotated[str | None, typer.Option(help="Index within this recording: an id, path or name.")] = None,
    turn: Annotated[int | None, typer.Option(min=0, help="With --recording: the utterance's turn.")] = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", dir_okay=False, help="[default: RECORDING_ID-TURN.mp4]")
    ] = None,
    margin: Annotated[float, typer.Option(help="Seconds to add before and after.")] = 1.0,
    burn: Annotated[bool, typer.Option("--burn", help="Burn the subtitles into the video.")] = False,
    source: Annotated[str | None, typer.Option(help="The recording's current path, if it has moved.")] = None,
) -> None:
    """Cut one pair from its recording, as an MP4 with audio and subtitles."""
    from rensou import open_dataset
    from rensou.storage.io.files import make_absolute
    from rensou.transforms.clip import cut_clip

    if not 0 <= margin <= _MAX_MARGIN_SECONDS:
        raise UsageError(f"--margin must be from 0 to {_MAX_MARGIN_SECONDS:g} seconds, not {margin:g}.")
    validate_output_path(output, ".mp4")
    reader = open_dataset(dataset)
    row = reader.find_pair_row(index, recording=recording, turn=turn)
    entry, output = reader.entries[row["recording_id"]], output or Path(f"{row['recording_id']}-{row['turn']}.mp4")
    source_path, source_size = make_absolute(source or entry.source.path), entry.source.video.size
    if _matches_any_file(output, [source_path, *(other.source.path for other in reader.entries.values())]):
        raise UsageError(f"{output} is one of the dataset's recordings: set -o to another path.")
    with ProgressDisplay() as display:

        def report_progress(bytes_read: int) -> None:
            if bytes_read < source_size:
                detail = f"{format_size(bytes_read)} of {format_size(source_size)}"
                display.report_progress("Reading", bytes_read, source_size, detail)

        try:
            start, end = cut_clip(
                entry, row, output, source=source_path, margin=margin, burn=burn, on_progress=report_progress
            )
        except InputError as error:
            raise RensouError(f"{source_path}: {error}") from error
    log_message(f"{format_duration(start)} to {format_duration(end)} of {source_path}")
    log_message(f"  {row['speaker'] or '?'}: {row['utterance']}")
    log_message(f"  {row['response_speaker'] or '?'}: {row['response']}")
    print(sanitise_text(str(output)))


def _matches_any_file(output: Path, paths: list[str]) -> bool:
    return output.exists() and any(Path(path).exists() and output.samefile(path) for path in paths)
