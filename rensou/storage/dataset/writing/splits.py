"""Split assignment, as pure functions of catalogue entries."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, date, datetime

from rensou.schemas.errors import UsageError
from rensou.schemas.settings import SplitPolicy, SplitUnit
from rensou.schemas.tables import SPLITS
from rensou.storage.dataset.catalogue import CatalogueEntry

MIN_RECORDINGS_FOR_ALL_SPLITS = 10


def choose_split(policy: SplitPolicy, entry: CatalogueEntry, existing_entries: Iterable[CatalogueEntry]) -> str:
    """Return the split of the new recording `entry`."""
    key = _get_group_key(policy.by, entry)
    if policy.by == "date":
        return next(
            (split for split in ("test", "dev") if policy.first_dates.get(split, date.max) <= _get_date(entry)), "train"
        )
    if policy.by == "series":
        for other in existing_entries:
            if other.duplicate_of is None and _get_group_key(policy.by, other) == key:
                return other.split
    return _hash_to_split(policy, key)


def assign_new_splits(
    policy: SplitPolicy, other_entries: Sequence[CatalogueEntry], recording_ids: Collection[str]
) -> dict[str, str]:
    """Assign `recording_ids` by hash, then move the fewest that give a dataset of 10 recordings every split.

    With 9 recordings at most one split may be empty, so the guarantee also holds if each run adds one recording.
    The result is empty unless `policy` splits by recording.
    """
    if policy.by != "recording":
        return {}
    splits = {recording_id: _hash_to_split(policy, recording_id) for recording_id in sorted(recording_ids)}
    originals = [entry for entry in other_entries if entry.duplicate_of is None]
    counts = Counter(entry.split for entry in originals if entry.get_row_count("pairs")) + Counter(splits.values())
    weights = dict(zip(SPLITS, policy.ratio, strict=True))
    empty_splits = [split for split in ("dev", "test", "train") if weights[split] and not counts[split]]
    allowed_empty_count = max(MIN_RECORDINGS_FOR_ALL_SPLITS - len(originals) - len(splits), 0)
    for split in reversed(empty_splits[allowed_empty_count:]):
        if movable_ids := [recording_id for recording_id, old_split in splits.items() if counts[old_split] > 1]:
            # Opposite ends, so that if one choice turns out to be unusable, the other does not change.
            recording_id = movable_ids[-1 if split == "dev" else 0]
            counts.update({splits[recording_id]: -1, split: 1})
            splits[recording_id] = split
    return splits


def partition_recordings(
    by: SplitUnit, ratio: tuple[float, float, float], entries: Sequence[CatalogueEntry]
) -> tuple[SplitPolicy, dict[str, str]]:
    """Return the policy for later recordings, and a split for each original, with pair counts close to `ratio`."""
    policy = SplitPolicy(by, ratio)
    groups: defaultdict[str, list[CatalogueEntry]] = defaultdict(list)
    for entry in entries:
        if entry.duplicate_of is None:
            groups[_get_group_key(by, entry)].append(entry)
    sizes = {key: sum(entry.get_row_count("pairs") for entry in members) for key, members in groups.items()}
    keys = sorted(groups, reverse=True) if by == "date" else sorted(groups, key=lambda key: (_hash_key(key), key))
    held_out_weights = {split: weight for split, weight in (("test", ratio[2]), ("dev", ratio[1])) if weight}
    remaining_keys = [key for key in keys if sizes[key]]
    if len(remaining_keys) <= len(held_out_weights):
        raise UsageError(
            f"`by` {by} gives {len(remaining_keys)} groups with pairs, but `ratio` needs {len(held_out_weights) + 1}: "
            "add recordings, or change `by` or `ratio`."
        )
    group_splits = dict.fromkeys(groups, "train")
    for split_index, (split, weight) in enumerate(held_out_weights.items()):
        max_count = len(remaining_keys) - (len(held_out_weights) - split_index)
        target = sum(sizes.values()) * weight / sum(ratio)
        selected_keys = _select_groups(remaining_keys, sizes, target, by == "date")[:max_count]
        group_splits |= dict.fromkeys(selected_keys, split)
        remaining_keys = [key for key in remaining_keys if group_splits[key] == "train"]
        if by == "date":
            policy.first_dates[split] = date.fromisoformat(selected_keys[-1])
    splits = {entry.recording_id: group_splits[key] for key, members in groups.items() for entry in members}
    if by == "date":  # also places the dates that have no pairs
        splits = {
            entry.recording_id: choose_split(policy, entry, ()) for entry in entries if entry.duplicate_of is None
        }
    return policy, splits


def _select_groups(keys: Sequence[str], sizes: dict[str, int], target: float, is_contiguous: bool) -> list[str]:
    """Select at least one of `keys`, in order, taking each that brings the sum of `sizes` closer to `target`."""
    selected_keys, total = [], 0
    for key in keys:
        if total + sizes[key] / 2 <= target:
            selected_keys.append(key)
            total += sizes[key]
        elif is_contiguous:
            break
    return selected_keys or [keys[0] if is_contiguous else min(keys, key=sizes.__getitem__)]


def _get_group_key(by: SplitUnit, entry: CatalogueEntry) -> str:
    if by == "date":
        return _get_date(entry).isoformat()
    if by == "series" and entry.series:
        return hashlib.blake2b("".join(entry.series.casefold().split()).encode(), digest_size=8).hexdigest()
    return entry.recording_id


def _get_date(entry: CatalogueEntry) -> date:
    """Return the UTC date of the broadcast, or else of the file's mtime."""
    timestamp = entry.metadata.programme.broadcast_at or datetime.fromtimestamp(entry.source.video.mtime_ns / 1e9, UTC)
    return timestamp.astimezone(UTC).date()


def _hash_key(key: str) -> float:
    """Map the hexadecimal `key` to [0, 100). The integer part is the percentile that format 1 used."""
    fraction, percentile = divmod(int(key, 16), 100)
    return percentile + fraction % 10_000 / 10_000


def _hash_to_split(policy: SplitPolicy, key: str) -> str:
    _, dev_percent, test_percent = (100 * weight / sum(policy.ratio) for weight in policy.ratio)
    position = _hash_key(key)
    return "test" if position < test_percent else "dev" if position < test_percent + dev_percent else "train"
