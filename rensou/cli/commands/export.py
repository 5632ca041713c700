"""rensou export"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from rensou.cli import runner, selection
from rensou.cli.console import print_fields, print_json, sanitise_text
from rensou.cli.formatting import format_counts
from rensou.cli.options import JsonFlag
from rensou.cli.progress import JobProgressDisplay
from rensou.schemas.errors import UsageError
from rensou.schemas.selection import PairSelection

if TYPE_CHECKING:
    from rensou.transforms.export.description import ExportDescription


def export(
    arguments: Annotated[list[str], typer.Argument(metavar="DATASET|RUN", help="A dataset, or a run with SMT.")],
    output: Annotated[str, typer.Option("-o", "--output", metavar="DIR", help="The output directory.")],
    format: Annotated[
        Literal["parquet", "chat", "webdataset"] | None, typer.Option(help="[default: parquet, a Rensou dataset]")
    ] = None,
    splits: Annotated[
        list[str] | None, typer.Option("--split", metavar="NAME", help="Export only train, dev or test.")
    ] = None,
    context: Annotated[
        int | None, typer.Option(metavar="N", help="The most turns before each pair; not for parquet. [default: 4]")
    ] = None,
    image_size: Annotated[
        int | None,
        typer.Option(metavar="PIXELS", help="Decode images with this longer side. [default: the stored images]"),
    ] = None,
    audio: Annotated[bool, typer.Option("--audio", help="Add each turn's sound to a webdataset.")] = False,
    features_only: Annotated[
        bool, typer.Option("--features-only", help="Leave out text, pictures, titles and paths.")
    ] = False,
    skip_missing: Annotated[
        bool, typer.Option("--skip-missing", help="Leave out recordings whose files are needed but missing.")
    ] = False,
    genres: selection.Genres = None,
    kinds: selection.Kinds = None,
    speaker_changed: selection.SpeakerChanged = None,
    min_speaker_change: selection.MinSpeakerChange = None,
    min_relevance: selection.MinRelevance = None,
    relevance_encoder: selection.RelevanceEncoder = None,
    min_words: selection.MinWords = None,
    max_words: selection.MaxWords = None,
    profile: runner.Profile = "direct",
    options: runner.OptionsFile = None,
    timeout: runner.Timeout = 300,
    as_json: JsonFlag = False,
) -> None:
    """Write a frozen subset of a dataset, or a run's SMT tables in the Moses and ARPA formats."""
    from rensou.pipelines.exporting.runner import ExportRequest, export_dataset
    from rensou.pipelines.launcher.profiles import load_profile
    from rensou.transforms.export.settings import ExportSettings

    paths, beam_flags = runner.split_beam_flags(arguments)
    if len(paths) != 1:
        raise UsageError("Specify one dataset or run: rensou export DATASET -o DIR.")
    overrides = PairSelection.normalize_overrides(
        genres=genres,
        kinds=kinds,
        speaker_changed=speaker_changed,
        min_speaker_change=min_speaker_change,
        min_relevance=min_relevance,
        relevance_encoder=relevance_encoder,
        min_words=min_words,
        max_words=max_words,
    )
    split_names = tuple(sorted({name.strip().lower() for names in splits or () for name in names.split(",")}))
    settings = ExportSettings(
        format or "parquet", PairSelection(**overrides), split_names, context, image_size, audio, features_only
    )
    if Path(paths[0], "run.json").expanduser().is_file():
        if format or beam_flags or settings != ExportSettings():
            raise UsageError(f"{paths[0]} is a run, whose export takes only `output`: omit the other options.")
        _export_run(paths[0], output, as_json)
        return
    request = ExportRequest(paths[0], output, settings, skip_missing, timeout)
    with runner.handle_interrupt("The export is incomplete: run it again."), JobProgressDisplay("Exporting") as display:
        description = export_dataset(request, load_profile(profile, options, beam_flags), display)
    _print_summary(description, output, as_json)


def _export_run(run: str, output: str, as_json: bool) -> None:
    from rensou.evaluation.api import open_run

    paths = [sanitise_text(str(path)) for path in open_run(run).export_model(Path(output))]
    if as_json:
        print_json({"files": paths})
    else:
        print(*paths, sep="\n")


def _print_summary(description: "ExportDescription", output: str, as_json: bool) -> None:
    import msgspec

    if as_json:
        print_json({"output": sanitise_text(output), **msgspec.structs.asdict(description)})
        return
    print_fields(
        [
            ("Export", f"{output} ({description.format})"),
            ("From", f"dataset_version {description.dataset_version}"),
            ("Pairs", f"{format_counts(description.pairs)}, from {description.recordings:,} recordings"),
            ("Left out", format_counts(description.omitted_pairs)),
        ]
    )
