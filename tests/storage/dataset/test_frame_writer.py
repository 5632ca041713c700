import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rensou.schemas.tables import FRAMES, POOL5_SIZE
from rensou.storage.dataset import frame_writer
from rensou.storage.dataset.frame_file import FrameFile
from rensou.storage.dataset.frame_writer import merge_frame_files, write_frame_file
from rensou.storage.dataset.shards import build_pool5_column

FEATURES = np.maximum(np.random.default_rng(0).standard_normal((300, POOL5_SIZE), np.float32) - 1, 0).astype(np.float16)


def build_table(frame_indices, recording_id="id", thumbnails=True):
    frame_indices = list(frame_indices)
    columns = [
        [recording_id] * len(frame_indices),
        frame_indices,
        [index / 2 for index in frame_indices],
        build_pool5_column(FEATURES[frame_indices]),
        [b"jpeg%d" % index if thumbnails else None for index in frame_indices],
    ]
    return pa.table(columns, FRAMES)


def write_span(path, frame_indices):
    columns = build_table(frame_indices).drop_columns("pool5").to_pydict()
    with path.open("wb") as file:
        write_frame_file(file, columns["frame"], columns["time"], FEATURES[columns["frame"]], columns["thumbnail"])
    frame_file = FrameFile(str(path))
    return frame_file, frame_file.frame_indices


def merge_and_read(path, sources, required_indices, **options):
    with path.open("wb") as file:
        row_count = merge_frame_files(file, "id", sources, required_indices, **options)
    table = pq.read_table(path, page_checksum_verification=True)
    assert row_count == len(table)
    return table


def flip_feature_bit(path):
    chunk = pq.read_metadata(path).row_group(0).column(3)
    data = bytearray(path.read_bytes())
    data[chunk.data_page_offset + chunk.total_compressed_size // 2] ^= 1
    path.write_bytes(data)


def test_whole_spans_are_merged_without_encoding(tmp_path, monkeypatch):
    ranges = [range(275, 300), range(0), range(275)]
    sources = [write_span(tmp_path / str(index), frames) for index, frames in enumerate(ranges)]
    monkeypatch.delattr(frame_writer, "encode_page")
    assert merge_and_read(tmp_path / "shard", sources, range(300)).equals(build_table(range(300)))
    metadata = pq.read_metadata(tmp_path / "shard")
    assert metadata.schema.to_arrow_schema().equals(FRAMES)
    statistics = metadata.row_group(18).column(1).statistics
    assert (statistics.min, statistics.max) == (275, 290)


@pytest.mark.parametrize("seed", range(3))
def test_interleaved_subsets_are_merged_in_frame_order(tmp_path, seed):
    rng = np.random.default_rng(seed)
    is_cached, is_required = rng.random(12).repeat(5) < 0.5, rng.random(60) < 0.9
    pq.write_table(build_table(range(60), "other"), tmp_path / "cached", row_group_size=7)
    sources = [
        write_span(tmp_path / "span", np.flatnonzero(~is_cached).tolist()),
        (FrameFile(str(tmp_path / "cached")), np.flatnonzero(is_cached)),
    ]
    required_indices = np.flatnonzero(is_required).tolist()
    assert merge_and_read(tmp_path / "shard", sources, required_indices).equals(build_table(required_indices))
    selected_indices = required_indices[3::4]
    shard = FrameFile(str(tmp_path / "shard"))
    assert shard.read_frames(selected_indices).equals(build_table(selected_indices))
    np.testing.assert_array_equal(shard.read_pool5(selected_indices), FEATURES[selected_indices])


def test_thumbnails_can_be_omitted(tmp_path):
    sources = [write_span(tmp_path / "span", range(3))]
    actual = merge_and_read(tmp_path / "shard", sources, range(3), thumbnails=False)
    assert actual.equals(build_table(range(3), thumbnails=False))


def test_pages_without_checksum_get_one(tmp_path):
    pq.write_table(build_table(range(16)), tmp_path / "format1", compression="zstd", use_dictionary=False)
    merge_and_read(tmp_path / "shard", [(FrameFile(str(tmp_path / "format1")), np.arange(16))], range(16))
    flip_feature_bit(tmp_path / "shard")
    with pytest.raises(OSError, match="checksum"):
        pq.read_table(tmp_path / "shard", page_checksum_verification=True)


def test_corrupt_page_is_neither_read_nor_copied(tmp_path):
    source = write_span(tmp_path / "span", range(20))
    flip_feature_bit(tmp_path / "span")
    with pytest.raises(OSError, match="checksum"):
        source[0].read_pool5([0])
    with pytest.raises(OSError, match="checksum"):
        merge_and_read(tmp_path / "shard", [source], range(20))
