"""The models of the served runs or experiment, with the labels that identify them in pages and ratings."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rensou.evaluation.experiments.layout import ExperimentRun, is_experiment, list_runs
from rensou.schemas.errors import UsageError
from rensou.training.api import MAX_CANDIDATES, TrainedRun, validate_range
from rensou.training.run_directory import RunDirectory
from rensou.training.stage_registry import STAGES


@dataclass(frozen=True)
class ServedModel:
    label: str
    run: TrainedRun
    stage: str
    input_nbest: int | None = None
    group: str = ""  # the models of one group reply to the same prompts
    chat_label: str = ""  # the chat has no candidates, so this label omits `input_nbest`

    @property
    def requires_frames(self) -> bool:
        return STAGES[self.stage].requires_frames

    @property
    def is_stale(self) -> bool:
        return self.run.get_stage_status(self.stage) == "stale"

    def read_stage_key(self) -> str | None:
        record = self.run.read_stage_record(self.stage)
        return record.key if record else None


@dataclass(frozen=True)
class ModelRegistry:
    models: list[ServedModel]
    runs: list[TrainedRun]
    device: str = "auto"
    experiment_path: Path | None = None

    @property
    def judging_directory(self) -> Path:
        return get_judging_directory(self.experiment_path or self.runs[0].path)


def get_judging_directory(run_or_experiment: Path) -> Path:
    return run_or_experiment / "judging"


def format_experiment_label(run: ExperimentRun) -> str:
    return f"{run.group}/seed-{run.seed}/{run.arm.name}"


def open_registry(
    paths: Sequence[Path], models: Sequence[str] = (), input_nbest: Sequence[int] = (), device: str = "auto"
) -> ModelRegistry:
    """Open several runs or one experiment.

    `models` filters by label, stage or arm. Each count in `input_nbest` makes a separate model of each run's stage.
    """
    if experiment_path := next(filter(is_experiment, paths), None):
        if len(paths) > 1 or input_nbest:
            raise UsageError(
                f"{experiment_path} is an experiment, which defines its own models: "
                "serve it without other directories or `input_nbest`."
            )
        return _open_experiment(experiment_path.expanduser(), models, device)
    runs_by_path = {run.path.resolve(): run for run in (TrainedRun(path, device) for path in paths)}
    runs = list(runs_by_path.values())
    if empty_runs := [run for run in runs if not run.models]:
        raise UsageError(f"{empty_runs[0].path} has no finished reply model: run `rensou train`.")
    all_models = [
        ServedModel(label := f"{run_name}/{stage}" if len(runs) > 1 else stage, run, stage, chat_label=label)
        for run_name, run in zip(_get_unique_names(list(runs_by_path)), runs, strict=True)
        for stage in run.models
    ]
    selected = _filter_by_name([(model, (model.label, model.stage)) for model in all_models], models)
    for count in input_nbest:
        validate_range("input_nbest", count, MAX_CANDIDATES)
    variants = [
        replace(model, label=f"{model.label} input {count}", input_nbest=count)
        for model in selected
        for count in sorted(set(input_nbest))
    ]
    return ModelRegistry(variants or selected, runs, device)


def _open_experiment(path: Path, names: Sequence[str], device: str) -> ModelRegistry:
    named_runs = [(run, (run.arm.name, format_experiment_label(run))) for run in list_runs(path)]
    runs_by_path: dict[Path, TrainedRun] = {}
    models = []
    for run in _filter_by_name(named_runs, names):
        label, arm = format_experiment_label(run), run.arm
        if (status := RunDirectory(run.path).get_stage_status(arm.model)) != "current":
            raise UsageError(f"{label} is {status} in {path}: finish the experiment with `rensou experiment`.")
        trained_run = runs_by_path.setdefault(run.path, TrainedRun(run.path, device))
        chat_label = f"{run.group}/{arm.name.removesuffix(f' input {arm.input_nbest}')}"
        models.append(ServedModel(label, trained_run, arm.model, arm.input_nbest, run.group, chat_label))
    return ModelRegistry(models, list(runs_by_path.values()), device, path)


def _filter_by_name[T](named_values: Sequence[tuple[T, tuple[str, str]]], names: Sequence[str]) -> list[T]:
    """Return the values that have one of `names`, or all values if `names` is empty."""
    if unknown_names := set(names).difference(*(value_names for _, value_names in named_values)):
        choices = ", ".join(dict.fromkeys(value_names[0] for _, value_names in named_values))
        raise UsageError(f"There is no model {min(unknown_names)} to serve: choose `models` from {choices}.")
    return [value for value, value_names in named_values if not names or set(value_names).intersection(names)]


def _get_unique_names(paths: Sequence[Path]) -> list[str]:
    """Return the base names of `paths` if they are unique, otherwise paths relative to the common ancestor."""
    names = [path.name for path in paths]
    if len(set(names)) == len(names):
        return names
    common_ancestor = Path(os.path.commonpath([path.parent for path in paths]))
    return [str(path.relative_to(common_ancestor)) for path in paths]
