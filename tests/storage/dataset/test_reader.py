import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rensou
from rensou.schemas.errors import RensouError, UsageError
from rensou.schemas.tables import TABLES
from tests.support.datasets.written_datasets import write_dataset
from tests.support.media.recordings import read_table_rows


def read_with_pandas(directory, _):
    import pandas

    return pandas.read_parquet(directory).to_dict("records")


def read_with_duckdb(directory, _):
    import duckdb

    return duckdb.read_parquet(f"{directory}/*.parquet").df().to_dict("records")


def read_with_datasets(directory, cache_directory):
    import datasets

    return list(
        datasets.Dataset.from_parquet(f"{directory}/*.parquet", cache_dir=str(cache_directory)).with_format("numpy")
    )


@pytest.mark.parametrize("read_table", [read_with_pandas, read_with_duckdb, read_with_datasets])
def test_third_party_readers_load_every_table(demo_dataset, tmp_path, read_table):
    for table, schema in TABLES.items():
        expected, actual = read_table_rows(demo_dataset, table), read_table(demo_dataset / table, tmp_path)
        assert list(actual[0]) == schema.names
        assert [row["recording_id"] for row in actual] == [row["recording_id"] for row in expected]
        if table == "frames":
            assert np.asarray(actual[-1]["pool5"], np.float16).tobytes() == expected[-1]["pool5"]
        if table == "pairs":
            assert [list(row["response_tokens"]) for row in actual] == [row["response_tokens"] for row in expected]


def test_pair_features_match_referenced_frame_range(demo_dataset):
    dataset = pickle.loads(pickle.dumps(rensou.open_dataset(demo_dataset)))  # DataLoader workers receive a pickled copy
    frames = {(row["recording_id"], row["frame"]): row["pool5"] for row in read_table_rows(demo_dataset, "frames")}
    assert (
        [pair.row for pair in dataset] == dataset.pairs.to_table().to_pylist() == read_table_rows(demo_dataset, "pairs")
    )
    for pair in dataset:
        for prefix, features in [("", pair.features), ("response_", pair.response_features)]:
            first_frame, frame_count = pair.row[f"{prefix}first_frame"], pair.row[f"{prefix}frame_count"]
            assert features.tobytes() == b"".join(
                frames[pair.row["recording_id"], first_frame + offset] for offset in range(frame_count)
            )
    assert dataset[-1].row == dataset.pair(len(dataset) - 1).row
    with pytest.raises(IndexError):
        dataset.pair(len(dataset))


def test_reading_imports_neither_beam_nor_torch(demo_dataset):
    script = f"import rensou, sys; rensou.open_dataset({str(demo_dataset)!r}).pair(0); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "pyarrow" in modules
    assert not {"apache_beam", "torch", "av"} & set(modules)


def test_non_dataset_directory_and_newer_format_raise_usage_error(demo_dataset, tmp_path):
    with pytest.raises(UsageError, match="not a dataset"):
        rensou.open_dataset(tmp_path)
    shutil.copy(demo_dataset / "_catalogue.json", tmp_path)
    (tmp_path / "dataset.json").write_text(json.dumps({"format_version": 99, "settings": "unknown schema"}))
    with pytest.raises(UsageError, match=r"format 99.*upgrade"):
        rensou.open_dataset(tmp_path)


@pytest.fixture
def text_dataset(tmp_path):
    write_dataset(tmp_path, [{"texts": "あいう"}, {"texts": "か"}, {"texts": "さしす"}])
    return rensou.open_dataset(tmp_path)


def test_find_pair_row_selects_by_index_recording_or_turn(text_dataset):
    assert [text_dataset.find_pair_row(index) for index in range(4)] == [pair.row for pair in text_dataset]
    assert text_dataset.find_pair_row()["utterance"] == "あ"
    assert text_dataset.find_pair_row(1, recording="2.ts")["utterance"] == "し"
    assert text_dataset.find_pair_row(recording=f"{2:016x}", turn=1)["utterance"] == "し"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"index": 4}, "has 4 pairs: specify an index from 0 to 3"),
        ({"index": -1}, "has 4 pairs"),
        ({"recording": "1.ts"}, "has 0 pairs"),
        ({"recording": "9.ts"}, "No recording matches 9.ts"),
        ({"turn": 0}, "`turn` requires `recording`"),
        ({"index": 0, "recording": "0.ts", "turn": 0}, "cannot be combined"),
        ({"recording": "0.ts", "turn": 5}, "nearest is at `turn=1`"),
    ],
)
def test_find_pair_row_rejects_invalid_selection(text_dataset, arguments, message):
    with pytest.raises(UsageError, match=message):
        text_dataset.find_pair_row(**arguments)


def test_find_pair_row_reports_corrupt_shard(text_dataset):
    Path(text_dataset.layout.get_shard_path("pairs", f"{0:016x}")).write_bytes(b"corrupt")
    with pytest.raises(RensouError, match="missing or corrupt"):
        text_dataset.find_pair_row()
