"""Replaces or adds shards of a written dataset, for values that `write_dataset` does not produce."""

from collections import Counter

import msgspec

from rensou.storage.dataset.shards import stage_derived_shard
from rensou.storage.dataset.writing import create_run_id, get_writer


def replace_shards(dataset, recording_id, tables):
    """Commit `tables`, a dict of Arrow tables by table name, as the recording's shards."""
    entry, writer = dataset.entries[recording_id], get_writer(dataset.layout, create_run_id())
    tables = {name: dataset.read_shard(name, recording_id) for name in ("turns", "pairs")} | tables
    shards = {name: stage_derived_shard(dataset.layout, recording_id, [table]) for name, table in tables.items()}
    shards |= {name: msgspec.structs.replace(shards[name], parameters={}) for name in shards if "/" in name}
    genre_counts = Counter(tables["pairs"]["genre"].to_pylist())
    writer.commit_entries([msgspec.structs.replace(entry, shards=entry.shards | shards, pairs_by_genre=genre_counts)])
    writer.finish_run(delete_work_directory=True)
