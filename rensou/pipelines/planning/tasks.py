"""The unit of work of a build: one recording, and what is known about it before it is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rensou.schemas.captions import Pair, Screen, Turn
from rensou.schemas.errors import InputError, TransientInputError, format_os_error
from rensou.schemas.recording import RecordingMetadata
from rensou.schemas.sources import FileStat, RecordingSource
from rensou.storage.dataset.catalogue import CatalogueEntry
from rensou.storage.dataset.identity import compute_recording_id
from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.dataset.writing import RecordingDraft
from rensou.storage.io import files
from rensou.transforms.turns import TURN_RULES_VERSION

DAMAGE_REASON = "its shards are damaged"


@dataclass(frozen=True)
class FeatureCache:
    """A previous build of the same recording, whose features can be reused."""

    layout: DatasetLayout
    entry: CatalogueEntry


@dataclass(frozen=True)
class RecordingTask:
    """One recording to build. RecordingDraft documents the fields from `genre` to `force`."""

    recording_id: str
    source: RecordingSource
    rebuild_reason: str = "new"
    sidecar_checksums: tuple[str, ...] = ()
    service: int | None = None
    genre: str | None = None
    split: str | None = None
    proposed_split: str | None = None
    restore: bool = False
    force: bool = False
    cache: FeatureCache | None = None

    def build_draft(
        self,
        video_checksum: str | None,
        metadata: RecordingMetadata,
        screens: Sequence[Screen],
        turns: Sequence[Turn],
        pairs: Sequence[Pair],
        dropped: Mapping[str, int],
    ) -> RecordingDraft:
        return RecordingDraft(
            self.recording_id,
            self.source,
            metadata,
            screens,
            turns,
            pairs,
            dict(dropped),
            TURN_RULES_VERSION,
            video_checksum,
            self.sidecar_checksums,
            genre=self.genre,
            split=self.split,
            proposed_split=self.proposed_split,
            priority=self.cache.entry.priority if self.cache else None,
            restore=self.restore,
            ignored_tombstone_ids=self.cache.entry.ignored_tombstone_ids if self.cache else (),
            force=self.force,
        )


def create_task(source: RecordingSource) -> RecordingTask:
    """Identify `source`. Raises InputError if it is empty, and TransientInputError if it cannot be read."""
    if source.video.size == 0:
        raise InputError("The file is empty; record or copy it again.")
    try:
        recording_id = compute_recording_id(source.path, source.video.size)
    except OSError as error:
        raise TransientInputError(
            f"The file cannot be read ({format_os_error(error)}); check its permissions."
        ) from None
    return RecordingTask(recording_id, source, sidecar_checksums=tuple(map(compute_input_checksum, source.sidecars)))


def compute_input_checksum(file: FileStat) -> str:
    try:
        return files.compute_checksum(file.path)
    except OSError as error:
        message = f"{file.path} cannot be read ({format_os_error(error)}); check its permissions."
        raise TransientInputError(message) from None
