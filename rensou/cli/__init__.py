"""Argument parsing and output. Commands defer their library imports, so that --help starts quickly."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from rensou.cli.commands import COMMANDS
from rensou.cli.console import log_message
from rensou.cli.flags import set_root_context
from rensou.schemas.errors import RensouError, UsageError
from rensou.version import __version__


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"rensou {__version__}")
        raise typer.Exit


def _start_command(
    context: typer.Context,
    _: Annotated[bool, typer.Option("--version", help="Print the version and exit.", callback=_print_version)] = False,
) -> None:
    set_root_context(context)


app = typer.Typer(
    help="Turn recorded TV into a dialogue dataset in which every turn carries what was on screen.",
    epilog="Example: rensou build ~/recordings -o dataset",
    callback=_start_command,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in COMMANDS:
    app.command(epilog=command.epilog, context_settings=command.context_settings)(command.function)


def _freeze_gc_at_exit() -> None:
    if "triton" not in sys.modules:  # torch's optimisers import Triton, which reports uncollected objects as leaks
        gc.freeze()


def main() -> None:
    # Garbage collection of torch's and numba's objects, at import and at exit, takes a third of a short command's time.
    gc.set_threshold(30_000)
    atexit.register(_freeze_gc_at_exit)
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]  # cron's locale cannot encode Japanese
    try:
        app()
    except RensouError as error:
        log_message(str(error), "red")
        sys.exit(2 if isinstance(error, UsageError) else 1)
