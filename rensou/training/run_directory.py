"""The layout of a run directory: a description of the training data, and one subdirectory per finished stage.

run.json      the format version, the data path, the selection and the recording ids
test.jsonl    the test split, so that evaluation and studies do not need the original data
STAGE/        the model, and stage.json with its settings, seed and metrics
evaluation/   the metrics and replies of the last evaluation
_work/        staging directories; a finished model stays in use until its replacement is committed
"""

import contextlib
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec

from rensou.schemas.errors import RensouError, UsageError
from rensou.schemas.selection import PairSelection
from rensou.storage.io.atomic import atomic_replace, atomic_write, fsync_path
from rensou.training.stage_registry import STAGES

FORMAT_VERSION = 1

StageStatus = Literal["missing", "unfinished", "stale", "current"]


def write_json(path: Path, value: object) -> None:
    with atomic_write(path) as temp_path:
        temp_path.write_bytes(msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def read_json[T](path: Path, value_type: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=value_type)
    except msgspec.DecodeError as error:
        raise RensouError(f"{path} is damaged ({error}): restore it, or train again into a new directory.") from None


@dataclass
class _VersionHeader:
    format_version: int


def read_versioned_json[T](path: Path, value_type: type[T], max_version: int) -> T:
    """Read a file that describes its directory, unless its `format_version` exceeds `max_version`."""
    if (version := read_json(path, _VersionHeader).format_version) > max_version:
        raise UsageError(
            f"{path.parent} has format version {version}, but this release reads up to {max_version}: upgrade Rensou."
        )
    return read_json(path, value_type)


class RunDescription(msgspec.Struct, frozen=True):
    """The contents of run.json."""

    data: str  # path of the dataset or pair file
    is_dataset: bool
    selection: PairSelection
    fingerprint: str
    pair_counts: dict[str, int] = msgspec.field(name="pairs")  # by split
    recording_ids: dict[str, list[str]] = msgspec.field(default_factory=dict, name="recordings")  # by split
    language: str | None = None
    dataset_version: str | None = None  # None for a pair file, and for a run that predates dataset versions
    dataset_path: str | None = None  # set if `data` is a Parquet file whose frames are in this dataset
    format_version: int = FORMAT_VERSION


class StageRecord(msgspec.Struct, frozen=True):
    """The contents of stage.json: the inputs and results of one stage's training."""

    key: str  # digest of fingerprint, settings, seed, prerequisite_keys, train_nbest and embedding_parameters
    fingerprint: str
    settings: dict[str, Any]
    seed: int
    prerequisite_keys: dict[str, str] = msgspec.field(name="inputs")  # `key` by prerequisite stage
    train_nbest: int | None = None
    metrics: dict[str, Any] = msgspec.field(default_factory=dict, name="figures")
    seconds: float = 0.0
    rensou_version: str = ""
    embedding_parameters: dict[str, str] | None = None  # the encoder of the embeddings that step1 was trained on


class RunDirectory:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if "://" in os.fspath(path):
            raise UsageError(f"{path} cannot store a run, because models are memory-mapped: use a local directory.")
        self.path = Path(path).expanduser()
        self.test_file = self.path / "test.jsonl"
        self.evaluation_directory = self.path / "evaluation"
        self._description_path = self.path / "run.json"
        self._work_directory = self.path / "_work"

    def exists(self) -> bool:
        return self._description_path.is_file()

    def read_description(self) -> RunDescription:
        if not self.exists():
            raise UsageError(f"{self.path} is not a run (it has no run.json): create one with `rensou train`.")
        return read_versioned_json(self._description_path, RunDescription, FORMAT_VERSION)

    def write_description(self, description: RunDescription) -> None:
        write_json(self._description_path, description)

    def read_stage_record(self, stage: str) -> StageRecord | None:
        """Return None unless `stage` has a finished model."""
        path = self.path / stage / "stage.json"
        return read_json(path, StageRecord) if path.is_file() else None

    def get_stage_status(self, stage: str, fingerprint: str | None = None) -> StageStatus:
        """A stage is stale if the data fingerprint or a prerequisite's key has changed since it was trained."""
        record = self.read_stage_record(stage)
        if record is None:
            return "unfinished" if any(self._work_directory.glob(f"{stage}-*")) else "missing"
        current_inputs = fingerprint or self.read_description().fingerprint, self.read_prerequisite_keys(stage)
        return "current" if (record.fingerprint, record.prerequisite_keys) == current_inputs else "stale"

    def read_prerequisite_keys(self, stage: str) -> dict[str, str]:
        return {name: record.key for name in STAGES[stage].prerequisites if (record := self.read_stage_record(name))}

    def validate_no_conflicting_files(self) -> None:
        """Raise UsageError if training would replace files that no run wrote. Other files, such as logs, may stay."""
        if self.exists():
            self.read_description()
            return
        if (self.path / "dataset.json").exists():
            raise UsageError(f"{self.path} is a dataset: set `run` to a separate directory.")
        for path in (self.test_file, self.evaluation_directory, *(self.path / stage for stage in STAGES)):
            if path.exists():
                raise UsageError(
                    f"{self.path} is not a run, and training would replace its {path.name}: "
                    "set `run` to another directory."
                )

    def delete_models(self) -> None:
        """Delete the finished models and their evaluation. Staging directories are kept, so training can resume."""
        for stage in STAGES:
            self._move_model_to_work_directory(stage)
            self._delete_work_subdirectories(f"{stage}-replaced-*")
        shutil.rmtree(self.evaluation_directory, ignore_errors=True)

    def get_staging_directory(self, stage: str, key: str) -> Path:
        return self._work_directory / f"{stage}-{key[:16]}"

    def commit_stage(self, stage: str, record: StageRecord) -> None:
        """Rename the staging directory of `record` to RUN/STAGE, and delete the stage's other staging directories."""
        staging_directory = self.get_staging_directory(stage, record.key)
        write_json(staging_directory / "stage.json", record)
        for path in staging_directory.rglob("*"):
            if path.is_file():
                fsync_path(path)
        self._move_model_to_work_directory(stage)
        atomic_replace(staging_directory, self.path / stage)
        self._delete_work_subdirectories(f"{stage}-*")

    def lock(self) -> contextlib.AbstractContextManager[None]:
        """Return the run's exclusive writer lock. The kernel releases it if the process dies."""
        from rensou.storage.io.locks import lock_file  # imports pyarrow, which opening a run does not need

        return lock_file(self._work_directory / "lock", self.path)

    def _move_model_to_work_directory(self, stage: str) -> None:
        """A rename is atomic, so no reader sees a partially deleted model."""
        if (self.path / stage).exists():
            (self.path / stage).rename(self._work_directory / f"{stage}-replaced-{os.urandom(4).hex()}")

    def _delete_work_subdirectories(self, pattern: str) -> None:
        for directory in self._work_directory.glob(pattern):
            shutil.rmtree(directory, ignore_errors=True)
