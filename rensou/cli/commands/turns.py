"""rensou turns"""

import sys

from rensou.cli import settings
from rensou.cli.console import log_message
from rensou.cli.formatting import format_counts
from rensou.cli.options import RecordingPath
from rensou.schemas.errors import InputError, RensouError
from rensou.schemas.settings import DatasetSettings


def turns(
    file: RecordingPath,
    fps: settings.Fps = None,
    language: settings.Language = None,
    service: settings.Service = None,
    caption_delay: settings.Delay = None,
    max_silence: settings.MaxSilence = None,
    max_turn: settings.MaxTurn = None,
    drcs: settings.Drcs = None,
) -> None:
    """Print a file's turns as JSON Lines, as `build` would store them, with their genre."""
    import msgspec

    from rensou.pipelines.inspection import read_turns

    overrides = settings.parse_overrides(
        fps=fps, language=language, caption_delay=caption_delay, max_silence=max_silence, max_turn=max_turn, drcs=drcs
    )
    try:
        rows, metadata, drop_counts = read_turns(file, DatasetSettings(**overrides), service)
    except InputError as error:
        raise RensouError(f"{file}: {error}") from error
    sys.stdout.write(msgspec.json.Encoder().encode_lines(rows).decode())
    delay = f"{metadata.caption_delay:g} s, {metadata.caption_delay_status.replace('_', ' ')}"
    if metadata.caption_delays:
        delays = [interval.delay for interval in metadata.caption_delays]
        delay = f"{min(delays):g} to {max(delays):g} s, measured"
    diagnostics = {
        "Dropped": format_counts(drop_counts),
        "Damage": format_counts(metadata.damage),
        "Caption delay": delay if metadata.caption_delay_status != "not_measured" else "",
    }
    for label, text in diagnostics.items():
        if text:
            log_message(f"{label}: {text}.")
