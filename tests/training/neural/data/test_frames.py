import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from rensou.schemas.errors import RensouError
from rensou.storage.dataset import frame_file
from rensou.storage.dataset.reader import Dataset
from rensou.storage.dataset.shards import extract_pool5_array
from rensou.training.neural.data.frames import WindowReader, pool_features
from rensou.training.neural.settings import Step1Settings


def get_first_shard_path(corpus):
    return Path(corpus.dataset.layout.get_shard_path("frames", corpus.recording_ids[0]))


def assert_matches_pyarrow(path):
    expected = extract_pool5_array(pq.read_table(path))
    rows = np.array([len(expected) - 1, 0, 17, 17, 70, 15])
    actual = np.zeros_like(expected[rows])
    for output_indices, features in frame_file.FrameFile(str(path)).iter_pool5_groups(rows):
        actual[output_indices] = features
    assert np.array_equal(actual, expected[rows])


def test_native_shards_use_page_reader(visual_only_corpus, monkeypatch):
    monkeypatch.delattr(frame_file, "extract_pool5_array")  # disables the pyarrow fallback
    assert_matches_pyarrow(get_first_shard_path(visual_only_corpus))


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "snappy"},
        {"use_dictionary": True},
        {"data_page_size": 1000},
        {"data_page_version": "2.0"},
        {"use_byte_stream_split": ["pool5.list.element"]},
        {"row_group_size": 7, "write_statistics": True, "write_page_checksum": True},
        {"row_group_size": 1000},
    ],
    ids=str,
)
def test_shards_with_other_parquet_options_read_identically(visual_only_corpus, tmp_path, options):
    default_options = {"compression": "zstd", "use_dictionary": False, "row_group_size": 16, "write_statistics": False}
    pq.write_table(
        pq.read_table(get_first_shard_path(visual_only_corpus)), tmp_path / "other.parquet", **default_options | options
    )
    assert_matches_pyarrow(tmp_path / "other.parquet")


@pytest.mark.parametrize("damage", ["missing", "truncated", "zeroed", "fewer frames"])
def test_read_error_names_damaged_shard(visual_only_corpus, tmp_path, damage):
    corpus = replace(
        visual_only_corpus, dataset=Dataset(shutil.copytree(visual_only_corpus.dataset.layout.root, tmp_path / "d"))
    )
    path = get_first_shard_path(corpus)
    data = path.read_bytes()
    if damage == "missing":
        path.unlink()
    elif damage == "fewer frames":
        pq.write_table(pq.read_table(path).slice(0, 5), path)
    else:
        path.write_bytes(
            data[:9999]
            if damage == "truncated"
            else data[: len(data) // 4].ljust(len(data) - 9999, b"\0") + data[-9999:]
        )
    with pytest.raises(RensouError, match=f"{path.name}.*rensou verify"):
        WindowReader(corpus.dataset, corpus.recording_ids, corpus.train.windows, Step1Settings()).read_windows(
            np.arange(32)
        )


def test_pooling_preserves_channel_and_position():
    feature_maps = np.zeros((1, 512, 7, 7), np.float16)
    feature_maps[0, 5, 0, 6] = 36
    cells = pool_features(feature_maps.reshape(1, -1), 3).view(10, 512)
    assert cells.nonzero().tolist() == [[0, 5], [3, 5]]
    assert cells[[0, 3], 5].tolist() == pytest.approx([6 / 7, 6 / 3], abs=1e-3)
    assert pool_features(feature_maps.reshape(1, -1), 7).view(50, 512)[1 + 6, 5] == 6
