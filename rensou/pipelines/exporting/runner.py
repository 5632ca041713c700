"""Runs `rensou export`. The export is assembled in a hidden directory, and moved into place when it is complete."""

import os
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from rensou.pipelines.exporting.planning import ExportPlan, build_empty_export_error, plan_export
from rensou.pipelines.exporting.worker import ExportConfig, ExportOutcome, check_dataset_version
from rensou.pipelines.launcher.job_log import open_job_log
from rensou.pipelines.launcher.jobs import Job, JobObserver, check_network_access, run_job
from rensou.pipelines.launcher.profiles import RunnerProfile
from rensou.schemas.errors import RensouError, UsageError, format_os_error
from rensou.schemas.settings import ExportRecord
from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.dataset.reader import Dataset
from rensou.storage.dataset.writing import create_run_id, get_writer, prepare_dataset
from rensou.storage.io import files
from rensou.storage.io.locks import lock_directory
from rensou.transforms.export.description import DESCRIPTION_NAME, ExportDescription, format_card
from rensou.transforms.export.settings import ExportSettings
from rensou.version import __version__

_WORK_DIRECTORY_NAME = ".rensou-export"


@dataclass(frozen=True)
class ExportRequest:
    """The arguments of `rensou export`. `dataset` and `output` are directories, or `s3://` or `gs://` URIs."""

    dataset: str | os.PathLike[str]
    output: str | os.PathLike[str]
    settings: ExportSettings
    skip_missing: bool = False  # leave out the recordings whose files are needed and missing, instead of failing
    timeout: float = 300.0


def export_dataset(request: ExportRequest, profile: RunnerProfile, observer: JobObserver) -> ExportDescription:
    """Write an export to a new or empty directory. If it already holds this export, nothing is written."""
    dataset, output = Dataset(request.dataset), files.make_absolute(request.output)
    work_directory = f"{output}/{_WORK_DIRECTORY_NAME}"
    config = ExportConfig(
        dataset.layout.root, dataset.version, f"{work_directory}/staged", request.settings, request.timeout
    )
    expected = ExportDescription(request.settings.format, dataset.version, _list_options(request.settings), __version__)
    try:
        if description := _read_description(output, expected):
            _check_missing_recordings(dataset, request, description)
            files.delete_directory(work_directory)
            return description
        # A complete staged export remains if a run was killed while it moved the files.
        description = _read_description(config.staging_directory, expected)
        if not description:
            _check_output_directory(output, dataset)
            plan = plan_export(dataset, request.settings, request.skip_missing)
        with lock_directory(f"{work_directory}/lock", output):
            if not description:
                files.delete_directory(config.staging_directory)
                outcomes = _run_pipeline(dataset, plan, config, work_directory, profile, observer)
                description = _stage_description(dataset, plan, outcomes, config, expected)
            _move_files(config.staging_directory, output)
        files.delete_directory(work_directory)
    except OSError as error:
        raise RensouError(f"{output} cannot be written ({format_os_error(error)}): check `output`.") from error
    return description


def _list_options(settings: ExportSettings) -> dict[str, Any]:
    """Return the settings that differ from the defaults, as they are read back from JSON."""
    values, defaults = ({**vars(each.selection), **vars(each)} for each in (settings, ExportSettings(settings.format)))
    options = {name: value for name, value in values.items() if name != "selection" and value != defaults[name]}
    return msgspec.json.decode(msgspec.json.encode(options), type=dict[str, Any])


def _read_description(directory: str, expected: ExportDescription) -> ExportDescription | None:
    """Return the description in `directory` if it has the same dataset version, format and options as `expected`."""
    path = f"{directory}/{DESCRIPTION_NAME}"
    try:
        stored = msgspec.json.decode(files.read_bytes(path), type=ExportDescription) if files.stat_file(path) else None
    except msgspec.DecodeError:
        return None
    return stored if stored and stored.has_same_input(expected) else None


def _check_missing_recordings(dataset: Dataset, request: ExportRequest, existing: ExportDescription) -> None:
    """Raise if the export `existing` omits pairs of missing recordings, and `request` would not omit as many."""
    if omitted_count := existing.omitted_pairs.get("without_recording"):
        plan = plan_export(dataset, request.settings, request.skip_missing)
        if plan.omitted_pairs["without_recording"] != omitted_count:
            raise UsageError(
                f"{request.output} lacks {omitted_count:,} pairs whose recordings were missing, and the available "
                "recordings have changed. An export is never modified: set `output` to a new directory."
            )


def _check_output_directory(output: str, dataset: Dataset) -> None:
    if f"{output}/".startswith(f"{dataset.layout.root}/"):
        raise UsageError(f"{output} is inside the dataset: set `output` to a directory outside it.")
    # The top level is listed first, so that a large directory is usually refused without a recursive listing.
    listings = (files.list_files(output, recursive) for recursive in (False, True))
    paths = (file.path.removeprefix(f"{output}/") for listing in listings for file in listing)
    if files.stat_file(output) or any(not path.startswith(".") for path in paths):
        raise UsageError(f"{output} is not empty, and an export is never modified: set `output` to a new directory.")


def _run_pipeline(
    dataset: Dataset,
    plan: ExportPlan,
    config: ExportConfig,
    work_directory: str,
    profile: RunnerProfile,
    observer: JobObserver,
) -> dict[str, ExportOutcome]:
    paths = {task.recording_id: dataset.entries[task.recording_id].source.path for task in plan.tasks}
    reads_recordings = config.settings.audio or config.settings.image_size
    check_network_access(profile, dataset.layout.root, *(paths.values() if reads_recordings else ()))
    for problem in plan.missing_sources:
        observer.on_message(f"{problem} Its pairs are left out.")
    job = Job(
        name=f"rensou export {work_directory}",
        graph="rensou.pipelines.export:add_export_steps",
        config=config,
        tasks={task.recording_id: task for task in plan.tasks},
        result_type=ExportOutcome,
        work_directory=work_directory,
        task_sizes={task.recording_id: len(task.pair_turns) for task in plan.tasks},
        timeout=config.timeout,
    )

    def check_outcome(recording_id: str, outcome: ExportOutcome) -> None:
        if outcome.error:
            raise RensouError(f"{paths[recording_id]}: {outcome.error} Nothing was exported.")
        if outcome.is_silent:
            observer.on_message(f"{paths[recording_id]}: The recording has no sound, so its audio files are silent.")

    with open_job_log(f"{work_directory}/logs", "export") as log:
        outcomes = run_job(job, profile, observer, log, check_outcome)
    check_dataset_version(Dataset(config.dataset_root), config)
    return outcomes


def _stage_description(
    dataset: Dataset,
    plan: ExportPlan,
    outcomes: dict[str, ExportOutcome],
    config: ExportConfig,
    description: ExportDescription,
) -> ExportDescription:
    """Complete the staged export with its card, and then with export.json."""
    pair_counts, omitted_pairs = Counter[str](), plan.omitted_pairs.copy()
    for task in plan.tasks:
        pair_count = outcomes[task.recording_id].pair_count
        pair_counts[dataset.entries[task.recording_id].split] += pair_count
        omitted_pairs["without_speaker_change"] += len(task.pair_turns) - pair_count
    if not pair_counts.total():
        raise build_empty_export_error(dataset, omitted_pairs)
    description = msgspec.structs.replace(
        description,
        pairs=dict(+pair_counts),
        omitted_pairs=dict(+omitted_pairs),
        recordings=sum(outcome.pair_count > 0 for outcome in outcomes.values()),
        encoders={} if description.format == "chat" else dataset.derived_tables,
    )
    directory = config.staging_directory
    if description.format == "parquet":
        _commit_subset(dataset, outcomes, config, description.options)
    else:
        files.write_bytes(f"{directory}/README.md", format_card(description).encode(), directory)
    data = msgspec.json.format(msgspec.json.encode(description)) + b"\n"
    files.write_bytes(f"{directory}/{DESCRIPTION_NAME}", data, directory)
    return description


def _commit_subset(
    dataset: Dataset, outcomes: dict[str, ExportOutcome], config: ExportConfig, options: dict[str, Any]
) -> None:
    layout, settings = DatasetLayout(config.staging_directory), dataset.settings
    if config.settings.features_only:
        settings = replace(settings, thumbnails=False, drcs={})
    elif config.settings.image_size:
        settings = replace(settings, thumbnails=True, image_size=config.settings.image_size)
    prepare_dataset(layout, settings, export=ExportRecord(dataset.version, options, config.settings.features_only))
    writer = get_writer(layout, create_run_id())
    writer.commit_entries([outcome.entry for _, outcome in sorted(outcomes.items()) if outcome.entry])
    writer.finish_run(delete_work_directory=True)


def _move_files(source: str, target: str) -> None:
    """Move every file. Those that make readers recognise the export go last."""
    last_names = ["README.md", "dataset.json", DESCRIPTION_NAME]
    names = [file.path.removeprefix(f"{source}/") for file in files.list_files(source, recursive=True)]
    for name in sorted(names, key=lambda name: last_names.index(name) if name in last_names else -1):
        files.move_file(f"{source}/{name}", f"{target}/{name}")
