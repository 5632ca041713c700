"""The input and the result of committing one recording."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from rensou.schemas.captions import Pair, Screen, Turn
from rensou.schemas.recording import RecordingMetadata
from rensou.schemas.sources import RecordingSource
from rensou.storage.dataset.catalogue import Catalogue, CatalogueEntry, Tombstone
from rensou.storage.io import files

CommitStatus = Literal["built", "rebroadcast", "unchanged", "copy", "removed", "growing"]


@dataclass(frozen=True)
class RecordingDraft:
    """The text of one recording, before deduplication and split assignment.

    Attributes:
        dropped: The counts of discarded items, by reason.
        rules_version: The version of the turn rules that produced `turns`.
        genre: The genre of programmes that state none.
        split: The split of a new recording. None leaves it to the dataset's split policy.
        proposed_split: The split that the planner expects the policy to assign when the run finishes.
        priority: The `priority` of the entry in a reused dataset.
        restore: Whether to ignore tombstones.
        ignored_tombstone_ids: The tombstones that its previous build ignored.
        force: Whether to commit even if the dataset has the same text, as a repair does.
        is_refresh: Whether `screens` are stored screens, so that the files of `source` were not read.
    """

    recording_id: str
    source: RecordingSource
    metadata: RecordingMetadata
    screens: Sequence[Screen]
    turns: Sequence[Turn]
    pairs: Sequence[Pair]
    dropped: dict[str, int]
    rules_version: int
    video_checksum: str | None = None
    sidecar_checksums: tuple[str, ...] = ()
    genre: str | None = None
    split: str | None = None
    proposed_split: str | None = None
    priority: str | None = None
    restore: bool = False
    ignored_tombstone_ids: tuple[str, ...] = ()
    force: bool = False
    is_refresh: bool = False

    def compute_digest(self) -> str:
        checksums = (self.video_checksum, self.sidecar_checksums)
        return files.compute_digest(checksums, self.metadata, self.turns, self.pairs, self.rules_version, self.genre)


@dataclass(frozen=True)
class CommitResult:
    """The outcome of one input. `detail` is a message for the user, and `entry` is set if it is in the dataset."""

    recording_id: str
    path: str
    status: CommitStatus
    detail: str = ""
    entry: CatalogueEntry | None = None


def describe_record(catalogue: Catalogue, record: CatalogueEntry | Tombstone) -> CommitResult:
    """Return the result of the commit that wrote `record`."""
    recording_id, path = record.recording_id, record.source.path
    original = catalogue.get_record(record.duplicate_of or "")
    original_name = original.source.path if original else record.duplicate_of
    if isinstance(record, Tombstone):
        return CommitResult(recording_id, path, "removed", f"A rebroadcast of {original_name}, which was removed.")
    if record.duplicate_of:
        return CommitResult(recording_id, path, "rebroadcast", f"A rebroadcast of {original_name}.", record)
    sentences = []
    if record.superseded_ids:
        sentences.append(f"It supersedes recording {', '.join(record.superseded_ids)}, which it contains.")
    # Almost every recording starts between two keyframes, so that counter is not reported.
    counts = {name: count for name, count in record.metadata.damage.items() if name != "pictures_before_first_key"}
    if damage := ", ".join(f"{name.replace('_', ' ')}: {count:,}" for name, count in counts.items()):
        sentences.append(f"The file is damaged ({damage}); its intact parts were built.")
    return CommitResult(recording_id, path, "built", " ".join(sentences), record)
