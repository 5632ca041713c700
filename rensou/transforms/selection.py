"""Application of a `PairSelection` to a dataset, one recording at a time."""

import functools
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rensou.schemas.errors import UsageError
from rensou.schemas.selection import PairSelection
from rensou.storage.dataset.passages.filtering import find_repeated_pairs
from rensou.storage.dataset.reader import Dataset

_RELEVANCE_PREFIX = "relevance/"

_find_repeated_pairs = functools.lru_cache(1)(find_repeated_pairs)


def validate_selection(dataset: Dataset, selection: PairSelection) -> None:
    """Raise UsageError if `selection` names a genre or a relevance table that `dataset` lacks."""
    if selection.pretokenized:
        raise UsageError("`pretokenized=True` applies only to text files, because a dataset stores tokens: omit it.")
    if (export := dataset.description.export) and export.features_only:
        raise UsageError(f"{dataset.layout.root} is a features-only export, which has no text: use its source dataset.")
    entries = dataset.entries.values()
    genres = sorted({genre.casefold() for entry in entries for genre in (entry.genre, *entry.pairs_by_genre) if genre})
    if missing_genres := [genre for genre in selection.genres if genre not in genres]:
        hint = f"choose from {', '.join(genres)}" if genres else "assign genres with `rensou build --genre`"
        raise UsageError(f"{dataset.layout.root} has no recording of the genre {missing_genres[0]}: {hint}.")
    if selection.min_relevance is None:
        return
    encoders = list_relevance_encoders(dataset)
    if not encoders:
        raise UsageError(
            f"`min_relevance` requires relevance scores, and {dataset.layout.root} has none: "
            f"run `rensou embed {dataset.layout.root} --encoder google/siglip2-base-patch16-224`."
        )
    if selection.relevance_encoder not in encoders and (selection.relevance_encoder or len(encoders) > 1):
        raise UsageError(
            f"{dataset.layout.root} has relevance scores by {', '.join(encoders)}: "
            "set `relevance_encoder` to one of these names."
        )


def list_relevance_encoders(dataset: Dataset) -> list[str]:
    """Return the NAME of each table relevance/NAME."""
    tables = dataset.derived_tables
    return sorted(table.removeprefix(_RELEVANCE_PREFIX) for table in tables if table.startswith(_RELEVANCE_PREFIX))


def select_pairs(
    dataset: Dataset, recording_id: str, selection: PairSelection, drop_counts: Counter[str] | None = None
) -> pa.Table:
    """Return the recording's pairs that match `selection`, with all columns, and count the others in `drop_counts`.

    `selection` must have passed `validate_selection`.
    """
    return filter_pairs(dataset, recording_id, dataset.read_shard("pairs", recording_id), selection, drop_counts)


def filter_pairs(
    dataset: Dataset, recording_id: str, pairs: pa.Table, selection: PairSelection, drop_counts: Counter[str] | None
) -> pa.Table:
    """Apply `selection` and the passage rule to `pairs`, which are rows of one recording."""
    is_selected = np.ones(len(pairs), bool)

    def require(condition: NDArray[np.bool_], drop_reason: str = "not_selected") -> None:
        if drop_counts is not None:
            drop_counts[drop_reason] += int((is_selected & ~condition).sum())
        is_selected[~condition] = False

    if selection.genres:
        require(_match_labels(pairs["genre"], selection.genres))
    if selection.kinds:
        require(_match_labels(pairs["kind"], selection.kinds))
    if selection.speaker_changed is not None:
        require(np.asarray(pc.equal(pairs["speaker_changed"], selection.speaker_changed).fill_null(False)))
    for column, minimum in selection.minimum_scores.items():
        if column == "visual_relevance":
            scores = read_relevance(dataset, recording_id, pairs["turn"], selection.relevance_encoder)
        else:
            scores = np.asarray(pairs[column])
        require(~np.isnan(scores), f"without_{column}")
        require(scores.astype(np.float32) >= np.float32(minimum))  # a stored float32(0.7) is less than 0.7
    if repeated_turns := _find_repeated_pairs(dataset).get(recording_id):
        require(~np.isin(pairs["turn"], list(repeated_turns)), "in_repeated_passages")
    lengths = np.stack([pc.list_value_length(pairs[column]) for column in ("utterance_tokens", "response_tokens")])
    require((lengths.min(0) >= selection.min_words) & (lengths.max(0) <= selection.max_words), "too_short_or_long")
    return pairs.filter(is_selected)


def read_relevance(
    dataset: Dataset, recording_id: str, turns: pa.ChunkedArray, encoder: str | None
) -> NDArray[np.floating]:
    """Return the `visual_relevance` of `turns` by `encoder` (if None, by any), with NaN for a turn that has none."""
    for table in dataset.entries[recording_id].shards:
        if table.startswith(_RELEVANCE_PREFIX) and encoder in (None, table.removeprefix(_RELEVANCE_PREFIX)):
            scores = dataset.read_shard(table, recording_id)
            return np.asarray(scores["visual_relevance"].take(pc.index_in(turns, scores["turn"])))
    return np.full(len(turns), np.nan)


def _match_labels(column: pa.ChunkedArray, labels: Sequence[str]) -> NDArray[np.bool_]:
    """Return whether each value's case-folded form is in `labels`."""
    values = [value for value in column.unique().drop_null().to_pylist() if value.casefold() in labels]
    return np.asarray(pc.is_in(column, pa.array(values, pa.string())))
