"""The `smt` stage. Its imports are deferred, so that numba is loaded only to train or load a model."""

from pathlib import Path
from typing import Any

from rensou.training.interfaces import Responder, Stage, TrainingJob
from rensou.training.smt.settings import SmtSettings


def _train_stage(job: TrainingJob[SmtSettings]) -> dict[str, Any]:
    from rensou.training.smt.storage import save_model
    from rensou.training.smt.training import train_model

    model, metrics = train_model(job.corpus, job.settings, job.seed, job.progress)
    save_model(model, job.output_directory)
    return metrics


def _load_responder(directory: Path, device: str) -> Responder:
    from rensou.training.smt.storage import load_model

    return load_model(directory)


smt = Stage(SmtSettings, _train_stage, _load_responder)
