"""Automatic evaluation of a run's models on the same held-out pairs."""

import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from rensou.evaluation.held_out import DEFAULT_RESAMPLE_COUNT, EvaluationPairs, read_held_out_items
from rensou.evaluation.metrics import collect_mean_statistics
from rensou.evaluation.outputs import (
    ModelOutput,
    OutputScores,
    estimate_bounded_mean,
    generate_output,
    iter_batch_indices,
    resample_statistics,
    write_replies,
)
from rensou.evaluation.significance import MetricValue
from rensou.schemas.errors import InputError, RensouError, UsageError, format_write_error
from rensou.storage.io import files
from rensou.training.api import TrainedRun, build_reply_options, deduplicate_candidates, validate_range
from rensou.training.data.corpus import SPLITS
from rensou.training.frames import draw_derangement, resample_window
from rensou.training.interfaces import AssociationScorer, ProgressReporter, Prompt
from rensou.training.run_directory import write_json
from rensou.training.stage_registry import STAGES


@dataclass(frozen=True)
class EvaluationConfig:
    """The options of an evaluation.

    Attributes:
        data: A dataset or pair file to use instead of the run's data.
        split: "test", "dev" or "train".
        limit: The size of a random subset of the pairs to use.
        beam: The beam width. By default, each model's own.
        input_nbest: The maximum number of recognition candidates used per utterance.
        baseline: The text-only model that the other text-only models are tested against. By default seq2seq.
        samples: The maximum number of jackknife resamples. If there are more clusters, they are merged at random.
        seed: The random seed for `limit`, for merging clusters and for shuffling frames.
        output: The output directory. By default, `evaluation` in the run directory.
    """

    data: str | os.PathLike[str] | None = None
    split: str = "test"
    limit: int | None = None
    beam: int | None = None
    input_nbest: int | None = None
    baseline: str | None = None
    samples: int = DEFAULT_RESAMPLE_COUNT
    seed: int = 0
    output: str | os.PathLike[str] | None = None


class ShuffledFramesTest(msgspec.Struct, frozen=True):
    """step1 with the frames of other pairs, by metric. It shows whether step1 uses its frames, and nothing of step3."""

    shuffled: dict[str, MetricValue]
    difference: dict[str, MetricValue]  # own frames minus shuffled frames


class AssociationErrors(msgspec.Struct, frozen=True):
    """The squared error of step2's predictions of the visual context vectors, and that of their training mean."""

    error: MetricValue
    error_of_the_mean: MetricValue


class Evaluation(msgspec.Struct, frozen=True):
    """The result of an evaluation, as stored in figures.json."""

    data: str
    split: str
    pair_count: int = msgspec.field(name="pairs")
    baseline: str | None
    settings: dict[str, int | None]
    signatures: dict[str, str]  # sacreBLEU signatures by metric
    models: dict[str, dict[str, MetricValue]]  # by model, then by metric
    output_directory: str = msgspec.field(name="folder")
    cluster_unit: str  # what was resampled: "recordings", "groups" or "utterances"
    cluster_count: int
    step1_frames: ShuffledFramesTest | None
    step2: AssociationErrors | None
    dataset_version: str | None  # of the data that the run was trained on


def evaluate_run(
    run: TrainedRun, models: Sequence[str], config: EvaluationConfig, progress: ProgressReporter
) -> Evaluation:
    """Evaluate `models` (all usable models if empty), and write figures.json and replies.jsonl."""
    _validate_config(config)
    evaluator = _Evaluator(run, _select_pairs(run, config, progress), config, progress)
    models = list(dict.fromkeys(map(run.resolve_model, models))) or evaluator.find_usable_models()
    baseline, pairs = _select_baseline(models, config.baseline), evaluator.pairs
    output_directory = Path(config.output or run.directory.evaluation_directory)
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        outputs = {model: evaluator.run_model(model) for model in models}
        scores = {model: OutputScores.from_outputs([output], pairs) for model, output in outputs.items()}
        evaluation = Evaluation(
            data=files.make_absolute(config.data or run.description.data),
            split=config.split,
            pair_count=len(pairs.items),
            baseline=baseline,
            settings={name: getattr(config, name) for name in ("limit", "beam", "input_nbest", "samples", "seed")},
            signatures=scores[models[0]].signatures,
            models={model: _estimate_values(scores, model, baseline) for model in models},
            output_directory=str(output_directory),
            cluster_unit=pairs.cluster_unit,
            cluster_count=pairs.cluster_count,
            step1_frames=evaluator.compare_shuffled_frames(scores["step1"]) if "step1" in models else None,
            step2=evaluator.compute_association_errors() if "step1" in models else None,
            dataset_version=run.description.dataset_version,
        )
        write_replies(output_directory / "replies.jsonl", pairs, outputs)
        write_json(output_directory / "figures.json", evaluation)
    except OSError as error:
        raise RensouError(format_write_error(str(output_directory), error)) from error
    return evaluation


def _validate_config(config: EvaluationConfig) -> None:
    if config.split not in SPLITS:
        raise UsageError(f"`split={config.split}` is not a split: choose from {', '.join(SPLITS)}.")
    validate_range("limit", config.limit)
    validate_range("samples", config.samples, 100_000, minimum=100)
    validate_range("seed", config.seed, minimum=0)
    validate_range("input_nbest", config.input_nbest)
    build_reply_options(beam=config.beam)


def _select_pairs(run: TrainedRun, config: EvaluationConfig, progress: ProgressReporter) -> EvaluationPairs:
    data_path = None if config.data is None else files.make_absolute(config.data)
    items, dataset = read_held_out_items(run, data_path, config.split, progress)
    if not items:
        alternatives = [split for split in ("dev", "train") if config.data or run.description.pair_counts[split]]
        raise UsageError(
            f"{config.data or run.path} has no {config.split} pairs: set `data` to a file of held-out pairs, "
            f"or set `split` to {' or '.join(alternatives)}."
        )
    return EvaluationPairs.from_items(run, items, config.limit, config.seed, config.samples, dataset)


def _select_baseline(models: Sequence[str], requested: str | None) -> str | None:
    """Return the baseline, or None if no model can be tested against it.

    A model trained with frames is never tested. It differs from a text-only model in its size and its training as
    well, so a p-value would be misread as the effect of the pictures.
    """
    text_models = [model for model in models if not STAGES[model].requires_dataset]
    if requested and requested not in models:
        raise UsageError(f"`baseline={requested}` is not being evaluated: choose from {', '.join(models)}.")
    if requested and requested not in text_models:
        raise UsageError(
            f"`baseline={requested}` was trained with frames, so a test against it needs a control and several seeds: "
            "run `rensou experiment`."
        )
    baseline = requested or "seq2seq"
    return baseline if baseline in text_models and len(text_models) > 1 else None


def _estimate_values(scores: dict[str, OutputScores], model: str, baseline: str | None) -> dict[str, MetricValue]:
    values = scores[model].estimate_values()
    if baseline and model != baseline and not STAGES[model].requires_dataset:
        for metric, difference in scores[model].estimate_differences(scores[baseline]).items():
            values[metric] = replace(values[metric], p=difference.p)
    return values


@dataclass(frozen=True)
class _Evaluator:
    run: TrainedRun
    pairs: EvaluationPairs
    config: EvaluationConfig
    progress: ProgressReporter

    def find_usable_models(self) -> list[str]:
        usable_models = []
        for model in self.run.models:
            if self.run.get_stage_status(model) == "stale":
                self.progress.log_message(
                    f"Skipping {model}, which is older than the run's data: retrain it, or list it in `models`."
                )
            elif STAGES[model].requires_frames and (cause := self._find_frames_error(model)):
                self.progress.log_message(f"Skipping {model}. {cause}")
            else:
                usable_models.append(model)
        if not usable_models:
            raise UsageError(f"{self.run.path} has no model to evaluate: run `rensou train`.")
        return usable_models

    def run_model(self, model: str) -> ModelOutput:
        build_prompt = functools.partial(self._build_prompt, model)
        return generate_output(self.run, model, self.pairs, build_prompt, self.config.beam, self.progress)

    def compare_shuffled_frames(self, own_scores: OutputScores) -> ShuffledFramesTest:
        """Give each pair the frames of another pair, resampled to its own frame count as in an experiment's control."""
        source_indices = draw_derangement(len(self.pairs.items), self.config.seed)

        def build_prompt(index: int) -> Prompt:
            prompt, source = self._build_prompt("step1", index), self._build_prompt("step1", source_indices[index])
            assert prompt.frames is not None and source.frames is not None
            return replace(prompt, frames=resample_window(source.frames, len(prompt.frames)))

        output = generate_output(self.run, "step1", self.pairs, build_prompt, self.config.beam, self.progress)
        scores = OutputScores.from_outputs([output], self.pairs)
        return ShuffledFramesTest(scores.estimate_values(), own_scores.estimate_differences(scores))

    def compute_association_errors(self) -> AssociationErrors | None:
        """Return None unless step2 was trained on the current step1."""
        if self.run.get_stage_status("step2") != "current":
            return None
        responder, errors = self.run.get_responder("step1"), []
        assert isinstance(responder, AssociationScorer)
        for indices in iter_batch_indices(len(self.pairs.items), "step1", "step2", self.progress):
            prompts = [deduplicate_candidates(self._build_prompt("step1", index)) for index in indices]
            references = [self.pairs.references[index] for index in indices]
            errors += responder.compute_association_errors(self.run.path / "step2", prompts, references)
        statistics = map(collect_mean_statistics, zip(*errors, strict=True))
        return AssociationErrors(
            *(estimate_bounded_mean(resample_statistics([column], self.pairs)) for column in statistics)
        )

    def _build_prompt(self, model: str, index: int) -> Prompt:
        return self.run.build_prompt(self.pairs.items[index], model, self.config.input_nbest, self.pairs.dataset)

    def _find_frames_error(self, model: str) -> RensouError | None:
        """Return the error that reading the frames of one pair from each recording raises, if any."""
        try:
            for index in {item.recording_id: index for index, item in enumerate(self.pairs.items)}.values():
                self._build_prompt(model, index)
        except (InputError, UsageError) as error:
            return error
        return None
