"""Rensou's Beam transforms, and the launcher that runs them for the command line.

The exports are imported on first use, so that planning a build does not import Beam.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rensou.pipelines.launcher.flink_runner import FlinkRestRunner as FlinkRestRunner
    from rensou.pipelines.planning.tasks import RecordingTask as RecordingTask
    from rensou.pipelines.ptransforms.elements import ExtractedRecording as ExtractedRecording
    from rensou.pipelines.ptransforms.elements import ParsedRecording as ParsedRecording
    from rensou.pipelines.ptransforms.extract_features import ExtractFeatures as ExtractFeatures
    from rensou.pipelines.ptransforms.match_recordings import MatchRecordings as MatchRecordings
    from rensou.pipelines.ptransforms.options import RensouOptions as RensouOptions
    from rensou.pipelines.ptransforms.read_turns import ReadTurns as ReadTurns
    from rensou.pipelines.ptransforms.write_dataset import WriteDataset as WriteDataset
    from rensou.schemas.settings import DatasetSettings as DatasetSettings
    from rensou.storage.dataset.writing import CommitResult as CommitResult

_EXPORT_MODULES = {
    "CommitResult": "rensou.storage.dataset.writing",
    "DatasetSettings": "rensou.schemas.settings",
    "ExtractFeatures": "rensou.pipelines.ptransforms.extract_features",
    "ExtractedRecording": "rensou.pipelines.ptransforms.elements",
    "FlinkRestRunner": "rensou.pipelines.launcher.flink_runner",
    "MatchRecordings": "rensou.pipelines.ptransforms.match_recordings",
    "ParsedRecording": "rensou.pipelines.ptransforms.elements",
    "ReadTurns": "rensou.pipelines.ptransforms.read_turns",
    "RecordingTask": "rensou.pipelines.planning.tasks",
    "RensouOptions": "rensou.pipelines.ptransforms.options",
    "WriteDataset": "rensou.pipelines.ptransforms.write_dataset",
}
__all__ = list(_EXPORT_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_EXPORT_MODULES[name]), name)
