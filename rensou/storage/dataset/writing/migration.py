"""Stages format 2 shards for the recordings that have no manifest. Rows, features and splits are unchanged."""

from msgspec.structs import replace

from rensou.schemas.errors import RensouError
from rensou.schemas.tables import FORMAT_VERSION
from rensou.storage.dataset.catalogue import CatalogueEntry
from rensou.storage.dataset.passages.filtering import flag_repeated_turns
from rensou.storage.dataset.reader import Dataset
from rensou.storage.dataset.writing.staging import stage_pairs, stage_turns
from rensou.storage.dataset.writing.store import DatasetStore


def stage_migration(store: DatasetStore) -> list[CatalogueEntry]:
    """Return every entry in format 2. Pairs inside repeated passages are kept, and their turns are flagged."""
    layout, dataset = store.layout, Dataset(store.layout.root, store.catalogue)
    entries, readable_entries = dict(dataset.entries), []
    for recording_id, entry in dataset.entries.items():
        if entry.format_version == FORMAT_VERSION:
            continue
        shards = {table: shard for table, shard in entry.shards.items() if table != "recordings"}
        entries[recording_id] = replace(entry, format_version=FORMAT_VERSION, shards=shards)
        try:
            for table in entry.shards.keys() & {"turns", "pairs"}:
                dataset.read_shard(table, recording_id, ["turn"])
            readable_entries.append(entry)
        except RensouError:
            layout.write_file(f"{layout.rebuild_marker_directory}/{recording_id}", b"")
    for recording_id, text, repeated, holder_ids in flag_repeated_turns(dataset, readable_entries):
        turns, pairs = (dataset.read_shard(table, recording_id).to_pylist() for table in ("turns", "pairs"))
        entry = replace(
            entries[recording_id],
            repeated_from=holder_ids,
            has_repeated_pairs=any(text.is_pair_repeated(repeated, row["turn"], row["response_turn"]) for row in pairs),
        )
        entries[recording_id] = stage_pairs(layout, stage_turns(layout, entry, turns, text, repeated), pairs)
    return list(entries.values())
