"""`rensou experiment`: train every arm for each group and seed, evaluate it, and write the results."""

import itertools
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from rensou.evaluation.experiments.layout import (
    ALL_GENRES,
    DESCRIPTION_FILE,
    RESULTS_FILE,
    VISUAL_ARMS,
    ExperimentDescription,
    ExperimentRun,
    encode_file_name,
    plan_runs,
)
from rensou.evaluation.experiments.paper_tables import build_tables
from rensou.evaluation.experiments.planning import build_mismatch_error, list_stages
from rensou.evaluation.experiments.results import (
    ExperimentResults,
    GroupResults,
    compute_group_results,
    explain_missing_test,
)
from rensou.evaluation.held_out import EvaluationPairs
from rensou.evaluation.outputs import ModelOutput, generate_output, write_replies
from rensou.evaluation.tables import write_table
from rensou.schemas.errors import UsageError
from rensou.schemas.selection import PairSelection
from rensou.storage.io.files import compute_digest
from rensou.storage.io.locks import lock_file
from rensou.training.api import TrainedRun
from rensou.training.data.items import LoadedData
from rensou.training.interfaces import ProgressReporter, Prompt
from rensou.training.orchestration import TrainingContext, TrainingRequest, find_embedding_parameters
from rensou.training.run_directory import RunDirectory, read_json, write_json
from rensou.version import __version__

_DEFAULT_EXAMPLE_COUNT = 3


class _LabelledReporter(ProgressReporter):
    """Labels each stage with its run, and logs a message only once, because the runs of a group repeat them."""

    def __init__(self, progress: ProgressReporter) -> None:
        self.label = ""
        self._progress, self._logged_messages = progress, set[str]()

    def report_progress(self, stage: str, completed: float, total: float, detail: str) -> None:
        self._progress.report_progress(f"{self.label} {stage}", completed, total, detail)

    def log_message(self, message: str) -> None:
        if message not in self._logged_messages:
            self._logged_messages.add(message)
            self._progress.log_message(message)

    def report_stage_result(self, stage: str, seconds: float, metrics: Mapping[str, Any]) -> None:
        self._progress.report_stage_result(f"{self.label} {stage}", seconds, metrics)


class ExperimentRunner:
    """Each trained stage and each arm's test output is committed separately, so a rerun repeats no finished work."""

    def __init__(
        self,
        directory: Path,
        description: ExperimentDescription,
        context: TrainingContext,
        device: str,
        progress: ProgressReporter,
    ) -> None:
        self._directory, self._description, self._context, self._device = directory, description, context, device
        self._progress, self._runs = _LabelledReporter(progress), plan_runs(directory, description)
        self._written_paths: list[Path] = []

    def run_groups(self, overwrite: bool) -> ExperimentResults:
        description = self._description
        for group in reversed(description.groups):  # the first group's data then stays loaded
            self._validate_group(group, overwrite)
        with lock_file(self._directory / "_lock", self._directory):
            self._delete_results()
            if overwrite:
                shutil.rmtree(self._directory / "runs", ignore_errors=True)
            write_json(self._directory / DESCRIPTION_FILE, description)
            groups = {group: self._run_group(group) for group in description.groups}
            names = [path.relative_to(self._directory).as_posix() for path in self._written_paths]
            results = ExperimentResults(description.data, description.seeds, groups, __version__, names)
            write_json(self._directory / RESULTS_FILE, results)
        return results

    def _get_selection(self, group: str) -> PairSelection:
        selection = self._description.selection
        return replace(selection, genres=(group,)) if selection.genres else selection

    def _load_group(self, group: str) -> LoadedData:
        return self._context.load_data(self._description.data, self._get_selection(group))

    def _validate_group(self, group: str, overwrite: bool) -> None:
        """Reject a group that could not be evaluated, before any group is trained."""
        data, loaded = self._description.data, self._load_group(group)
        corpus, subject = loaded.corpus, data if group == ALL_GENRES else f"The genre {group} of {data}"
        if not loaded.items:
            remedy = "reassign the splits with `rensou split`" if corpus.dataset else "add a split column"
            raise UsageError(f"{subject} has no selected test pairs: add data, or {remedy}.")
        if self._description.arms == VISUAL_ARMS:
            find_embedding_parameters(self._description.settings["step1"], corpus)
            recording_count = len({item.recording_id for item in loaded.items})
            if reason := explain_missing_test(len(self._description.seeds), recording_count):
                self._progress.log_message(f"{group}: {reason}")
        elif len(corpus.train.candidates) == len(corpus.train):
            raise UsageError(
                f"{subject} has neither frames nor several recognition candidates per pair: use a dataset, "
                "add candidates with `rensou recognize`, or compare its models with `rensou evaluate`."
            )
        for run in self._runs:
            if run.group == group and not overwrite and (directory := RunDirectory(run.path)).exists():
                existing = directory.read_description()
                if existing.data != data and existing.fingerprint != corpus.fingerprint:
                    raise build_mismatch_error(self._directory, existing.data, data)

    def _delete_results(self) -> None:
        """Delete what the previous invocation reported, so that no table outlives the models that it describes."""
        if (path := self._directory / RESULTS_FILE).exists():
            names = read_json(path, _WrittenFiles).files
            for candidate in self._directory.glob("*/*.*"):
                if candidate.relative_to(self._directory).as_posix() in names:
                    candidate.unlink()
            path.unlink()

    def _run_group(self, group: str) -> GroupResults:
        runs = [run for run in self._runs if run.group == group]
        for _, shared_runs in itertools.groupby(sorted(runs, key=_get_training_order), _get_training_order):
            self._train_run(list(shared_runs))
        loaded, first_run = self._load_group(group), TrainedRun(runs[0].path, self._device)
        pairs = EvaluationPairs.from_items(first_run, loaded.items, self._description.limit)
        items_digest = compute_digest(pairs.items)
        outputs = {run: self._evaluate_arm(run, pairs, items_digest) for run in runs}
        arms = self._description.arms
        outputs_by_arm = {arm.name: [output for run, output in outputs.items() if run.arm == arm] for arm in arms}
        dataset_version = first_run.description.dataset_version
        results = compute_group_results(arms, outputs_by_arm, pairs, loaded.corpus, dataset_version)
        self._write_group_files(group, results, pairs, outputs, first_run)
        return results

    def _train_run(self, runs: Sequence[ExperimentRun]) -> None:
        """Train the models of `runs`, which share one run directory."""
        run, config = runs[0], dict(self._description.settings)
        if run.arm.variant == "control":
            config["step1"] = config["step1"] | {"control": True}
        request = TrainingRequest(
            list_stages([shared_run.arm for shared_run in runs]),
            self._description.data,
            RunDirectory(run.path),
            vars(self._get_selection(run.group)),
            config,
            seed=run.seed,
            train_nbest=run.arm.train_nbest,
        )
        self._progress.label = _format_label(run)
        self._context.run_request(request, self._progress)

    def _evaluate_arm(self, run: ExperimentRun, pairs: EvaluationPairs, items_digest: str) -> ModelOutput:
        """The output is cached in the model's directory, so retraining the model deletes it."""
        arm = run.arm
        path = run.path / arm.model / f"output-{compute_digest(items_digest, arm.input_nbest, __version__)[:16]}.json"
        if path.exists():
            return read_json(path, ModelOutput)
        trained_run, self._progress.label = TrainedRun(run.path, self._device), _format_label(run)

        def build_prompt(index: int) -> Prompt:
            return trained_run.build_prompt(pairs.items[index], arm.model, arm.input_nbest)

        output = generate_output(trained_run, arm.model, pairs, build_prompt, None, self._progress)
        write_json(path, output)
        return output

    def _write_group_files(
        self,
        group: str,
        results: GroupResults,
        pairs: EvaluationPairs,
        outputs: Mapping[ExperimentRun, ModelOutput],
        first_run: TrainedRun,
    ) -> None:
        description, name = self._description, encode_file_name(group)
        for kind, table in build_tables(group, results, description.arms, len(description.seeds)).items():
            self._written_paths += write_table(table, self._directory / "tables", f"{kind}-{name}")
        replies_path = self._directory / "replies" / f"{name}.jsonl"
        replies_path.parent.mkdir(exist_ok=True)
        write_replies(replies_path, pairs, {f"{run.arm.name} seed {run.seed}": value for run, value in outputs.items()})
        self._written_paths.append(replies_path)
        if description.arms == VISUAL_ARMS:
            from rensou.evaluation.experiments.figure import build_example, write_figure  # imports matplotlib

            examples = [build_example(first_run, text) for text in description.examples or _select_examples(pairs)]
            self._written_paths += write_figure(examples, self._directory / "figures", f"figure3-{name}")


class _WrittenFiles(msgspec.Struct):
    files: list[str] = []


def _get_training_order(run: ExperimentRun) -> tuple[int, bool, Path]:
    return run.seed, run.arm.variant == "control", run.path


def _format_label(run: ExperimentRun) -> str:
    return f"{run.group} seed {run.seed} {run.arm.variant}"


def _select_examples(pairs: EvaluationPairs) -> list[str]:
    """Return evenly spaced test utterances. They do not depend on any reply, so the figure is not cherry-picked."""
    utterances = list(dict.fromkeys(item.utterance for item in pairs.items))
    sections = np.array_split(np.arange(len(utterances)), min(_DEFAULT_EXAMPLE_COUNT, len(utterances)))
    return [utterances[section[len(section) // 2]] for section in sections]
