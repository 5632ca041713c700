"""Runs `rensou embed`: locks the dataset, finds the recordings without embeddings, and launches the pipeline."""

import os
import re
import time
from dataclasses import dataclass
from pathlib import PurePath

from rensou.pipelines.embedding.records import EmbedConfig, EmbedOutcome
from rensou.pipelines.launcher.job_log import open_job_log
from rensou.pipelines.launcher.jobs import Job, JobObserver, check_network_access, run_job
from rensou.pipelines.launcher.profiles import RunnerProfile
from rensou.schemas.errors import UsageError
from rensou.storage.dataset.description import read_description
from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.dataset.reader import Dataset
from rensou.storage.dataset.writing import create_run_id, get_writer, lock_dataset, prepare_dataset
from rensou.storage.dataset.writing.preparation import check_not_frozen
from rensou.storage.io import files
from rensou.transforms.embeddings.checkpoints import EncoderCheckpoint, is_local_encoder, resolve_checkpoint
from rensou.transforms.embeddings.spec import EncoderSpec

_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")


@dataclass(frozen=True)
class EmbedRequest:
    """The arguments of `rensou embed`.

    Attributes:
        dataset: A directory, or an `s3://` or `gs://` URI.
        encoder: A hub name, or a directory written by `save_pretrained`.
        name: NAME in `embeddings/NAME`. The default is the last part of `encoder`.
        revision: A hub branch, tag or commit. The default is the commit already stored under NAME, or else `main`.
        overwrite: Whether to replace the tables of NAME if they were computed by another model or revision.
    """

    dataset: str | os.PathLike[str]
    encoder: str
    name: str | None = None
    revision: str | None = None
    overwrite: bool = False
    device: str = "auto"
    timeout: float = 300.0


@dataclass(frozen=True)
class EmbedResult:
    config: EmbedConfig
    outcomes: list[tuple[str, EmbedOutcome]]  # with the recording's path
    up_to_date_count: int
    elapsed_seconds: float

    @property
    def succeeded(self) -> bool:
        """False if a recording failed, or if every recording was skipped."""
        statuses = {outcome.status for _, outcome in self.outcomes}
        return "failed" not in statuses and (statuses != {"skipped"} or self.up_to_date_count > 0)


def embed_dataset(request: EmbedRequest, profile: RunnerProfile, observer: JobObserver) -> EmbedResult:
    """Add the encoder's tables for each recording that lacks them."""
    start_time, layout, name = time.monotonic(), DatasetLayout.from_path(request.dataset), _resolve_name(request)
    description = read_description(layout)
    check_not_frozen(layout, description)
    with lock_dataset(layout):
        checkpoint, parameters = _resolve_encoder(request, Dataset(layout.root), name)
        config = EmbedConfig(layout, create_run_id(), checkpoint, name, parameters, request.device, request.timeout)
        prepare_dataset(layout, description.settings)
        outcomes, up_to_date_count = _run_pipeline(config, profile, observer)
    return EmbedResult(config, outcomes, up_to_date_count, time.monotonic() - start_time)


def _resolve_name(request: EmbedRequest) -> str:
    location = files.make_absolute(request.encoder) if is_local_encoder(request.encoder) else request.encoder
    name = request.name or PurePath(location).name
    if not _NAME_PATTERN.fullmatch(name):
        raise UsageError(f"{name!r} cannot name a table: set `name` to ASCII letters, digits, '.', '_' and '-'.")
    return name


def _resolve_encoder(request: EmbedRequest, dataset: Dataset, name: str) -> tuple[EncoderCheckpoint, dict[str, str]]:
    """Return the model and the provenance to store. One table never mixes models or revisions."""
    stored = dataset.derived_tables.get(f"embeddings/{name}")
    revision = request.revision
    if stored and stored["model"] == request.encoder and not (request.overwrite or is_local_encoder(request.encoder)):
        revision = revision or stored["revision"]
    checkpoint = resolve_checkpoint(request.encoder, revision)
    if stored and stored["revision"] == checkpoint.revision:
        return checkpoint, stored
    if stored and not request.overwrite:
        raise UsageError(
            f"embeddings/{name} was computed by {stored['model']} at revision {stored['revision']}, not by "
            f"{checkpoint.name} at {checkpoint.revision}: set another `name`, or replace it with `overwrite=True`."
        )
    return checkpoint, {"model": checkpoint.name, "revision": checkpoint.revision}


def _run_pipeline(
    config: EmbedConfig, profile: RunnerProfile, observer: JobObserver
) -> tuple[list[tuple[str, EmbedOutcome]], int]:
    layout, writer = config.layout, get_writer(config.layout, config.run_id)
    dataset = Dataset(layout.root)
    if dataset.derived_tables.get(config.embeddings_table, config.parameters) != config.parameters:
        EncoderSpec(config.checkpoint).load_model("cpu", exact=True)  # an unusable model must not delete anything
        writer.delete_derived([config.embeddings_table, config.relevance_table])
        dataset = Dataset(layout.root)
    entries = [entry for entry in dataset.entries.values() if entry.get_row_count("frames")]
    pending = {entry.recording_id: entry for entry in entries if not entry.shards.keys() >= set(config.tables)}
    check_network_access(profile, *(entry.source.path for entry in pending.values()))
    job = Job(
        name=f"rensou embed {layout.root}",
        graph="rensou.pipelines.embed:add_embed_steps",
        config=config,
        tasks={recording_id: recording_id for recording_id in pending},
        result_type=EmbedOutcome,
        work_directory=layout.work_directory,
        task_sizes={recording_id: entry.get_row_count("frames") for recording_id, entry in pending.items()},
        prefetch=config.checkpoint.download_files,
        timeout=config.timeout,
    )

    def report_outcome(recording_id: str, outcome: EmbedOutcome) -> None:
        if outcome.detail:
            observer.on_message(f"{pending[recording_id].source.path}: {outcome.detail}")

    try:
        with open_job_log(layout.log_directory, "embed") as log:
            results = run_job(job, profile, observer, log, report_outcome)
    finally:
        # Files in the work directory are the finished spans of an interrupted build or embed.
        writer.finish_run(delete_work_directory=not files.list_files(layout.work_directory, recursive=True))
    outcomes = [(entry.source.path, results[recording_id]) for recording_id, entry in pending.items()]
    return outcomes, len(entries) - len(pending)
