"""rensou embed"""

from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer

from rensou.cli import runner
from rensou.cli.console import print_fields, print_json, sanitise_text
from rensou.cli.flags import substitute_flags
from rensou.cli.formatting import format_duration
from rensou.cli.options import Device, JsonFlag
from rensou.cli.progress import JobProgressDisplay
from rensou.schemas.errors import UsageError

if TYPE_CHECKING:
    from rensou.pipelines.embedding.runner import EmbedResult


def embed(
    arguments: Annotated[list[str], typer.Argument(metavar="DATASET", help="A directory, s3://... or gs://...")],
    encoder: Annotated[str, typer.Option(metavar="MODEL", help="A transformers model's hub name or directory.")],
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The tables' name. [default: the last part of MODEL]")
    ] = None,
    revision: Annotated[
        str | None, typer.Option(metavar="COMMIT", help="A hub revision. [default: the one in use, or else main]")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace tables that another model or revision computed.")
    ] = False,
    device: Device = "auto",
    profile: runner.Profile = "direct",
    options: runner.OptionsFile = None,
    timeout: runner.Timeout = 300,
    as_json: JsonFlag = False,
) -> None:
    """Add an image model's embeddings to a dataset. An image-text model also scores visual relevance."""
    from rensou.pipelines.embedding.runner import EmbedRequest, embed_dataset
    from rensou.pipelines.launcher.profiles import load_profile

    paths, beam_flags = runner.split_beam_flags(arguments)
    if len(paths) != 1:
        raise UsageError("Specify one dataset: rensou embed DATASET --encoder MODEL.")
    request = EmbedRequest(paths[0], encoder, name, revision, overwrite, device, timeout)
    with (
        runner.handle_interrupt("Finished work is kept: run the same command again to resume."),
        JobProgressDisplay("Embedding") as progress,
    ):
        result = embed_dataset(request, load_profile(profile, options, beam_flags), progress)
    _print_summary(result, as_json)
    if not result.succeeded:
        raise typer.Exit(1)


def _print_summary(result: "EmbedResult", as_json: bool) -> None:
    config, counts = result.config, Counter[str](outcome.status for _, outcome in result.outcomes)
    recordings = {"done": counts["embedded"], "up_to_date": result.up_to_date_count}
    recordings |= {"skipped": counts["skipped"], "failed": counts["failed"]}
    frame_count = sum(outcome.frame_count for _, outcome in result.outcomes)
    turn_count = sum(outcome.turn_count for _, outcome in result.outcomes)
    if as_json:
        file_rows = [
            {"path": sanitise_text(path), "status": outcome.status, "detail": substitute_flags(outcome.detail)}
            for path, outcome in result.outcomes
        ]
        summary = {"dataset": config.layout.root, **config.parameters, "tables": config.tables, **recordings}
        summary |= {"frames": frame_count, "turns": turn_count, "seconds": result.elapsed_seconds}
        print_json({**summary, "files": file_rows})
        return
    print_fields(
        [
            ("Dataset", config.layout.root),
            ("Encoder", f"{config.parameters['model']}, revision {config.parameters['revision']}"),
            ("Tables", ", ".join(config.tables)),
            ("Recordings", ", ".join(f"{count:,} {status.replace('_', ' ')}" for status, count in recordings.items())),
            ("Added", f"{frame_count:,} embeddings" + (f", {turn_count:,} relevance scores" if turn_count else "")),
            ("Time", format_duration(result.elapsed_seconds)),
        ]
    )
