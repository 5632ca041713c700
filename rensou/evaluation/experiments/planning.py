"""Validation of an experiment's options, and their merging with those of an earlier invocation."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rensou.evaluation.experiments.layout import (
    OUTPUT_NAMES,
    VISUAL_ARMS,
    Arm,
    ExperimentDescription,
    build_nbest_arms,
    is_experiment,
    read_experiment,
)
from rensou.schemas.errors import UsageError
from rensou.schemas.selection import PairSelection
from rensou.training.api import MAX_CANDIDATES, validate_range
from rensou.training.config import Config, build_settings, load_config, merge_explicit_settings
from rensou.training.data.loading import has_frames
from rensou.training.stage_registry import STAGES

DEFAULT_SEED_COUNT = 5
DEFAULT_CANDIDATE_COUNTS = (1, 10, 50)
_MAX_SEED_COUNT, _MAX_EXAMPLE_COUNT = 1000, 6


@dataclass(frozen=True)
class ExperimentOptions:
    """The arguments of `run_experiment` that define an experiment. None or empty inherits the existing value."""

    seeds: int | None = None
    config: str | os.PathLike[str] | Config | None = None
    setting_overrides: Config = field(default_factory=dict)
    selection_overrides: Mapping[str, Any] = field(default_factory=dict)
    nbest: Sequence[int] = ()
    limit: int | None = None
    examples: Sequence[str] = ()
    overwrite: bool = False


def list_stages(arms: Sequence[Arm]) -> tuple[str, ...]:
    """Return the models of `arms` and their prerequisites, in training order."""
    required = {stage for arm in arms for stage in (arm.model, *STAGES[arm.model].prerequisites)}
    return tuple(stage for stage in STAGES if stage in required)


def describe_experiment(data: str, directory: Path, options: ExperimentOptions) -> ExperimentDescription:
    """Validate `options`, and return the experiment that they define. Nothing is written."""
    validate_range("seeds", options.seeds, _MAX_SEED_COUNT)
    validate_range("limit", options.limit)
    _validate_directory(directory)
    existing = read_experiment(directory) if is_experiment(directory) and not options.overwrite else None
    arms = _resolve_arms(data, options, existing)
    seed_count = options.seeds or (len(existing.seeds) if existing else DEFAULT_SEED_COUNT)
    return ExperimentDescription(
        data,
        _resolve_selection(directory, options, existing),
        _resolve_settings(arms, options, existing),
        tuple(range(seed_count)),
        arms,
        options.limit or (existing.limit if existing else None),
        _resolve_examples(options, existing),
    )


def build_mismatch_error(directory: Path, existing: str, requested: str) -> UsageError:
    return UsageError(
        f"{directory} contains an experiment on {existing}, not {requested}: "
        "use another directory, or pass `overwrite=True` to delete its models."
    )


def _validate_directory(directory: Path) -> None:
    if not is_experiment(directory):
        for name in ("dataset.json", "run.json", *OUTPUT_NAMES):
            if (directory / name).exists():
                raise UsageError(
                    f"{directory} is not an experiment, and already contains {name}: "
                    "set `output_directory` to another directory."
                )


def _resolve_arms(data: str, options: ExperimentOptions, existing: ExperimentDescription | None) -> tuple[Arm, ...]:
    if has_frames(data):
        if options.nbest:
            raise UsageError("`nbest` applies only to a pair file with candidates: omit it for a dataset.")
        return VISUAL_ARMS
    if options.examples or "embeddings" in options.setting_overrides:
        raise UsageError(f"`examples` and `embeddings` require a dataset, but {data} is a pair file: omit them.")
    for count in options.nbest:
        validate_range("nbest", count, MAX_CANDIDATES)
    existing_counts = [arm.train_nbest for arm in existing.arms if arm.train_nbest] if existing else []
    return build_nbest_arms(sorted(set(options.nbest or existing_counts or DEFAULT_CANDIDATE_COUNTS)))


def _resolve_selection(
    directory: Path, options: ExperimentOptions, existing: ExperimentDescription | None
) -> PairSelection:
    selection = replace(existing.selection if existing else PairSelection(), **options.selection_overrides)
    # Each genre has its own runs, so only the other filters must stay the same.
    if existing and replace(selection, genres=()) != replace(existing.selection, genres=()):
        raise build_mismatch_error(directory, existing.selection.format_parameters(), selection.format_parameters())
    return selection


def _resolve_settings(
    arms: Sequence[Arm], options: ExperimentOptions, existing: ExperimentDescription | None
) -> dict[str, dict[str, Any]]:
    settings = merge_explicit_settings(list_stages(arms), load_config(options.config), options.setting_overrides)
    for stage, values in settings.items():
        if "control" in values:
            raise UsageError("An experiment trains step1 both with and without the setting control: remove it.")
        settings[stage] = (existing.settings.get(stage, {}) if existing else {}) | values
        build_settings(stage, settings[stage])
    return settings


def _resolve_examples(options: ExperimentOptions, existing: ExperimentDescription | None) -> tuple[str, ...]:
    if isinstance(options.examples, str):
        raise TypeError("`examples` must be a list of utterances, not a string.")
    if len(options.examples) > _MAX_EXAMPLE_COUNT or not all(text.strip() for text in options.examples):
        raise UsageError(f"`examples` takes up to {_MAX_EXAMPLE_COUNT} utterances, each with at least one word.")
    return tuple(options.examples) or (existing.examples if existing else ())
