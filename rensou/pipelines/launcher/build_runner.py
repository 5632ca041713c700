"""Runs one dataset build: locks the dataset, plans the tasks, runs the Beam graph on them and finishes the run."""

import contextlib
import functools
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from rensou.pipelines.launcher.job_log import JobLog, open_job_log
from rensou.pipelines.launcher.jobs import Job, JobObserver, check_network_access, run_job
from rensou.pipelines.launcher.profiles import RunnerProfile, load_profile
from rensou.pipelines.planning.execution import apply_plan
from rensou.pipelines.planning.incremental import BuildPlan, InputOptions, InputOutcome, plan_build
from rensou.pipelines.planning.tasks import RecordingTask
from rensou.pipelines.ptransforms.elements import BuildGraphConfig, TaskOutcome, is_provisional
from rensou.pipelines.write_errors import convert_write_errors
from rensou.schemas.errors import RensouError, UsageError
from rensou.schemas.settings import IMAGENET_WEIGHTS, DatasetSettings
from rensou.storage.dataset.catalogue import CatalogueEntry, SkippedInput
from rensou.storage.dataset.identity import has_changed
from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.dataset.writing import (
    create_run_id,
    get_writer,
    lock_dataset,
    prepare_dataset,
    resolve_settings,
)
from rensou.storage.io import files

_LOGGER = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExecutionOptions:
    """Options that control how tasks are executed. They are not stored as dataset settings."""

    profile: RunnerProfile = field(default_factory=load_profile)
    device: str | None = None
    weights: str | None = None
    timeout: float = 300.0


@dataclass(frozen=True)
class BuildConfig:
    inputs: Sequence[str]
    layout: DatasetLayout
    setting_overrides: Mapping[str, Any] = field(default_factory=dict)  # omitted settings keep the dataset's values
    input_options: InputOptions = field(default_factory=InputOptions)
    execution_options: ExecutionOptions = field(default_factory=ExecutionOptions)


@dataclass
class BuildResult:
    log_path: str
    outcomes: list[InputOutcome] = field(default_factory=list)
    built_entries: list[CatalogueEntry] = field(default_factory=list)
    elapsed_seconds: float = 0.0
    dataset_is_empty: bool = True

    @property
    def succeeded(self) -> bool:
        """False if an input failed in this run, or none was usable. Previously reported failures are not counted."""
        if any(outcome.status == "failed" for outcome in self.outcomes):
            return False
        unusable = [outcome for outcome in self.outcomes if outcome.status in ("no_captions", "failed_before")]
        requires_usable_input = self.dataset_is_empty or any(outcome.detail for outcome in unusable)
        return len(unusable) < len(self.outcomes) or not requires_usable_input


class BuildObserver(JobObserver, Protocol):
    def on_outcome(self, outcome: InputOutcome) -> None: ...


def preview_build(config: BuildConfig) -> BuildPlan:
    """Return the plan that `build_dataset` would execute for `config`, without writing any file."""
    return plan_build(config.inputs, config.layout, _resolve_settings(config), config.input_options)


def build_dataset(config: BuildConfig, observer: BuildObserver) -> BuildResult:
    """Create or update the dataset at `config.layout`, and report progress to `observer`."""
    layout, start_time = config.layout, time.monotonic()
    with convert_write_errors(layout.root):
        _resolve_settings(config)  # rejects a directory with other files before the lock is written to it
        with (
            lock_dataset(layout),
            open_job_log(layout.log_directory, "build") as log,
            convert_write_errors(layout.root),
        ):
            result = _BuildRun(config, observer, log).run()
    result.elapsed_seconds = time.monotonic() - start_time
    return result


def _resolve_settings(config: BuildConfig) -> DatasetSettings:
    return resolve_settings(config.layout, config.setting_overrides, config.input_options.reuse)


def _fetch_models(weights: str | None, includes_speech_model: bool) -> None:
    from rensou.transforms.features.weights import locate_weights

    locate_weights(weights)
    if includes_speech_model:
        from rensou.transforms.speech.whisper import DEFAULT_MODEL, locate_model

        locate_model(DEFAULT_MODEL)


class _BuildRun:
    def __init__(self, config: BuildConfig, observer: BuildObserver, log: JobLog) -> None:
        self._config, self._observer, self._log = config, observer, log
        self._settings, self._run_id = _resolve_settings(config), create_run_id()
        prepare_dataset(config.layout, self._settings)
        self._writer = get_writer(config.layout, self._run_id)
        self._result = BuildResult(log.path)
        self._tasks: dict[str, RecordingTask] = {}

    def run(self) -> BuildResult:
        config = self._config
        plan = plan_build(config.inputs, config.layout, self._settings, config.input_options)
        tasks = apply_plan(plan, self._writer, self._settings, self._add_final_outcome)
        self._tasks = {task.recording_id: task for task in tasks}
        try:
            if tasks:
                profile = config.execution_options.profile
                run_job(self._create_job(), profile, self._observer, self._log, self._process_outcome)
        except BaseException:
            with contextlib.suppress(OSError, RensouError):  # must not mask the job's error
                self._finish_run(delete_work_directory=False)
            raise
        self._finish_run(delete_work_directory=True)
        self._result.dataset_is_empty = not files.list_file_sizes(config.layout.get_table_directory("recordings"))
        return self._result

    def _create_job(self) -> Job[TaskOutcome]:
        layout, options, settings = self._config.layout, self._config.execution_options, self._settings
        if options.weights is None and settings.weights != IMAGENET_WEIGHTS:
            raise UsageError(f"{layout.root} was built with custom weights: set `weights` to the same file.")
        check_network_access(options.profile, *(task.source.path for task in self._tasks.values()))
        needs_speech_model = options.profile.private_network and isinstance(settings.caption_delay, str)
        return Job(
            name=f"rensou build {layout.root}",
            graph="rensou.pipelines.build:add_build_steps",
            config=BuildGraphConfig(layout.root, self._run_id, settings, options.device, options.weights),
            tasks=self._tasks,
            result_type=TaskOutcome,
            work_directory=layout.work_directory,
            task_sizes={recording_id: task.source.video.size for recording_id, task in self._tasks.items()},
            prefetch=functools.partial(_fetch_models, options.weights, needs_speech_model),
            timeout=options.timeout,
        )

    def _process_outcome(self, recording_id: str, outcome: TaskOutcome) -> None:
        task = self._tasks[recording_id]
        status, detail = outcome.status, outcome.detail
        if status in ("failed", "no_captions"):
            if has_changed(task.source):
                status, detail = "growing", "The file changed while it was read; deferred to the next run."
            else:
                skipped = SkippedInput(task.source, recording_id, status, detail, task.service, outcome.is_transient)
                self._writer.record_skipped(skipped)
        self._add_final_outcome(InputOutcome(task.source.path, status, detail))

    def _add_final_outcome(self, outcome: InputOutcome) -> None:
        if not is_provisional(outcome.status, outcome.detail):
            self._add_outcome(outcome)

    def _finish_run(self, delete_work_directory: bool) -> None:
        for result in self._writer.finish_run(delete_work_directory):
            self._add_outcome(InputOutcome(result.path, result.status, result.detail))
            self._result.built_entries += [result.entry] if result.entry else []

    def _add_outcome(self, outcome: InputOutcome) -> None:
        if outcome.detail or outcome.status == "built":
            _LOGGER.info("%s: %s. %s", outcome.path, outcome.status, outcome.detail)
        self._result.outcomes.append(outcome)
        self._observer.on_outcome(outcome)
