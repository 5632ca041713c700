"""Per-recording quality checks for the report."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Literal, NamedTuple

from rensou.storage.dataset.catalogue import CatalogueEntry

# Not warnings: recorders start and stop mid-stream, and may include packets of another service.
_BENIGN_DAMAGE_KEYS = ("cut_short", "pictures_before_first_key", "pictures_of_another_service")
_DAMAGE_DROP_KEYS = ("damaged_caption", "damaged_glyph", "undecodable_frame", "unreadable_cue")
# A programme has at least 100 turns, which is about 1.7 turns per minute.
_MIN_TURNS_PER_MINUTE = 1.0
_MIN_FRACTION_OF_GENRE_MEDIAN = 0.25
_MIN_GENRE_SAMPLE_SIZE = 5


class HealthFinding(NamedTuple):
    topic: Literal["damage", "glyphs", "delay", "turns", "pairs", "breaks", "rebroadcast"]
    is_warning: bool
    text: str


def check_health(entries: Sequence[CatalogueEntry]) -> dict[str, list[HealthFinding]]:
    """Return the findings for `entries`, keyed by recording id."""
    rates_by_genre: dict[str | None, list[float]] = defaultdict(list)
    for entry in entries:
        if entry.duplicate_of is None:
            rates_by_genre[entry.genre].append(_compute_turns_per_minute(entry))
    medians = {genre: median(rates) for genre, rates in rates_by_genre.items() if len(rates) >= _MIN_GENRE_SAMPLE_SIZE}
    file_names = {entry.recording_id: entry.source.path.rpartition("/")[2] for entry in entries}

    def check_entry(entry: CatalogueEntry) -> list[HealthFinding]:
        if entry.duplicate_of:
            return [HealthFinding("rebroadcast", False, f"Rebroadcast of {file_names.get(entry.duplicate_of, '?')}")]
        rate_findings = _check_turn_rate(entry, medians.get(entry.genre, 0.0))
        return [*_check_pairs(entry), *_check_damage(entry), *_check_delay(entry), *rate_findings]

    return {entry.recording_id: check_entry(entry) for entry in entries}


def _compute_turns_per_minute(entry: CatalogueEntry) -> float:
    return entry.get_row_count("turns") * 60 / max(entry.metadata.duration, 1.0)


def _check_pairs(entry: CatalogueEntry) -> Iterator[HealthFinding]:
    if count := entry.dropped.get("repeated_pair"):
        yield HealthFinding("pairs", False, f"Pairs that repeat another recording, left out: {count:,}")
    elif not entry.get_row_count("pairs"):
        yield HealthFinding("pairs", True, "No pairs")


def _check_damage(entry: CatalogueEntry) -> Iterator[HealthFinding]:
    drop_counts = Counter(entry.metadata.dropped) + Counter(entry.dropped)
    damage_counts = Counter(entry.metadata.damage) + Counter({key: drop_counts[key] for key in _DAMAGE_DROP_KEYS})
    if damage_counts:
        summary = ", ".join(f"{key.replace('_', ' ')} ({count:,})" for key, count in damage_counts.most_common())
        is_warning = any(key not in _BENIGN_DAMAGE_KEYS for key in damage_counts)
        yield HealthFinding("damage", is_warning, f"Damage: {summary}" if is_warning else summary.capitalize())
    if count := drop_counts["unknown_glyph"]:
        yield HealthFinding("glyphs", True, f"Unknown glyphs: {count:,}")
    if count := len(entry.metadata.breaks):
        yield HealthFinding("breaks", False, f"Clock discontinuities: {count:,}")


def _check_delay(entry: CatalogueEntry) -> Iterator[HealthFinding]:
    status, delay_seconds = entry.metadata.caption_delay_status, entry.metadata.caption_delay
    if len(delays := {interval.delay for interval in entry.metadata.caption_delays}) > 1 and status != "given":
        yield HealthFinding("delay", False, f"Caption delays of {min(delays):.1f} to {max(delays):.1f} s corrected")
    elif delay_seconds:
        yield HealthFinding("delay", False, f"Caption delay of {delay_seconds:.1f} s corrected ({status})")
    elif status == "in_time":
        yield HealthFinding("delay", False, "No caption delay detected")
    elif status not in ("not_measured", "given"):
        yield HealthFinding("delay", True, f"Caption delay unknown ({status.replace('_', ' ')})")


def _check_turn_rate(entry: CatalogueEntry, genre_median: float) -> Iterator[HealthFinding]:
    rate = _compute_turns_per_minute(entry)
    if rate < max(_MIN_TURNS_PER_MINUTE, _MIN_FRACTION_OF_GENRE_MEDIAN * genre_median):
        comparison = f" (genre median: {genre_median:.1f})" if genre_median > rate else ""
        yield HealthFinding("turns", True, f"Few turns: {rate:.1f} per minute{comparison}")
