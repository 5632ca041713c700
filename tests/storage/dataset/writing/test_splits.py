import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from rensou.schemas.errors import UsageError
from rensou.schemas.programme import Programme
from rensou.schemas.recording import RecordingMetadata
from rensou.schemas.settings import SplitPolicy
from rensou.schemas.sources import FileStat, RecordingSource
from rensou.storage.dataset.catalogue import CatalogueEntry, Shard
from rensou.storage.dataset.writing.splits import assign_new_splits, choose_split, partition_recordings


def build_entry(recording_id, split="train", series=None, day=0):
    programme = Programme(broadcast_at=datetime(2027, 1, 1, tzinfo=UTC) + timedelta(day))
    metadata, source = RecordingMetadata(1, "arib", programme=programme), RecordingSource(FileStat("a.ts", 1, 1))
    return CatalogueEntry(
        recording_id, source, None, (), metadata, split, shards={"pairs": Shard(10, 1, "")}, series=series
    )


def generate_ids(seed, count):
    rng = random.Random(seed)
    return [rng.randbytes(8).hex() for _ in range(count)]


@pytest.mark.parametrize("batch_size", [1, 2, 5, 10])
def test_ten_recordings_have_every_split_in_any_batch_size(batch_size):
    for seed in range(200):
        recording_ids, entries = generate_ids(seed, 10), []
        for start in range(0, 10, batch_size):
            splits = assign_new_splits(SplitPolicy(), entries, recording_ids[start : start + batch_size])
            entries += [build_entry(recording_id, split) for recording_id, split in splits.items()]
        assert {entry.split for entry in entries} == {"train", "dev", "test"}


def test_default_assignment_equals_that_of_format_1():
    for recording_id, split in assign_new_splits(SplitPolicy(), [], generate_ids(0, 2000)).items():
        percentile = int(recording_id, 16) % 100
        assert split == ("test" if percentile < 5 else "dev" if percentile < 10 else "train")


@pytest.mark.parametrize("by", ["recording", "series", "date"])
def test_partition_has_requested_ratio_and_keeps_groups_together(by):
    entries = [
        build_entry(key, series=f"{index // 5}", day=index // 5) for index, key in enumerate(generate_ids(0, 100))
    ]
    policy, splits = partition_recordings(by, (70, 10, 20), entries)
    assert Counter(splits.values()) == {"train": 70, "dev": 10, "test": 20}
    if by != "recording":
        for index, entry in enumerate(entries):
            new_entry = build_entry("f" * 16, series=entry.series, day=index // 5)
            others = [build_entry(other.recording_id, splits[other.recording_id], other.series) for other in entries]
            assert choose_split(policy, new_entry, others) == splits[entry.recording_id]
    if by == "date":
        assert list(splits.values()) == ["train"] * 70 + ["dev"] * 10 + ["test"] * 20


def test_partition_gives_every_split_a_group_unless_its_weight_is_zero():
    entries = [build_entry(key) for key in generate_ids(0, 3)]
    assert sorted(partition_recordings("recording", (90, 5, 5), entries)[1].values()) == ["dev", "test", "train"]
    assert sorted(partition_recordings("recording", (1, 0, 99), entries)[1].values()) == ["test", "test", "train"]
    with pytest.raises(UsageError, match="gives 1 groups with pairs"):
        partition_recordings("date", (90, 5, 5), entries)


@pytest.mark.parametrize("ratio", ["90:5", "a:b:c", "0:1:1", "90:-5:5", "nan:1:1"])
def test_invalid_ratio_is_rejected(cli, tmp_path, ratio):
    from tests.support.datasets.written_datasets import write_dataset

    write_dataset(tmp_path, [{"texts": "あい"}] * 3)
    assert "--ratio" in cli("split", tmp_path, "--ratio", ratio, status=2).err
