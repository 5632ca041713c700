"""Converts a dataset to format 1, for tests that need more format 1 recordings than tests/formats/1 has."""

import json
import shutil

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from rensou import open_dataset
from rensou.storage.dataset.shards import describe_shard

_COLUMN_COUNTS = {"frames": 5, "screens": 6, "turns": 11, "pairs": 21, "recordings": 15}  # format 2 appended the rest
_ENTRY_KEYS = ("recording_id", "source", "video_checksum", "sidecar_checksums", "facts", "split", "duplicate_of")


def convert_to_format_1(root):
    """Rewrite the dataset in the directory `root`. Its recordings count as having arrived in the order of their ids."""
    dataset, recordings = open_dataset(root), {}
    for recording_id, entry in dataset.entries.items():
        shards = {}
        for table in entry.shards.keys() & _COLUMN_COUNTS.keys():
            path = dataset.get_shard_path(table, recording_id)
            rows = pq.ParquetFile(pa.BufferReader((root / path).read_bytes())).read()
            pq.write_table(rows.select(range(_COLUMN_COUNTS[table])), path)
            shards[table] = describe_shard(path, len(rows))
        fields = {key: value for key, value in msgspec.to_builtins(entry).items() if key in _ENTRY_KEYS}
        recordings[recording_id] = fields | {"shards": shards, "state": "published"}
    for path in (*root.glob("_*/"), root / "programmes"):
        shutil.rmtree(path)
    (root / "_catalogue.json").write_bytes(msgspec.json.encode({"recordings": recordings, "unused": {}, "removed": {}}))
    (root / "dataset.json").write_text(json.dumps({"format_version": 1, "settings": vars(dataset.settings)}))
    return root
