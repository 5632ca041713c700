"""rensou build"""

from collections import Counter
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from rensou.cli import runner, settings
from rensou.cli.console import log_message, print_fields, print_json, sanitise_text
from rensou.cli.flags import substitute_flags
from rensou.cli.formatting import format_counts, format_duration, format_size, format_totals
from rensou.cli.options import JsonFlag
from rensou.cli.progress import BuildProgressDisplay
from rensou.schemas.errors import UsageError

if TYPE_CHECKING:
    from rensou.pipelines.launcher.build_runner import BuildConfig, BuildResult
    from rensou.pipelines.planning.incremental import BuildPlan


def build(
    output: Annotated[str, typer.Option("--output", "-o", metavar="DATASET", help="A directory, s3://... or gs://...")],
    inputs: Annotated[list[str] | None, typer.Argument(metavar="INPUT...", help="Files, directories or globs.")] = None,
    fps: settings.Fps = None,
    thumbnails: Annotated[bool | None, typer.Option(help="Store a small JPEG of each frame. [default: on]")] = None,
    image_size: Annotated[
        int | None, typer.Option(metavar="PIXELS", help="The longer side of each frame's JPEG. [default: 192]")
    ] = None,
    language: settings.Language = None,
    caption_delay: settings.Delay = None,
    max_silence: settings.MaxSilence = None,
    max_turn: settings.MaxTurn = None,
    max_gap: settings.MaxGap = None,
    drcs: settings.Drcs = None,
    weights: Annotated[str | None, typer.Option(metavar="FILE", help="VGG16 weights. [default: ImageNet's]")] = None,
    service: settings.Service = None,
    genre: Annotated[str | None, typer.Option(help="The genre of inputs that do not state one, such as news.")] = None,
    split: Annotated[
        Literal["train", "dev", "test"] | None,
        typer.Option(help="Assign new recordings to this split. [default: automatic]"),
    ] = None,
    reuse: Annotated[
        list[str] | None, typer.Option(metavar="OLD", help="Reuse features from this dataset. Repeat it to merge.")
    ] = None,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Retry failed and skipped files.")] = False,
    restore: Annotated[bool, typer.Option("--restore", help="Restore removed recordings.")] = False,
    device: Annotated[
        str | None, typer.Option(metavar="auto|cpu|cuda|cuda:N", help="The device for VGG16. [default: auto]")
    ] = None,
    profile: runner.Profile = "direct",
    options: runner.OptionsFile = None,
    timeout: runner.Timeout = 300,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan, and write nothing.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Build a dataset from recordings, or update an existing one.

    Omitted settings default to the dataset's stored values.
    """
    from rensou.pipelines.launcher.build_runner import BuildConfig, ExecutionOptions, preview_build
    from rensou.pipelines.launcher.profiles import load_profile
    from rensou.pipelines.planning.incremental import InputOptions
    from rensou.storage.dataset.layout import DatasetLayout

    input_paths, beam_flags = runner.split_beam_flags(inputs or [])
    if not input_paths and not reuse:
        raise UsageError("Specify the input recordings: rensou build INPUT... -o DATASET.")
    overrides = settings.parse_overrides(
        fps=fps,
        thumbnails=thumbnails,
        image_size=image_size,
        language=language,
        caption_delay=caption_delay,
        max_silence=max_silence,
        max_turn=max_turn,
        max_gap=max_gap,
        drcs=drcs,
        weights=weights,
    )
    config = BuildConfig(
        input_paths,
        DatasetLayout.from_path(output),
        overrides,
        InputOptions(
            service=service,
            genre=(genre or "").strip().lower() or None,
            split=split,
            retry_failed=retry_failed,
            restore=restore,
            reuse=tuple(map(DatasetLayout.from_path, reuse or [])),
        ),
        ExecutionOptions(load_profile(profile, options, beam_flags), device, weights, timeout),
    )
    if dry_run:
        _print_plan(preview_build(config), as_json)
    elif not run_build(config, as_json).succeeded:
        raise typer.Exit(1)


def run_build(config: "BuildConfig", as_json: bool = False) -> "BuildResult":
    """Run a build with a progress display, and print its summary."""
    from rensou.pipelines.launcher.build_runner import build_dataset

    with (
        runner.handle_interrupt("Finished recordings are kept: run the same command again to resume."),
        BuildProgressDisplay("Building") as progress,
    ):
        result = build_dataset(config, progress)
    if not result.outcomes and result.dataset_is_empty:
        inputs = ", ".join(config.inputs)
        log_message(f"There are no recordings in {inputs}: expected video files such as .ts, .mp4 or .mkv.", "red")
    _print_summary(result, config.layout.root, as_json)
    return result


def _print_plan(plan: "BuildPlan", as_json: bool) -> None:
    tasks = [*plan.tasks, *plan.refresh_tasks]
    rows = [{"path": task.source.path, "action": "build", "detail": task.rebuild_reason} for task in tasks]
    rows += [
        {"path": sanitise_text(outcome.path), "action": outcome.status, "detail": substitute_flags(outcome.detail)}
        for outcome in plan.outcomes
    ]
    counts, byte_count = Counter(row["action"] for row in rows), sum(task.source.video.size for task in plan.tasks)
    if as_json:
        print_json({"counts": counts, "bytes_to_read": byte_count, "files": rows})
        return
    for row in rows:
        if row["detail"]:
            print(sanitise_text(f"{row['action']:<12}{row['path']}: {row['detail']}"))
    counts = Counter({"to_build": counts.pop("build", 0), **counts})
    print_fields(
        [("Plan", format_counts(counts) or "nothing to do"), ("To read", format_size(byte_count) if byte_count else "")]
    )


def _print_summary(result: "BuildResult", dataset_path: str, as_json: bool) -> None:
    from rensou.storage.dataset.totals import compute_totals

    totals, counts = compute_totals(result.built_entries), Counter[str](outcome.status for outcome in result.outcomes)
    built_count, failed_count = counts["built"], counts["failed"]
    skip_counts = {status: count for status, count in counts.items() if status not in ("built", "failed")}
    skipped_count, seconds = sum(skip_counts.values()), result.elapsed_seconds
    speed = totals.hours * 3600 / seconds
    if as_json:
        summary = {"dataset": dataset_path, "done": built_count, "skipped": skipped_count, "failed": failed_count}
        summary |= {"skipped_because": skip_counts, **vars(totals), "seconds": seconds, "times_real_time": speed}
        file_rows = [
            {**vars(outcome), "path": sanitise_text(outcome.path), "detail": substitute_flags(outcome.detail)}
            for outcome in result.outcomes
            if outcome.detail or outcome.status == "built"
        ]
        print_json({**summary, "log": result.log_path, "files": file_rows})
        return
    skip_reasons = f" ({format_counts(skip_counts)})" if skip_counts else ""
    print_fields(
        [
            ("Dataset", dataset_path),
            ("Recordings", f"{built_count:,} done, {skipped_count:,} skipped{skip_reasons}, {failed_count:,} failed"),
            *(format_totals(totals) if built_count else []),
            ("Time", format_duration(seconds) + (f", {speed:.1f} times real time" if built_count else "")),
            ("Log", result.log_path if failed_count else ""),
        ]
    )
