"""Stages the shards that follow from a recording's turns. Each function returns an entry that lists them."""

from collections import Counter

import pyarrow as pa
from msgspec.structs import replace

from rensou.schemas.tables import SIGNATURE_TABLE, SIGNATURES
from rensou.storage.dataset.catalogue import CatalogueEntry
from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.dataset.passages.text import Flags, PassageText
from rensou.storage.dataset.rows import TableRows, build_pair_rows
from rensou.storage.dataset.shards import stage_rows, stage_shard
from rensou.storage.dataset.writing.store import DatasetStore
from rensou.storage.io import files


def stage_dialogue(
    layout: DatasetLayout, entry: CatalogueEntry, turn_rows: TableRows, text: PassageText, repeated: Flags
) -> CatalogueEntry:
    """Stage `turns`, the signature, and those `pairs` that are not inside a repeated passage."""
    entry = stage_turns(layout, entry, turn_rows, text, repeated)
    all_pairs = build_pair_rows(entry, turn_rows)
    pairs = [row for row in all_pairs if not text.is_pair_repeated(repeated, row["turn"], row["response_turn"])]
    dropped = Counter({**entry.dropped, "repeated_pair": len(all_pairs) - len(pairs)})
    return stage_pairs(layout, replace(entry, dropped=dict(+dropped)), pairs)


def stage_turns(
    layout: DatasetLayout, entry: CatalogueEntry, turn_rows: TableRows, text: PassageText, repeated: Flags
) -> CatalogueEntry:
    """Stage `turns` and the signature. Sets `split` and `repeated` in `turn_rows`."""
    for row, is_repeated in zip(turn_rows, repeated.tolist(), strict=True):
        row.update(split=entry.split, repeated=is_repeated)
    turns_digest = files.compute_digest([(row["text"], row["first_frame"], row["frame_count"]) for row in turn_rows])
    entry = stage_table(layout, replace(entry, turns_digest=turns_digest), "turns", turn_rows)
    return stage_signature(layout, entry, text, repeated)


def stage_pairs(layout: DatasetLayout, entry: CatalogueEntry, pair_rows: TableRows) -> CatalogueEntry:
    counts = Counter(row["genre"] or "unknown" for row in pair_rows)
    return stage_table(layout, replace(entry, pairs_by_genre=dict(counts)), "pairs", pair_rows)


def stage_signature(layout: DatasetLayout, entry: CatalogueEntry, text: PassageText, repeated: Flags) -> CatalogueEntry:
    signature = text.compute_signature(repeated)
    shards = {table: shard for table, shard in entry.shards.items() if table != SIGNATURE_TABLE}
    if len(signature.hashes):
        table = pa.table([signature.hashes, signature.held], schema=SIGNATURES)
        shards[SIGNATURE_TABLE] = stage_shard(layout, entry.recording_id, SIGNATURE_TABLE, [table])
    return replace(entry, shards=shards, text_size=text.size, first_turn_digest=compute_first_turn_digest(text))


def stage_table(layout: DatasetLayout, entry: CatalogueEntry, table: str, rows: TableRows) -> CatalogueEntry:
    """Stage `rows` as `table`. An empty table gets no shard, because Hugging Face datasets cannot read one."""
    shards = {name: shard for name, shard in entry.shards.items() if name != table}
    if rows:
        shards[table] = stage_rows(layout, entry.recording_id, table, rows)
    return replace(entry, shards=shards)


def stage_split(store: DatasetStore, entry: CatalogueEntry, split: str) -> CatalogueEntry:
    """Stage the tables that have a `split` column, with that column set to `split`."""
    if entry.split == split:
        return entry
    shards = dict(entry.shards)
    for name in shards.keys() & {"turns", "pairs"}:
        table = store.read_shard(name, entry)
        table = table.set_column(table.schema.get_field_index("split"), "split", pa.repeat(split, len(table)))
        shards[name] = stage_shard(store.layout, entry.recording_id, name, [table])
    return replace(entry, split=split, shards=shards)


def compute_first_turn_digest(text: PassageText) -> str:
    return files.compute_digest(text.turns[:1])[:16]
