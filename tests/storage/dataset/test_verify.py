import shutil

import pytest
from msgspec.structs import replace

from rensou import open_dataset
from rensou.storage.dataset.catalogue.records import Transaction
from rensou.storage.dataset.shards import stage_rows
from rensou.storage.dataset.verify import verify_dataset
from rensou.storage.dataset.writing import get_writer
from tests.support.datasets.written_datasets import write_dataset

RECORDING_ID = f"{0:016x}"


@pytest.fixture
def dataset(tmp_path):
    write_dataset(tmp_path, [{"texts": "あいう"}])
    return open_dataset(tmp_path)


def commit_shard(dataset, table, shard):
    entry = dataset.entries[RECORDING_ID]
    transaction = Transaction([replace(entry, shards={**entry.shards, table: shard})])
    get_writer(dataset.layout, "run").commit_transaction(transaction)


@pytest.mark.parametrize(
    ("table", "overrides", "expected_description"),
    [
        ("turns", {"frame_count": 99}, "references missing frames"),
        ("turns", {"split": "other"}, "does not match the split"),
        ("pairs", {"response": "別の言葉"}, "does not match its turns"),
        ("pairs", {"split": "other"}, "does not match its turns or its recording"),
        ("recordings", {"split": "other"}, "does not match the catalogue"),
    ],
)
def test_inconsistent_references_are_reported(dataset, table, overrides, expected_description):
    rows = [row | overrides for row in dataset.read_shard(table, RECORDING_ID).to_pylist()]
    commit_shard(dataset, table, stage_rows(dataset.layout, RECORDING_ID, table, rows))
    assert any(expected_description in problem.description for problem in verify_dataset(dataset.layout))


def test_schema_mismatch_and_untracked_files_are_reported(dataset):
    layout = dataset.layout
    commit_shard(dataset, "pairs", stage_rows(layout, RECORDING_ID, "screens", [{"screen": 0}]))
    shutil.copy(layout.description_path, f"{layout.get_table_directory('frames')}/untracked.tmp")
    assert [problem.description for problem in verify_dataset(layout)] == [
        "does not match the schema of `pairs`",
        "is not in the catalogue",
    ]
