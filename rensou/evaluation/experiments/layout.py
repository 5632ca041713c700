"""The layout of an experiment directory.

experiment.json              the data, the selection, the settings, the groups, the seeds and the arms
runs/GROUP/seed-N/VARIANT/   an ordinary run directory; several arms may share one
results.json                 the metrics, written last; tables/, figures/ and replies/ have files for each group
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from rensou.schemas.errors import UsageError
from rensou.schemas.selection import PairSelection
from rensou.training.run_directory import read_versioned_json

FORMAT_VERSION = 1
DESCRIPTION_FILE = "experiment.json"
RESULTS_FILE = "results.json"
OUTPUT_NAMES = (RESULTS_FILE, "runs", "tables", "figures", "replies")
ALL_GENRES = "all"  # the only group of an experiment that is not divided by genre


class Arm(msgspec.Struct, frozen=True):
    """One condition of an experiment."""

    name: str
    variant: str  # the name of the run directory that contains the model
    model: str
    train_nbest: int | None = None
    input_nbest: int | None = None


VISUAL_ARMS = (Arm("seq2seq", "main", "seq2seq"), Arm("step3", "main", "step3"), Arm("control", "control", "step3"))


def build_nbest_arms(candidate_counts: Sequence[int]) -> tuple[Arm, ...]:
    """Return SMT for each combination of training and input candidate counts, and retrieval at the largest count."""
    largest_count = max(candidate_counts)
    smt_arms = (
        Arm(f"smt train {train_count} input {input_count}", f"train-{train_count}", "smt", train_count, input_count)
        for train_count in candidate_counts
        for input_count in candidate_counts
    )
    return (*smt_arms, Arm("retrieval", f"train-{largest_count}", "retrieval", largest_count, largest_count))


class ExperimentDescription(msgspec.Struct, frozen=True):
    """The contents of experiment.json."""

    data: str
    selection: PairSelection  # each of its `genres` is a separate group
    settings: dict[str, dict[str, Any]]  # the explicitly set values, by stage
    seeds: tuple[int, ...]
    arms: tuple[Arm, ...]
    limit: int | None = None  # the number of test pairs to evaluate on, per group
    examples: tuple[str, ...] = ()  # the inputs of the figure
    format_version: int = FORMAT_VERSION

    @property
    def groups(self) -> tuple[str, ...]:
        return self.selection.genres or (ALL_GENRES,)


@dataclass(frozen=True)
class ExperimentRun:
    """One arm's model for one group and seed: `open_run(path).reply(text, arm.model, input_nbest=arm.input_nbest)`."""

    group: str
    seed: int
    arm: Arm
    path: Path


def is_experiment(path: str | os.PathLike[str]) -> bool:
    return (Path(path).expanduser() / DESCRIPTION_FILE).is_file()


def read_experiment(path: str | os.PathLike[str]) -> ExperimentDescription:
    if not is_experiment(path):
        raise UsageError(
            f"{path} is not an experiment (it has no {DESCRIPTION_FILE}): create one with `rensou experiment`."
        )
    return read_versioned_json(Path(path).expanduser() / DESCRIPTION_FILE, ExperimentDescription, FORMAT_VERSION)


def list_runs(path: str | os.PathLike[str]) -> list[ExperimentRun]:
    """Return the experiment's runs in the order of group, seed and arm, including those that are not yet trained."""
    return plan_runs(Path(path).expanduser(), read_experiment(path))


def plan_runs(directory: Path, description: ExperimentDescription) -> list[ExperimentRun]:
    return [
        ExperimentRun(group, seed, arm, directory / "runs" / encode_file_name(group) / f"seed-{seed}" / arm.variant)
        for group in description.groups
        for seed in description.seeds
        for arm in description.arms
    ]


def encode_file_name(group: str) -> str:
    """Percent-encode the characters of `group` other than letters, digits, `_` and `-`. A genre is arbitrary text."""
    return re.sub(r"[^\w-]", lambda match: "".join(f"%{byte:02X}" for byte in match[0].encode()), group)
