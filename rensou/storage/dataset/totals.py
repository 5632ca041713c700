"""Aggregate statistics over catalogue entries, for the summary of a build or of a dataset."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from rensou.storage.dataset.catalogue import CatalogueEntry


@dataclass(frozen=True)
class DatasetTotals:
    """The field names are keys in the CLI's JSON output."""

    recordings: int
    rebroadcasts: int
    hours: float
    turns: int
    pairs: int
    frames: int
    bytes: int
    pairs_by_split: dict[str, int]
    pairs_by_genre: dict[str, int]
    dropped: dict[str, int]
    damage: dict[str, int]


def compute_totals(entries: Sequence[CatalogueEntry]) -> DatasetTotals:
    """Aggregate `entries`. Duplicates contribute only to `rebroadcasts` and `bytes`."""
    originals = [entry for entry in entries if entry.duplicate_of is None]
    pairs_by_split: Counter[str] = Counter()
    pairs_by_genre: Counter[str] = Counter()
    drop_counts: Counter[str] = Counter()
    damage_counts: Counter[str] = Counter()
    for entry in originals:
        pairs_by_split[entry.split] += entry.get_row_count("pairs")
        pairs_by_genre.update(entry.pairs_by_genre or {entry.genre or "unknown": entry.get_row_count("pairs")})
        drop_counts.update(entry.metadata.dropped)
        drop_counts.update(entry.dropped)
        damage_counts.update(entry.metadata.damage)
    return DatasetTotals(
        recordings=len(originals),
        rebroadcasts=len(entries) - len(originals),
        hours=sum(entry.metadata.duration for entry in originals) / 3600,
        turns=sum(entry.get_row_count("turns") for entry in originals),
        pairs=sum(entry.get_row_count("pairs") for entry in originals),
        frames=sum(entry.get_row_count("frames") for entry in originals),
        bytes=sum(shard.size for entry in entries for shard in entry.shards.values()),
        pairs_by_split=dict((+pairs_by_split).most_common()),
        pairs_by_genre=dict((+pairs_by_genre).most_common()),
        dropped=dict((+drop_counts).most_common()),
        damage=dict((+damage_counts).most_common()),
    )
