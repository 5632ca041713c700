"""Changes to a dataset. Each is one transaction, which any process can commit and any later one can complete."""

from rensou.storage.dataset.writing.drafts import CommitResult, RecordingDraft
from rensou.storage.dataset.writing.maintenance import reassign_splits, remove_recordings
from rensou.storage.dataset.writing.preparation import lock_dataset, prepare_dataset, resolve_settings
from rensou.storage.dataset.writing.writer import DatasetWriter, create_run_id, get_writer

__all__ = [
    "CommitResult",
    "DatasetWriter",
    "RecordingDraft",
    "create_run_id",
    "get_writer",
    "lock_dataset",
    "prepare_dataset",
    "reassign_splits",
    "remove_recordings",
    "resolve_settings",
]
