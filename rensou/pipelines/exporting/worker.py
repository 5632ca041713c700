"""Exports one recording, in a decoder subprocess. It imports neither Beam nor torch."""

import functools
from dataclasses import dataclass

from rensou.pipelines.workers.process import EmitCallback
from rensou.schemas.errors import RensouError, format_os_error
from rensou.storage.dataset.catalogue import CatalogueEntry
from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.dataset.reader import Dataset
from rensou.transforms.export.chat import write_chat_file
from rensou.transforms.export.recording import ExportTask, RecordingReader
from rensou.transforms.export.settings import ExportSettings
from rensou.transforms.export.subset import stage_subset
from rensou.transforms.export.tar_shards import TarShardWriter


@dataclass(frozen=True)
class ExportConfig:
    dataset_root: str
    dataset_version: str
    staging_directory: str  # receives the export's files, which the launcher moves to the output when all exist
    settings: ExportSettings
    timeout: float


@dataclass(frozen=True)
class ExportOutcome:
    pair_count: int = 0
    entry: CatalogueEntry | None = None  # of a parquet export
    is_silent: bool = False
    error: str | None = None


def emit_export(emit: EmitCallback, task: ExportTask, config: ExportConfig) -> None:
    """Emit the number of pairs written so far, repeatedly, and then the ExportOutcome."""
    settings, directory = config.settings, config.staging_directory
    try:
        reader = RecordingReader(_open_snapshot(config), task, settings, emit)
        if settings.format == "chat":
            outcome = ExportOutcome(write_chat_file(reader, directory))
        elif settings.format == "parquet":
            outcome = ExportOutcome(len(reader.pairs), stage_subset(reader, DatasetLayout(directory)))
        else:
            writer = TarShardWriter(reader)
            writer.write_shards(directory)
            outcome = ExportOutcome(len(reader.pairs), is_silent=settings.audio and not writer.has_sound)
    except OSError as error:
        raise RensouError(
            f"Exporting {task.recording_id} failed ({format_os_error(error)}): check the free space and permissions "
            "of `output`, and run `rensou verify` on the dataset."
        ) from error
    emit(outcome)


@functools.lru_cache(maxsize=1)
def _open_snapshot(config: ExportConfig) -> Dataset:
    dataset = Dataset(config.dataset_root)
    check_dataset_version(dataset, config)
    return dataset


def check_dataset_version(dataset: Dataset, config: ExportConfig) -> None:
    if dataset.version != config.dataset_version:
        raise RensouError(f"{config.dataset_root} was modified during the export: run the export again.")
