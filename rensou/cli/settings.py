"""The dataset-setting options shared by `build`, `turns` and `captions`."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from rensou.schemas.errors import UsageError
from rensou.schemas.settings import CaptionDelay, DatasetSettings

_DEFAULTS = DatasetSettings()

Fps = Annotated[float | None, typer.Option(help=f"Frames sampled per second. [default: {_DEFAULTS.fps:g}]")]
Language = Annotated[
    str | None, typer.Option(metavar="CODE", help="Use only captions in this language. [default: Japanese first]")
]
Service = Annotated[
    int | None, typer.Option(metavar="ID", help="The service of a multiplex to read. [default: the main one]")
]
Delay = Annotated[
    str | None,
    typer.Option(
        metavar="SECONDS|auto|live",
        help="The delay of captions relative to speech. auto measures it with Whisper; "
        "live does so only for captions detected as live. [default: live]",
    ),
]
MaxSilence = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", help=f"The silence that ends a turn. [default: {_DEFAULTS.max_silence:g}]"),
]
MaxTurn = Annotated[
    float | None, typer.Option(metavar="SECONDS", help=f"The maximum turn duration. [default: {_DEFAULTS.max_turn:g}]")
]
MaxGap = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", help=f"The maximum gap before a response. [default: {_DEFAULTS.max_gap:g}]"),
]
Drcs = Annotated[
    Path | None, typer.Option(metavar="FILE", help="YAML or JSON that maps the hashes of broadcast glyphs to text.")
]


def parse_overrides(**options: Any) -> dict[str, Any]:
    """Return the `options` that are not None, validated and converted to their stored representation."""
    parsers: dict[str, Callable[[Any], object]] = {
        "language": _parse_language,
        "caption_delay": _parse_caption_delay,
        "drcs": _load_drcs_table,
        "weights": _compute_weights_id,
    }
    overrides = {name: value for name, value in options.items() if value is not None}
    overrides |= {name: parse(overrides[name]) for name, parse in parsers.items() if name in overrides}
    DatasetSettings(**overrides)  # validates the values
    return overrides


def _parse_language(text: str) -> str:
    from rensou.transforms.captions.languages import normalise_language

    if language := normalise_language(text):
        return language
    raise UsageError(f"--language {text} is not a language: use a code such as ja or en.")


def _parse_caption_delay(text: str) -> CaptionDelay:
    match text.strip().lower():
        case "auto":
            return "auto"
        case "live":
            return "live"
    try:
        if math.isfinite(seconds := float(text)):
            return seconds
    except ValueError:
        pass
    raise UsageError(f"--caption-delay must be a number of seconds, auto or live, not {text}.")


def _load_drcs_table(path: Path) -> dict[str, str]:
    from rensou.transforms.captions.arib.drcs_table import read_drcs_table

    return read_drcs_table(path)


def _compute_weights_id(path: str) -> str:
    from rensou.transforms.features.weights import compute_weights_id

    return compute_weights_id(path)
