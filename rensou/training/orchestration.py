"""`rensou train`: find the stages of a run that are missing or stale, and train them."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from rensou.schemas.errors import RensouError, UsageError, format_write_error
from rensou.schemas.selection import PairSelection
from rensou.storage.io import files
from rensou.storage.io.atomic import atomic_write
from rensou.training.config import Config, build_settings, get_setting_names, merge_explicit_settings
from rensou.training.data.corpus import SPLITS, Corpus
from rensou.training.data.items import LoadedData
from rensou.training.data.loading import has_frames, load_for_training
from rensou.training.distributed import DistributedContext, join_process_group
from rensou.training.frames import get_embedding_parameters
from rensou.training.interfaces import ProgressReporter, StageTimer, TrainingJob
from rensou.training.run_directory import RunDescription, RunDirectory, StageRecord
from rensou.training.stage_registry import STAGES, import_stage
from rensou.version import __version__


@dataclass(frozen=True)
class TrainingRequest:
    stage: str | tuple[str, ...]  # one or more stage names, or "all"
    data: str
    run_directory: RunDirectory
    selection_overrides: Mapping[str, Any] = field(default_factory=dict)  # explicitly set `PairSelection` fields
    config: Config = field(default_factory=dict)
    setting_overrides: Config = field(default_factory=dict)  # take precedence over `config`
    seed: int | None = None
    train_nbest: int | None = None
    overwrite: bool = False


@dataclass(frozen=True)
class _StageTask:
    """One stage to train. It omits the corpus, so that it is small enough to broadcast to the other ranks."""

    stage: str
    record: StageRecord
    description: RunDescription
    staging_directory: Path
    input_directories: dict[str, Path]


class TrainingContext:
    """Rank 0's handle on the other ranks and the loaded data, which consecutive requests share."""

    def __init__(self, distributed: DistributedContext, device: str, progress: ProgressReporter) -> None:
        self._distributed, self._device = distributed, device
        self._workers_idle = True  # the other ranks are waiting for a task, not running a stage
        self.load_data = functools.lru_cache(1)(functools.partial(load_for_training, progress=progress))

    def run_request(self, request: TrainingRequest, progress: ProgressReporter) -> None:
        try:
            _Coordinator(request, self, progress).run_stages()
        except OSError as error:
            raise RensouError(format_write_error(str(request.run_directory.path), error)) from error

    def run_task(self, task: _StageTask, corpus: Corpus, progress: ProgressReporter) -> tuple[Mapping[str, Any], float]:
        """Train one stage on all ranks. Return its metrics and its training time in seconds."""
        if not STAGES[task.stage].is_distributed:
            self.stop_workers()
        self._workers_idle = False
        self._distributed.broadcast_object(task)
        metrics, timer = _run_stage(task, corpus, self._distributed, self._device, progress)
        self._distributed.barrier()
        self._workers_idle = True
        return metrics, round(timer.get_elapsed_seconds(), 2)

    def stop_workers(self) -> None:
        if self._workers_idle:
            self._distributed.broadcast_object(None)
        self._distributed, self._workers_idle = DistributedContext(), False


@contextlib.contextmanager
def open_training_context(device: str, progress: ProgressReporter) -> Iterator[TrainingContext | None]:
    """Yield the context on rank 0. Any other rank trains the tasks of rank 0 until it exits, and then yields None."""
    with join_process_group(device) as distributed:
        if not distributed.is_main_process:
            _run_worker_loop(distributed, device)
            yield None
            return
        context = TrainingContext(distributed, device, progress)
        try:
            yield context
        finally:
            context.stop_workers()


def _run_worker_loop(distributed: DistributedContext, device: str) -> None:
    """Run each task that rank 0 broadcasts, until it broadcasts None."""
    load_cached = functools.lru_cache(1)(load_for_training)
    while task := distributed.broadcast_object():
        corpus = load_cached(task.description.data, task.description.selection).corpus
        if corpus.fingerprint != task.description.fingerprint:
            raise RensouError(f"{task.description.data} differs between ranks: train when no process is modifying it.")
        _run_stage(task, corpus, distributed, device, ProgressReporter())
        distributed.barrier()


def _run_stage(
    task: _StageTask, corpus: Corpus, distributed: DistributedContext, device: str, progress: ProgressReporter
) -> tuple[Mapping[str, Any], StageTimer]:
    job = TrainingJob(
        settings=build_settings(task.stage, task.record.settings),
        corpus=corpus.limit_candidates(task.record.train_nbest),
        output_directory=task.staging_directory,
        seed=task.record.seed,
        input_directories=task.input_directories,
        progress=progress,
        device=device,
        rank=distributed.rank,
        world_size=distributed.world_size,
    )
    return import_stage(task.stage).train(job), job.timer


class _Coordinator:
    """Runs on rank 0: validates the request, broadcasts the stage tasks, and commits their results."""

    def __init__(self, request: TrainingRequest, context: TrainingContext, progress: ProgressReporter) -> None:
        self._request, self._directory = request, request.run_directory
        self._context, self._progress = context, progress

    def run_stages(self) -> None:
        """Train the requested stages. Validation that needs no data runs before the data is loaded."""
        request = self._request
        stages = self._select_stages()
        explicit_settings = merge_explicit_settings(stages, request.config, request.setting_overrides)
        for stage in stages:
            build_settings(stage, explicit_settings[stage])
        self._directory.validate_no_conflicting_files()
        selection = self._resolve_selection()
        self._validate_prerequisites(stages)
        loaded = self._context.load_data(request.data, selection)
        for stage in stages:
            find_embedding_parameters(explicit_settings[stage], loaded.corpus)
        description = _build_description(request.data, selection, loaded)
        with self._directory.lock():
            self._validate_prerequisites(stages, description.fingerprint)
            self._initialise_run(description, loaded)
            for stage in stages:
                self._train_stage(stage, explicit_settings[stage], loaded.corpus, description)
        if stale_stages := [stage for stage in STAGES if self._directory.get_stage_status(stage) == "stale"]:
            self._progress.log_message(f"Now stale: {', '.join(stale_stages)}. Run `rensou train all` to retrain them.")

    def _select_stages(self) -> list[str]:
        name, data = self._request.stage, self._request.data
        if isinstance(name, tuple):
            return list(name)
        if name != "all" and name not in STAGES:
            raise UsageError(f"Unknown stage {name}: choose from {', '.join(STAGES)}, all.")
        supported = list(STAGES) if has_frames(data) else [key for key in STAGES if not STAGES[key].requires_dataset]
        if name == "all":
            if skipped := [stage for stage in STAGES if stage not in supported]:
                self._progress.log_message(
                    f"{', '.join(skipped)} require a dataset's frames, and are skipped for a text file."
                )
            return supported
        if name not in supported:
            raise UsageError(
                f"{name} requires a dataset's frames, but {data} is a text file: create a dataset with `rensou build`."
            )
        for setting in self._request.setting_overrides:
            if setting not in get_setting_names(name):
                self._progress.log_message(f"`{setting}` does not apply to {name}.")
        return [name]

    def _read_existing_description(self) -> RunDescription | None:
        """Return the run's description, or None if it has no models or `overwrite` will delete them."""
        has_models = any(self._directory.read_stage_record(stage) for stage in STAGES)
        return self._directory.read_description() if has_models and not self._request.overwrite else None

    def _resolve_selection(self) -> PairSelection:
        existing, overrides = self._read_existing_description(), self._request.selection_overrides
        selection = replace(existing.selection if existing else PairSelection(), **overrides)
        if existing and selection != existing.selection:
            raise self._build_mismatch_error(existing.selection.format_parameters(), selection.format_parameters())
        if selection != PairSelection(**overrides):
            self._progress.log_message(
                f"Using the selection of this run's existing models: {selection.format_parameters()}"
            )
        return selection

    def _build_mismatch_error(self, existing: str, requested: str) -> UsageError:
        return UsageError(
            f"{self._directory.path} contains models trained on {existing}, not {requested}: "
            "train into another directory, or pass `overwrite=True` to delete them."
        )

    def _validate_prerequisites(self, stages: list[str], fingerprint: str | None = None) -> None:
        for name in (name for stage in stages for name in STAGES[stage].prerequisites if name not in stages):
            status = "missing" if self._request.overwrite else self._directory.get_stage_status(name, fingerprint)
            if status != "current":
                raise UsageError(
                    f"{stages[0]} depends on {name}, which is {status}: "
                    f"run `rensou train {name} {self._request.data} -o {self._directory.path}` first, or train all."
                )

    def _initialise_run(self, description: RunDescription, loaded: LoadedData) -> None:
        existing = self._read_existing_description()
        if existing and existing.data != description.data and existing.fingerprint != description.fingerprint:
            raise self._build_mismatch_error(existing.data, description.data)
        if self._request.overwrite:
            self._directory.delete_models()
        self._directory.write_description(description)
        with atomic_write(self._directory.test_file) as temp_path:
            temp_path.write_bytes(msgspec.json.Encoder().encode_lines(loaded.items))
        for message in _build_data_messages(description, loaded):
            self._progress.log_message(message)

    def _build_stage_record(self, stage: str, explicit_settings: dict[str, Any], corpus: Corpus) -> StageRecord:
        request, finished = self._request, self._directory.read_stage_record(stage)
        # `train all` only completes a run, so it inherits the settings, seed and train_nbest of a finished stage.
        previous = finished if request.stage == "all" else None
        finished_settings = {
            name: value
            for name, value in (finished.settings if finished else {}).items()
            if name in get_setting_names(stage)
        }
        typed_settings = build_settings(stage, (finished_settings if previous else {}) | explicit_settings)
        settings = msgspec.to_builtins(typed_settings)
        if finished and build_settings(stage, finished_settings) == typed_settings:
            settings = finished.settings  # a setting that a later release added must not change the key at its default
        seed = request.seed if request.seed is not None else previous.seed if previous else 0
        train_nbest = request.train_nbest or (previous.train_nbest if previous else None)
        prerequisite_keys = self._directory.read_prerequisite_keys(stage)
        fingerprint, embedding_parameters = corpus.fingerprint, find_embedding_parameters(settings, corpus)
        optional_inputs = [] if embedding_parameters is None else [embedding_parameters]
        key = files.compute_digest(fingerprint, settings, seed, prerequisite_keys, train_nbest, *optional_inputs)
        return StageRecord(
            key,
            fingerprint,
            settings,
            seed,
            prerequisite_keys,
            train_nbest,
            rensou_version=__version__,
            embedding_parameters=embedding_parameters,
        )

    def _train_stage(
        self, stage: str, explicit_settings: dict[str, Any], corpus: Corpus, description: RunDescription
    ) -> None:
        record = self._build_stage_record(stage, explicit_settings, corpus)
        previous = self._directory.read_stage_record(stage)
        if previous and previous.key == record.key:
            self._progress.log_message(f"{stage} is finished and current.")
            return
        reason = " again, since its data or settings changed" if previous else ""
        self._progress.log_message(f"Training {stage}{reason}")
        input_directories = {name: self._directory.path / name for name in STAGES[stage].prerequisites}
        staging_directory = self._directory.get_staging_directory(stage, record.key)
        staging_directory.mkdir(exist_ok=True)
        task = _StageTask(stage, record, description, staging_directory, input_directories)
        metrics, seconds = self._context.run_task(task, corpus, self._progress)
        record = msgspec.structs.replace(record, metrics=dict(metrics), seconds=seconds)
        self._directory.commit_stage(stage, record)
        self._progress.report_stage_result(stage, record.seconds, record.metrics)


def find_embedding_parameters(settings: Config, corpus: Corpus) -> dict[str, str] | None:
    """Return the encoder of the embeddings that `settings` select, or None if they select none."""
    if corpus.dataset is None or not (name := settings.get("embeddings")):
        return None
    return get_embedding_parameters(corpus.dataset, name, corpus.recording_ids)


def _build_description(data: str, selection: PairSelection, loaded: LoadedData) -> RunDescription:
    corpus = loaded.corpus
    splits = dict(zip(SPLITS, (corpus.train, corpus.dev, corpus.test), strict=True))
    recording_ids = {
        name: [corpus.recording_ids[index] for index in np.unique(pairs.windows.recording)]
        for name, pairs in splits.items()
        if pairs.windows
    }
    pair_counts = {name: len(pairs) for name, pairs in splits.items()}
    description = RunDescription(
        data, False, selection, corpus.fingerprint, pair_counts, recording_ids, loaded.language
    )
    if (dataset := corpus.dataset) is None:
        return description
    dataset_path = None if dataset.layout.root == data else dataset.layout.root
    return msgspec.structs.replace(
        description, is_dataset=True, dataset_version=dataset.version, dataset_path=dataset_path
    )


def _build_data_messages(description: RunDescription, loaded: LoadedData) -> list[str]:
    def format_counts(counts: Mapping[str, int]) -> str:
        return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items())

    drop_summary = f"; dropped: {format_counts(+loaded.drop_counts)}" if +loaded.drop_counts else ""
    messages = [f"Pairs: {format_counts(description.pair_counts)}{drop_summary}", *loaded.messages]
    if description.dataset_version:
        messages.insert(0, f"dataset_version: {description.dataset_version}")
    if not description.pair_counts["test"]:
        messages.append("There is no test split, so evaluation will need `rensou evaluate --data` or `--split`.")
    return messages
