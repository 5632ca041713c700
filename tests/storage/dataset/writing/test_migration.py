import contextlib
import itertools
import json
import shutil
from pathlib import Path

import pytest

from rensou import open_dataset
from rensou.schemas.settings import DatasetSettings
from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.dataset.passages.filtering import find_repeated_pairs, find_trained_pairs
from rensou.storage.dataset.verify import verify_dataset
from rensou.storage.dataset.writing import prepare_dataset
from tests.support.datasets.format_1_datasets import convert_to_format_1
from tests.support.datasets.written_datasets import write_dataset
from tests.support.media.recordings import generate_lines, read_all_tables
from tests.support.pipelines.text_builds import (
    SimulatedKill,
    build_text_dataset,
    inject_kill,
    read_plain_pairs,
    write_text_video,
)

SAMPLE_DATASET = Path(__file__).parents[3] / "formats" / "1" / "dataset"


def migrate_dataset(path):
    prepare_dataset(DatasetLayout.from_path(path), DatasetSettings())


def assert_migrated(path):
    """Assert that `path` is a valid format 2 dataset with every value of the sample."""
    actual, expected = read_all_tables(path), read_all_tables(SAMPLE_DATASET)
    for table in ("frames", "screens", "turns", "pairs", "recordings"):
        assert [{name: row[name] for name in expected[table][0]} for row in actual[table]] == expected[table]
    assert [row["title"] for row in actual["programmes"]] == ["朝のニュース"]
    assert [row["utterance_turn"] for row in actual["turns"]] == [None, 0, 1]
    assert open_dataset(path).format_version == 2
    assert not verify_dataset(DatasetLayout.from_path(path))


def test_format_1_reads_with_new_columns_and_is_not_modified(tmp_path):
    path = shutil.copytree(SAMPLE_DATASET, tmp_path / "sample")
    dataset = open_dataset(path)
    (entry,) = dataset.entries.values()
    assert dataset.format_version == 1
    assert dataset.turns.to_table(["split", "programme"]).to_pylist() == [{"split": "train", "programme": 0}] * 3
    assert dataset.read_shard("turns", entry.recording_id)["speaker_change_probability"].to_pylist() == [None, 1, 1]
    assert dataset.programmes.to_table()["series"].to_pylist() == ["朝のニュース"]
    assert sorted(child.name for child in path.iterdir()) == sorted(child.name for child in SAMPLE_DATASET.iterdir())


def test_migration_keeps_rows_under_kill_at_every_file_operation(tmp_path):
    expected_pairs = [(pair.utterance, pair.features.tobytes()) for pair in open_dataset(SAMPLE_DATASET)]
    for operation_index in itertools.count():
        path = shutil.copytree(SAMPLE_DATASET, tmp_path / str(operation_index))
        with pytest.MonkeyPatch.context() as patch, contextlib.suppress(SimulatedKill):
            inject_kill(patch, operation_index)
            migrate_dataset(path)
            break
        assert [(pair.utterance, pair.features.tobytes()) for pair in open_dataset(path)] == expected_pairs
        assert not verify_dataset(DatasetLayout.from_path(path))
        migrate_dataset(path)
        assert_migrated(path)
    assert operation_index > 20
    assert_migrated(path)


@pytest.mark.parametrize("name", ["_catalogue.json", "dataset.json"])
def test_format_1_with_lost_metadata_is_recovered(tmp_path, name):
    path = shutil.copytree(SAMPLE_DATASET, tmp_path / "sample")
    (path / name).unlink()
    assert (len(open_dataset(path)), open_dataset(path).settings) == (2, open_dataset(SAMPLE_DATASET).settings)
    migrate_dataset(path)
    assert_migrated(path)


@pytest.mark.parametrize("state", ["publishing", "removing"])
def test_interrupted_format_1_commit_is_completed(tmp_path, state):
    path = shutil.copytree(SAMPLE_DATASET, tmp_path / "sample")
    catalogue = json.loads((path / "_catalogue.json").read_bytes())
    ((recording_id, entry),) = catalogue["recordings"].items()
    entry["state"] = state
    (path / "_catalogue.json").write_text(json.dumps(catalogue))
    (staging_directory := path / "_work" / recording_id).mkdir(parents=True)
    for table in ("frames", "pairs"):
        next((path / table).iterdir()).rename(staging_directory / f"staged-{entry['shards'][table]['checksum']}")
    migrate_dataset(path)
    if state == "publishing":
        assert_migrated(path)
    else:
        assert not any(read_all_tables(path).values())


def test_passage_rule_applies_before_and_after_migration(tmp_path):
    episode = generate_lines(0, 6)
    write_dataset(tmp_path, [{"texts": episode, "split": "test"}, {"texts": generate_lines(1, 3) + episode}])
    convert_to_format_1(tmp_path)
    test_id, train_id = open_dataset(tmp_path).entries
    for format_version in (1, 2):
        dataset = open_dataset(tmp_path)
        assert (dataset.format_version, len(dataset)) == (format_version, 13)
        assert find_repeated_pairs(dataset) == {train_id: {3, 4, 5, 6, 7}}
        assert find_trained_pairs(dataset, [test_id], dataset, [train_id]) == {}
        assert find_trained_pairs(dataset, [test_id], dataset, [train_id], True) == {test_id: {0, 1, 2, 3, 4}}
        migrate_dataset(tmp_path)


def test_recording_that_format_1_took_for_a_rebroadcast_of_its_beginning_is_rebuilt(tmp_path):
    lines, output = generate_lines(0, 10), tmp_path / "out"
    for name, line_count in [("full.ts", 10), ("tmp.ts", 8)]:
        build_text_dataset([write_text_video(tmp_path / name, lines[:line_count])], tmp_path / name[:-3], split="test")
    entries = {}
    for name in ("tmp", "full"):
        (entries[name],) = json.loads((convert_to_format_1(tmp_path / name) / "_catalogue.json").read_bytes())[
            "recordings"
        ].values()
    entries["tmp"] |= {"signature": {"passages": 81}}
    entries["full"] |= {"signature": {"passages": 109}, "duplicate_of": entries["tmp"]["recording_id"], "shards": {}}
    recordings = {entry["recording_id"]: entry for entry in entries.values()}
    (tmp_path / "tmp").rename(output)
    (output / "_catalogue.json").write_text(json.dumps({"recordings": recordings, "unused": {}, "removed": {}}))
    (tmp_path / "tmp.ts").unlink()
    assert "supersedes" in build_text_dataset([tmp_path / "full.ts"], output)["full.ts"].detail
    assert read_plain_pairs(output) == [(*pair, "test") for pair in itertools.pairwise(lines)]
