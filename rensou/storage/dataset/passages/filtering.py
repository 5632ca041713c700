"""The passage rule for pairs that a commit has not filtered: those of format 1, and those of another dataset."""

from collections.abc import Iterable, Iterator

import numpy as np

from rensou.storage.dataset.catalogue import CatalogueEntry
from rensou.storage.dataset.passages.index import PassageIndex, find_held_turns
from rensou.storage.dataset.passages.text import Flags, PassageText
from rensou.storage.dataset.reader import Dataset


def find_repeated_pairs(dataset: Dataset) -> dict[str, set[int]]:
    """Return the `turn` of each stored pair inside a passage that an earlier recording holds, by recording id.

    Only format 1 data, migrated or not, has such pairs. Training and evaluation must leave them out.
    """
    if dataset.format_version == 1:
        flagged = [(recording_id, repeated) for recording_id, _, repeated, _ in flag_repeated_turns(dataset)]
    else:
        flagged = [
            (entry.recording_id, _read_repeated_flags(dataset, entry.recording_id))
            for entry in dataset.entries.values()
            if entry.has_repeated_pairs
        ]
    return _select_pairs(dataset, flagged)


def find_trained_pairs(
    dataset: Dataset,
    recording_ids: Iterable[str],
    trained_dataset: Dataset,
    trained_ids: Iterable[str],
    include_repeated: bool = False,
) -> dict[str, set[int]]:
    """Return the `turn` of each pair of `recording_ids` inside a passage that a run was trained on, by recording id.

    Args:
        dataset: The dataset to evaluate on.
        recording_ids: The recordings of `dataset` to check.
        trained_dataset: The dataset that the run was trained on. It may be `dataset`.
        trained_ids: The recordings that the run was trained on. Those that `trained_dataset` lacks are ignored.
        include_repeated: Whether training included repeated passages, as it did before format 2.
    """
    unmigrated_flags = {}
    if trained_dataset.format_version == 1 and not include_repeated:
        unmigrated_flags = {recording_id: flags for recording_id, _, flags, _ in flag_repeated_turns(trained_dataset)}
    index = PassageIndex()
    for recording_id in _select_ids_with_turns(trained_dataset, trained_ids):
        repeated = unmigrated_flags.get(recording_id, _read_repeated_flags(trained_dataset, recording_id))
        signature = _read_text(trained_dataset, recording_id).compute_signature(repeated & (not include_repeated))
        index.add_signature(recording_id, signature)
    texts = ((key, _read_text(dataset, key)) for key in _select_ids_with_turns(dataset, recording_ids))
    flagged = ((key, find_held_turns(text, index.find_matches(text).values())) for key, text in texts)
    return _select_pairs(dataset, flagged)


def flag_repeated_turns(
    dataset: Dataset, entries: Iterable[CatalogueEntry] | None = None
) -> Iterator[tuple[str, PassageText, Flags, tuple[str, ...]]]:
    """Replay the commits of `entries` (default: all) in order of arrival.

    Yields each recording's id, its text, its turns' `repeated` flags and the ids of the recordings that hold them.
    """
    index = PassageIndex()
    ordered = sorted(dataset.entries.values() if entries is None else entries, key=lambda entry: entry.priority)
    for recording_id in _select_ids_with_turns(dataset, (entry.recording_id for entry in ordered)):
        text = _read_text(dataset, recording_id)
        matches = {key: match for key, match in index.find_matches(text).items() if match.held.any()}
        repeated = find_held_turns(text, matches.values())
        if "programmes" in dataset.entries[recording_id].shards:  # recovered from format 2 tables, which have the flags
            repeated = _read_repeated_flags(dataset, recording_id)
        index.add_signature(recording_id, text.compute_signature(repeated))
        yield recording_id, text, repeated, tuple(sorted(matches))


def _select_pairs(dataset: Dataset, flagged: Iterable[tuple[str, Flags]]) -> dict[str, set[int]]:
    selected = {}
    for recording_id, repeated in flagged:
        if repeated.any() and dataset.entries[recording_id].get_row_count("pairs"):
            text = _read_text(dataset, recording_id)
            pairs = dataset.read_shard("pairs", recording_id, ["turn", "response_turn"]).to_pylist()
            turns = {row["turn"] for row in pairs if text.is_pair_repeated(repeated, row["turn"], row["response_turn"])}
            if turns:
                selected[recording_id] = turns
    return selected


def _select_ids_with_turns(dataset: Dataset, recording_ids: Iterable[str]) -> list[str]:
    return [key for key in recording_ids if key in dataset.entries and dataset.entries[key].get_row_count("turns")]


def _read_text(dataset: Dataset, recording_id: str) -> PassageText:
    return PassageText(dataset.read_shard("turns", recording_id, ["text"])["text"].to_pylist())


def _read_repeated_flags(dataset: Dataset, recording_id: str) -> Flags:
    return np.array(dataset.read_shard("turns", recording_id, ["repeated"])["repeated"].to_pylist(), bool)
