"""An experiment's metrics, and the rule that decides whether it supports a visual effect."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import msgspec
import numpy as np

from rensou.evaluation.experiments.layout import VISUAL_ARMS, Arm
from rensou.evaluation.held_out import EvaluationPairs
from rensou.evaluation.outputs import ModelOutput, OutputScores
from rensou.evaluation.significance import CONFIDENCE_LEVEL, MetricValue
from rensou.training.data.corpus import SPLITS, Corpus, PairArrays

VisualEffect = Literal["supported", "not_supported"]

# The decision rule is fixed, so that it cannot be chosen after seeing the results.
DECISION_COMPARISON, DECISION_METRIC = "step3 - control", "cross_entropy"


class SplitSize(msgspec.Struct, frozen=True):
    pair_count: int = msgspec.field(name="pairs")
    recording_count: int | None = msgspec.field(name="recordings")  # None for a pair file
    expanded_pair_counts: dict[int, int] = msgspec.field(name="nbest_pairs")  # by the number of candidates per pair


class GroupResults(msgspec.Struct, frozen=True):
    """The results for one genre, or for all of the data."""

    visual_effect: VisualEffect | None  # None for a pair file, which has no frames
    conclusion: str | None  # the reason for `visual_effect`, as a sentence
    arms: dict[str, dict[str, MetricValue]]  # by arm, then by metric
    differences: dict[str, dict[str, MetricValue]]  # by "ARM - ARM", then by metric
    values_by_seed: dict[str, dict[str, list[float]]]  # by arm, then by metric
    splits: dict[str, SplitSize]
    pair_count: int = msgspec.field(name="pairs")  # evaluated
    cluster_unit: str
    cluster_count: int
    signatures: dict[str, str]  # sacreBLEU's, by metric
    dataset_version: str | None


class ExperimentResults(msgspec.Struct, frozen=True):
    """The contents of results.json."""

    data: str
    seeds: tuple[int, ...]
    groups: dict[str, GroupResults]
    rensou_version: str
    files: list[str] = []  # the tables, figures and replies, relative to the experiment directory


def compute_group_results(
    arms: Sequence[Arm],
    outputs_by_arm: Mapping[str, Sequence[ModelOutput]],
    pairs: EvaluationPairs,
    corpus: Corpus,
    dataset_version: str | None,
) -> GroupResults:
    """`outputs_by_arm` has one output per seed, in the same order for each arm."""
    scores = {name: OutputScores.from_outputs(outputs, pairs) for name, outputs in outputs_by_arm.items()}
    seed_count, visual_effect, conclusion = len(outputs_by_arm[arms[0].name]), None, None
    if tuple(arms) == VISUAL_ARMS:
        differences = _compare_visual_arms(scores, seed_count)
        difference = differences[DECISION_COMPARISON][DECISION_METRIC]
        visual_effect, conclusion = decide_visual_effect(difference, seed_count, pairs.cluster_count)
    else:
        baseline = arms[0].name
        differences = {
            f"{arm.name} - {baseline}": scores[arm.name].estimate_differences(scores[baseline]) for arm in arms[1:]
        }
    candidate_counts = sorted({arm.train_nbest for arm in arms if arm.train_nbest})
    return GroupResults(
        visual_effect=visual_effect,
        conclusion=conclusion,
        arms={name: arm_scores.estimate_values() for name, arm_scores in scores.items()},
        differences=differences,
        values_by_seed={
            name: {metric: replicates.by_seed.tolist() for metric, replicates in arm_scores.replicates.items()}
            for name, arm_scores in scores.items()
        },
        splits={split: _measure_split(getattr(corpus, split), candidate_counts) for split in SPLITS},
        pair_count=len(pairs.items),
        cluster_unit=pairs.cluster_unit,
        cluster_count=pairs.cluster_count,
        signatures=scores[arms[0].name].signatures,
        dataset_version=dataset_version,
    )


def decide_visual_effect(difference: MetricValue, seed_count: int, recording_count: int) -> tuple[VisualEffect, str]:
    """`difference` is step3's cross-entropy minus the control's. Its whole interval must be below 0."""
    if reason := explain_missing_test(seed_count, recording_count):
        return "not_supported", reason
    assert difference.p is not None
    interval = f"{difference.value:+.4f} nats per word, 95% interval {difference.low:+.4f} to {difference.high:+.4f}"
    if difference.p >= 1 - CONFIDENCE_LEVEL:
        return "not_supported", f"step3's cross-entropy does not differ significantly from its control's ({interval})."
    if difference.value > 0:
        return "not_supported", f"step3's cross-entropy is higher than its control's ({interval})."
    return "supported", f"step3's cross-entropy is lower than its control's ({interval})."


def explain_missing_test(seed_count: int, recording_count: int) -> str | None:
    """Return why step3 cannot be tested against its control, or None if it can."""
    if min(seed_count, recording_count) >= 2:
        return None
    return (
        "A test of the visual effect needs at least 2 seeds and 2 test recordings "
        f"(seeds: {seed_count}, test recordings: {recording_count})."
    )


def _compare_visual_arms(scores: Mapping[str, OutputScores], seed_count: int) -> dict[str, dict[str, MetricValue]]:
    """Only the comparison with the control keeps its p-values: the others do not isolate the effect of the frames."""
    differences = {}
    for arm, baseline in (("step3", "control"), ("step3", "seq2seq"), ("control", "seq2seq")):
        values = scores[arm].estimate_differences(scores[baseline])
        if seed_count == 1:  # the interval would omit the variance between seeds
            values = {metric: MetricValue(value.value) for metric, value in values.items()}
        elif baseline != "control":
            values = {metric: replace(value, p=None) for metric, value in values.items()}
        differences[f"{arm} - {baseline}"] = values
    return differences


def _measure_split(pairs: PairArrays, candidate_counts: Sequence[int]) -> SplitSize:
    expanded_counts = {count: int(np.diff(pairs.candidate_offsets).clip(max=count).sum()) for count in candidate_counts}
    return SplitSize(len(pairs), len(np.unique(pairs.windows.recording)) if pairs.windows else None, expanded_counts)
