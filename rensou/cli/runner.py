"""The options and signal handling shared by the commands that launch a Beam job."""

import contextlib
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from rensou.cli.console import log_message

Profile = Annotated[str, typer.Option(metavar="NAME", help="direct, flink-local or flink.")]
OptionsFile = Annotated[Path | None, typer.Option(metavar="FILE", help="A custom beam_options.yaml.")]
Timeout = Annotated[
    float, typer.Option(min=1, metavar="SECONDS", help="Stop a decoder that reports no progress for this long.")
]


def split_beam_flags(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Return (positional arguments, Beam flags). A flag without `=` takes the next argument as its value."""
    positional_arguments: list[str] = []
    beam_flags: list[str] = []
    expects_value = False
    for argument in arguments:
        is_flag = argument.startswith("-")
        (beam_flags if is_flag or expects_value else positional_arguments).append(argument)
        expects_value = is_flag and "=" not in argument
    return positional_arguments, beam_flags


@contextlib.contextmanager
def handle_interrupt(message: str) -> Iterator[None]:
    """On SIGINT, or a scheduler's SIGTERM, unwind the block, print `message` and exit with status 130."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        log_message(f"Interrupted. {message}", "yellow")
        raise typer.Exit(130) from None
