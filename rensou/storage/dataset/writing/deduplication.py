"""Compares one draft with the dataset, and builds the transaction that adds it.

A passage is held by the first recording that has it. Recordings of one run arrive in any order, so among them "first"
is defined by `_get_rank`, and a late arrival takes passages from those that it outranks.
"""

import contextlib
import math

import numpy as np
from msgspec.structs import replace

from rensou.schemas.series import derive_recording_series
from rensou.schemas.tables import FORMAT_VERSION, SIGNATURE_TABLE
from rensou.storage.dataset.catalogue.records import CatalogueEntry, Shard, Tombstone, Transaction
from rensou.storage.dataset.description import read_description
from rensou.storage.dataset.identity import is_unmodified, starts_with_recording
from rensou.storage.dataset.passages.index import PassageIndex, find_held_turns
from rensou.storage.dataset.passages.text import PASSAGE_BYTES, Flags, PassageText
from rensou.storage.dataset.rows import TableRows
from rensou.storage.dataset.writing.drafts import RecordingDraft
from rensou.storage.dataset.writing.splits import choose_split
from rensou.storage.dataset.writing.staging import compute_first_turn_digest, stage_dialogue
from rensou.storage.dataset.writing.store import DatasetStore
from rensou.version import __version__

# A rebroadcast has this fraction of its text in one recording. Episodes that share an opening stay well below it.
REBROADCAST_FRACTION = 0.7
# Its text is not stored, so it may have only this much that is new to the dataset: about two minutes of speech.
MAX_NEW_FRACTION, MAX_NEW_BYTES = 0.1, 2000
_CONTAINED_FRACTION = 0.98  # of a signature, for a recording to be superseded by another file at its path
_SAME_TEXT_FRACTION = 0.9  # of a signature, for a rebuild to count as having the same text
_CANDIDATE_FRACTION = 0.5  # of a signature, for a recording to be worth a closer comparison


class DraftComparison:
    """The relation of `draft` to the recordings in `store`. It is valid while the commit lock is held.

    Attributes:
        entry: The draft's entry, without shards.
        original: The record that the draft is a rebroadcast of, if any.
    """

    def __init__(self, store: DatasetStore, draft: RecordingDraft, text: PassageText, run_id: str) -> None:
        self._store, self._catalogue, self._draft, self._text = store, store.catalogue, draft, text
        self._existing = self._catalogue.recordings.get(draft.recording_id)
        self._matches = store.get_index().find_matches(text)
        self.entry = self._build_entry(run_id)
        is_rebuilt_original = self._catalogue.is_original(draft.recording_id)
        self._superseded = [] if is_rebuilt_original else self._find_superseded(run_id)
        self._inherit_from_superseded(run_id)

        excluded_ids = {draft.recording_id, *(entry.recording_id for entry in self._superseded)}
        records = [self._catalogue.get_record(key) for key in sorted(self._matches.keys() - excluded_ids)]
        relevant = [record for record in records if record and self._is_relevant(record)]
        ignored_ids = self._matches.keys() & self._catalogue.removed.keys()
        ignored_ids -= {draft.recording_id, *(record.recording_id for record in relevant)}
        self.entry = replace(self.entry, ignored_tombstone_ids=tuple(sorted(ignored_ids)))
        self._outranked = [
            record
            for record in relevant
            if isinstance(record, CatalogueEntry)
            and record.first_run_id == self.entry.first_run_id == run_id
            and _get_rank(self.entry) < _get_rank(record)
        ]
        outranked_ids = {entry.recording_id for entry in self._outranked}
        self._earlier = [record for record in relevant if record.recording_id not in outranked_ids]
        self._repeated = find_held_turns(text, (self._matches[record.recording_id] for record in self._earlier))
        self.original = None if is_rebuilt_original or self._superseded else self._find_original()

    def build_rebroadcast_transaction(self, original: CatalogueEntry | Tombstone) -> Transaction:
        entry = self.entry
        if isinstance(original, CatalogueEntry):
            return Transaction(
                [_make_duplicate(entry, original), *self._update_duplicates({entry.recording_id}, original)]
            )
        tombstone = Tombstone(
            entry.recording_id,
            entry.source,
            original.split,
            entry.sidecar_checksums,
            duplicate_of=original.recording_id,
            last_run_id=entry.last_run_id,
        )
        return Transaction(tombstones=[tombstone])

    def build_transaction(self, entry: CatalogueEntry, turn_rows: TableRows) -> Transaction:
        """Return the transaction that stores `entry`, which is `self.entry` with its frames and screens."""
        holder_ids = [key for record in self._earlier if self._matches[key := record.recording_id].held.any()]
        entry = replace(entry, repeated_from=tuple(holder_ids))
        entry = stage_dialogue(self._store.layout, entry, turn_rows, self._text, self._repeated)
        entry = replace(entry, shards=entry.shards | self._select_derived_shards(entry))
        updates = self._mark_stale_dependents() | self._take_passages(entry)
        deleted_ids = [old.recording_id for old in self._superseded if not is_unmodified(old.source.video)]
        for old in self._superseded:
            if old.recording_id not in deleted_ids:  # the row stops the next run from reading the file again
                updates[old.recording_id] = _make_duplicate(old, entry)
        replaced_ids = {entry.recording_id, *deleted_ids}
        replaced_ids |= {key for key, other in updates.items() if other.duplicate_of == entry.recording_id}
        updates = {other.recording_id: other for other in self._update_duplicates(replaced_ids, entry)} | updates
        return Transaction([*updates.values(), entry], deleted_ids=deleted_ids)

    def _build_entry(self, run_id: str) -> CatalogueEntry:
        draft, existing = self._draft, self._existing
        entry = CatalogueEntry(
            draft.recording_id,
            draft.source,
            draft.video_checksum,
            draft.sidecar_checksums,
            draft.metadata,
            split="",
            given_genre=draft.genre or (existing.given_genre if existing else None),
            dropped=dict(draft.dropped),
            series=derive_recording_series(draft.metadata.programme, draft.source.path),
            format_version=FORMAT_VERSION,
            rules_version=draft.rules_version,
            rensou_version=__version__,
            first_run_id=run_id,
            last_run_id=run_id,
            priority=draft.priority or run_id,
            build_digest=draft.compute_digest(),
            text_size=self._text.size,
        )
        if existing:
            return _inherit_assignment(replace(entry, superseded_ids=existing.superseded_ids), existing)
        tombstones = [self._catalogue.removed.get(draft.recording_id)]
        tombstones += [self._catalogue.removed.get(key) for key in sorted(self._matches) if self._is_restored(key)]
        if split := next((tombstone.split for tombstone in tombstones if tombstone), None) or draft.split:
            return replace(entry, split=split)
        policy = read_description(self._store.layout).split_policy
        split = draft.proposed_split or choose_split(policy, entry, self._catalogue.recordings.values())
        return replace(entry, split=split, is_split_fixed=False)

    def _is_restored(self, recording_id: str) -> bool:
        """Return True if the draft restores the text of the matched recording `recording_id`."""
        covered_size = self._matches[recording_id].count_covered_bytes()
        return self._draft.restore and covered_size >= REBROADCAST_FRACTION * self._text.size

    def _is_relevant(self, record: CatalogueEntry | Tombstone) -> bool:
        """A tombstone does not apply to a restore, or to a recording that was stored without regard to it."""
        if isinstance(record, CatalogueEntry):
            return True
        key, existing = record.recording_id, self._existing
        if any(key in old.ignored_tombstone_ids for old in (self._draft, existing, *self._superseded) if old):
            return False
        if existing is None or existing.duplicate_of:
            return not self._draft.restore
        # `repeated_from` lacks a recording that took the passage later, by superseding or outranking its holder.
        removed_turns, own_turns = (
            find_held_turns(self._text, filter(None, [self._matches.get(each)]))
            for each in (key, existing.recording_id)
        )
        return key in existing.repeated_from or bool((removed_turns & ~own_turns).any())

    def _get_contained_fraction(self, entry: CatalogueEntry) -> float:
        """Return the fraction of the signature of `entry` that occurs in the draft."""
        match = self._matches.get(entry.recording_id)
        return match.count_shingles() / entry.get_row_count(SIGNATURE_TABLE) if match else 0.0

    def _find_short_candidates(self) -> list[CatalogueEntry]:
        """Return the originals with the draft's first turn, if either text is too short for a reliable signature."""
        digest, is_short = compute_first_turn_digest(self._text), self._text.size < 4 * PASSAGE_BYTES
        return [
            entry
            for entry in self._catalogue.recordings.values()
            if entry.first_turn_digest == digest and (is_short or entry.text_size < 4 * PASSAGE_BYTES)
        ]

    def _find_superseded(self, run_id: str) -> list[CatalogueEntry]:
        """Return the originals whose file is a prefix of the draft's, or that it replaced on disk and contains."""
        if self._draft.is_refresh:
            return []
        video, recordings = self._draft.source.video, self._catalogue.recordings
        matched = [recordings[key] for key in self._matches if key in recordings]
        candidates = [entry for entry in matched if self._get_contained_fraction(entry) >= _CANDIDATE_FRACTION]
        superseded = {
            entry.recording_id: entry
            for entry in (*candidates, *self._find_short_candidates())
            if starts_with_recording(video, entry.recording_id, entry.source.video.size)
            or (entry.source.path == video.path and self._get_contained_fraction(entry) >= _CONTAINED_FRACTION)
        }
        ordered = sorted(superseded.values(), key=lambda entry: (-entry.text_size, entry.recording_id))
        # The draft takes one split. A recording of an earlier run in another split keeps its rows.
        split = next((entry.split for entry in ordered if entry.first_run_id != run_id), None)
        return [entry for entry in ordered if entry.first_run_id == run_id or entry.split == split]

    def _inherit_from_superseded(self, run_id: str) -> None:
        superseded_ids = {key for old in self._superseded for key in (old.recording_id, *old.superseded_ids)}
        self.entry = replace(self.entry, superseded_ids=tuple(sorted({*self.entry.superseded_ids, *superseded_ids})))
        if old := next((old for old in self._superseded if old.first_run_id != run_id), None):
            genre = self.entry.given_genre or old.given_genre
            self.entry = _inherit_assignment(replace(self.entry, given_genre=genre), old)

    def _find_original(self) -> CatalogueEntry | Tombstone | None:
        covered_sizes = {
            record.recording_id: self._matches[record.recording_id].count_covered_bytes() for record in self._earlier
        }
        # On a tie, prefer the recording that holds the text.
        closest = max(
            self._earlier,
            key=lambda record: (covered_sizes[record.recording_id], self._matches[record.recording_id].held.sum()),
            default=None,
        )
        if closest and _is_rebroadcast(self._text, covered_sizes[closest.recording_id], self._repeated):
            return closest
        # A truncated copy ends within a turn, which can be a large fraction of a short text.
        matched = [record for record in self._earlier if 2 * covered_sizes[record.recording_id] >= self._text.size]
        size = self._draft.source.video.size
        candidates = (*matched, *self._find_short_candidates())
        return next(
            (old for old in candidates if starts_with_recording(old.source.video, self.entry.recording_id, size)), None
        )

    def _take_passages(self, entry: CatalogueEntry) -> dict[str, CatalogueEntry]:
        """Return updated entries for the outranked recordings: without the shared pairs, or as rebroadcasts."""
        index, updates = PassageIndex(), {}
        if self._outranked:
            index.add_signature(entry.recording_id, self._text.compute_signature(self._repeated))
        for other in self._outranked:
            is_candidate = self._get_contained_fraction(other) >= _CANDIDATE_FRACTION
            if not is_candidate and not self._matches[other.recording_id].held.any():
                continue
            turn_rows = self._store.read_shard("turns", other).to_pylist()
            text = PassageText([row["text"] for row in turn_rows])
            matches = list(index.find_matches(text).values())
            repeated = find_held_turns(text, matches) | np.array([row["repeated"] for row in turn_rows], bool)
            if matches and _is_rebroadcast(text, matches[0].count_covered_bytes(), repeated):
                updates[other.recording_id] = _make_duplicate(other, entry)
            else:
                holder_ids = tuple(sorted({*other.repeated_from, entry.recording_id}))
                updated = replace(other, repeated_from=holder_ids)
                updates[other.recording_id] = stage_dialogue(self._store.layout, updated, turn_rows, text, repeated)
        return updates

    def _mark_stale_dependents(self) -> dict[str, CatalogueEntry]:
        """If new captions replace the recording's text, return the entries that omitted that text, marked stale."""
        existing = self._existing
        if existing is None or self._draft.is_refresh or SIGNATURE_TABLE not in existing.shards:
            return {}
        if self._get_contained_fraction(existing) >= _SAME_TEXT_FRACTION:
            return {}
        return {
            key: replace(other, is_stale=True)
            for key, other in self._catalogue.recordings.items()
            if existing.recording_id in (other.duplicate_of, *other.repeated_from)
        }

    def _update_duplicates(self, original_ids: set[str], original: CatalogueEntry) -> list[CatalogueEntry]:
        """Return the duplicates of `original_ids` that change when they become duplicates of `original`."""
        return [
            _make_duplicate(other, original)
            for other in self._catalogue.recordings.values()
            if other.duplicate_of in original_ids
            and other.recording_id != original.recording_id
            and (other.duplicate_of, other.split) != (original.recording_id, original.split)
        ]

    def _select_derived_shards(self, entry: CatalogueEntry) -> dict[str, Shard]:
        """Return the derived shards of the previous build that are intact and still match `entry`."""
        existing, shards = self._existing, {}
        if existing is None or "frames" not in existing.shards:
            return {}
        # `frames_digest` covers only the frames that turns use, and a refresh keeps the unused ones too.
        old_key, new_key = ((each.frames_digest, each.get_row_count("frames")) for each in (existing, entry))
        if existing.shards["frames"] != entry.shards["frames"] and old_key != new_key:
            return {}
        kinds = ("embeddings/", "relevance/") if existing.turns_digest == entry.turns_digest else ("embeddings/",)
        for table, shard in existing.shards.items():
            if table.startswith(kinds):
                with contextlib.suppress(OSError):
                    self._store.read_shard(table, existing, [])
                    shards[table] = shard
        return shards


def _get_rank(entry: CatalogueEntry) -> tuple[str, int, float, str]:
    """Return a sort key that puts first a reused recording, then the longer text, then the earlier broadcast."""
    broadcast_at = entry.metadata.programme.broadcast_at
    return entry.priority, -entry.text_size, broadcast_at.timestamp() if broadcast_at else math.inf, entry.source.path


def _is_rebroadcast(text: PassageText, covered_size: int, repeated: Flags) -> bool:
    new_size = int(text.turn_sizes[~repeated].sum())
    return covered_size >= REBROADCAST_FRACTION * text.size and new_size <= min(
        MAX_NEW_FRACTION * text.size, MAX_NEW_BYTES
    )


def _inherit_assignment(entry: CatalogueEntry, old: CatalogueEntry) -> CatalogueEntry:
    return replace(
        entry, split=old.split, is_split_fixed=old.is_split_fixed, first_run_id=old.first_run_id, priority=old.priority
    )


def _make_duplicate(entry: CatalogueEntry, original: CatalogueEntry) -> CatalogueEntry:
    return replace(
        entry,
        duplicate_of=original.recording_id,
        split=original.split,
        precision=None,
        dropped={},
        shards={},
        pairs_by_genre={},
        first_turn_digest="",
        repeated_from=(),
        has_repeated_pairs=False,
    )
