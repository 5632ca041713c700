"""Converts a recording's screens, turns and metadata to rows of the dataset's tables."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import msgspec
import pyarrow as pa

from rensou.schemas.captions import Pair, Screen, Turn
from rensou.schemas.series import derive_series
from rensou.schemas.tables import PAIRS, PROGRAMMES, RECORDINGS, TURN_SPAN_COLUMNS, TURNS
from rensou.storage.dataset.catalogue.records import CatalogueEntry

TableRows = list[dict[str, Any]]


def build_screen_rows(recording_id: str, screens: Sequence[Screen]) -> TableRows:
    return [
        {"recording_id": recording_id, "screen": screen_index, "text": screen.text, **msgspec.to_builtins(screen)}
        for screen_index, screen in enumerate(screens)
    ]


def build_turn_rows(
    recording_id: str | None,
    turns: Sequence[Turn],
    pairs: Sequence[Pair],
    windows: Sequence[range] | None = None,
    split: str | None = None,
) -> TableRows:
    """Return one row per turn. `recording_id` and `windows` are None for a standalone subtitle file."""
    rows = [
        dict.fromkeys(TURNS.names)
        | msgspec.to_builtins(turn)
        | {"recording_id": recording_id, "turn": turn_index, "split": split, "repeated": False}
        for turn_index, turn in enumerate(turns)
    ]
    for row, window in zip(rows, windows or (), strict=False):
        row.update(first_frame=window.start, frame_count=len(window))
    for pair in pairs:
        rows[pair.response].update(
            utterance_turn=pair.utterance,
            speaker_changed=pair.speaker_changed,
            speaker_change_probability=pair.speaker_change_probability,
        )
    return rows


def build_pair_rows(entry: CatalogueEntry, turn_rows: TableRows) -> TableRows:
    """Return a row for each turn that has an `utterance_turn`, repeated or not."""
    genres = [row["genre"] for row in build_programme_rows(entry)]
    rows = [
        _join_turn_rows(turn_rows[response["utterance_turn"]], response) | {"genre": genres[response["programme"]]}
        for response in turn_rows
        if response["utterance_turn"] is not None
    ]
    return sorted(rows, key=lambda row: row["turn"])


def _join_turn_rows(utterance: dict[str, Any], response: dict[str, Any]) -> dict[str, Any]:
    return {
        **{column: utterance[column] for column in ["recording_id", "turn", "kind", "split", *TURN_SPAN_COLUMNS]},
        **{f"response_{column}": response[column] for column in ["turn", "tokens", *TURN_SPAN_COLUMNS]},
        **{column: response[column] for column in ["programme", "speaker_changed", "speaker_change_probability"]},
        "utterance": utterance["text"],
        "utterance_tokens": utterance["tokens"],
        "response": response["text"],
    }


def build_programme_rows(entry: CatalogueEntry) -> TableRows:
    programmes = entry.metadata.programmes or (entry.metadata.programme,)
    rows = [
        asdict(programme)
        | {
            "recording_id": entry.recording_id,
            "programme": index,
            "end": entry.metadata.duration if programme.end is None else programme.end,
            "series": derive_series(programme) if len(programmes) > 1 else entry.series,
            "genre": programme.genre or entry.given_genre,
        }
        for index, programme in enumerate(programmes)
    ]
    return [{name: row[name] for name in PROGRAMMES.names} for row in rows]


def build_recording_row(entry: CatalogueEntry) -> dict[str, Any]:
    """Return the row of the `recordings` table for `entry`."""
    owners = (entry, entry.source, entry.metadata, entry.metadata.programme)
    return {name: next(getattr(owner, name) for owner in owners if hasattr(owner, name)) for name in RECORDINGS.names}


def get_format_1_constants(entry: CatalogueEntry) -> dict[str, Any]:
    """Return the values of the columns that format 1 lacks and that are constant within a recording."""
    return {"programme": 0, "split": entry.split, "caption_delay": entry.metadata.caption_delay}


def upgrade_pairs(entry: CatalogueEntry, pairs: pa.Table) -> pa.Table:
    """Add the columns that format 1 lacks to `pairs`."""
    defaults = get_format_1_constants(entry)
    rows = [
        defaults | {"speaker_change_probability": _get_probability(row["speaker_changed"])} | row
        for row in pairs.to_pylist()
    ]
    return pa.Table.from_pylist(rows, PAIRS)


def upgrade_turns(entry: CatalogueEntry, turns: pa.Table, upgraded_pairs: pa.Table) -> pa.Table:
    """Add the columns that format 1 lacks to `turns`."""
    pairs = upgraded_pairs.select(["turn", "response_turn", "speaker_changed", "speaker_change_probability"])
    links = {pair.pop("response_turn"): {"utterance_turn": pair.pop("turn"), **pair} for pair in pairs.to_pylist()}
    defaults = get_format_1_constants(entry)
    return pa.Table.from_pylist([defaults | links.get(row["turn"], {}) | row for row in turns.to_pylist()], TURNS)


def _get_probability(speaker_changed: bool | None) -> float | None:
    return None if speaker_changed is None else float(speaker_changed)
