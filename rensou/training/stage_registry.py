"""The registry of training stages.

To add a stage, write its settings and its train and load functions, combine them in a `Stage`, and add it to `STAGES`.
"""

import importlib
from dataclasses import dataclass
from typing import Any

from rensou.schemas.errors import UsageError
from rensou.training.interfaces import Stage


@dataclass(frozen=True)
class StageSpec:
    """Stage metadata that is available without importing the stage's module."""

    module: str  # defines a `Stage` attribute with the stage's name
    prerequisites: tuple[str, ...] = ()
    requires_dataset: bool = False
    generates_replies: bool = True
    requires_frames: bool = False  # at inference time
    supports_associations: bool = False
    supports_explanations: bool = False
    is_distributed: bool = False


_NEURAL_MODULE = "rensou.training.neural.stages"
# In the order in which `train all` runs them.
STAGES = {
    "seq2seq": StageSpec(_NEURAL_MODULE, is_distributed=True),
    "step1": StageSpec(_NEURAL_MODULE, requires_dataset=True, requires_frames=True, is_distributed=True),
    "step2": StageSpec(
        _NEURAL_MODULE, prerequisites=("step1",), requires_dataset=True, generates_replies=False, is_distributed=True
    ),
    "step3": StageSpec(
        _NEURAL_MODULE,
        prerequisites=("step1", "step2"),
        requires_dataset=True,
        supports_associations=True,
        is_distributed=True,
    ),
    "smt": StageSpec("rensou.training.smt.stage", supports_explanations=True),
    "retrieval": StageSpec("rensou.training.retrieval.stage", supports_explanations=True),
}


def import_stage(name: str) -> Stage[Any]:
    if name not in STAGES:
        raise UsageError(f"Unknown stage {name}: choose from {', '.join(STAGES)}.")
    stage: Stage[Any] = getattr(importlib.import_module(STAGES[name].module), name)
    return stage
