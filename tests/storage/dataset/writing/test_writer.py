import contextlib
import dataclasses
import itertools
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from rensou import open_dataset
from rensou.pipelines.planning import incremental, tasks
from rensou.pipelines.planning.discovery import discover_sources
from rensou.schemas.errors import UsageError
from rensou.schemas.recording import RecordingMetadata
from rensou.schemas.settings import DatasetSettings
from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.dataset.shards import stage_derived_shard, stage_shard
from rensou.storage.dataset.verify import verify_dataset
from rensou.storage.dataset.writing import (
    DatasetWriter,
    get_writer,
    prepare_dataset,
    reassign_splits,
    remove_recordings,
)
from rensou.storage.dataset.writing.store import DatasetStore
from rensou.storage.io import atomic
from tests.support.media.recordings import generate_lines, read_all_tables
from tests.support.pipelines import text_builds
from tests.support.pipelines.text_builds import (
    SimulatedKill,
    build_draft,
    build_text_dataset,
    commit_draft,
    inject_kill,
    read_plain_pairs,
    write_text_video,
)

EPISODE, OPENING = generate_lines(1, 100), generate_lines(2, 10)


@pytest.fixture(autouse=True)
def skip_fsync(monkeypatch):
    monkeypatch.setattr(atomic, "fsync_path", lambda path: None)


@pytest.fixture
def add_video(tmp_path):
    """A function that writes one video, builds `tmp_path / "out"`, and returns the outcome of each file."""

    def write_and_build(name, lines, **options):
        write_text_video(tmp_path / "in" / name, lines)
        return build_text_dataset([tmp_path / "in"], tmp_path / "out", **options)

    return write_and_build


@pytest.fixture
def overlapping_videos(tmp_path):
    episodes = [OPENING + generate_lines(10 + index, 8 + index) for index in range(11)]
    videos = {f"{index}.ts": lines for index, lines in enumerate(episodes)}
    videos |= {
        "rebroadcast.ts": episodes[3][1:],
        "partial.ts": episodes[5][:15],
        "marathon.ts": episodes[0] + episodes[1],
    }
    for name, lines in videos.items():
        write_text_video(tmp_path / "in" / name, lines)
    return tmp_path / "in"


@pytest.mark.parametrize(
    ("lines", "status", "pair_count"),
    [
        (generate_lines(3, 4) + EPISODE + generate_lines(4, 4), "rebroadcast", 0),
        ([line for index, line in enumerate(EPISODE) if index % 30], "rebroadcast", 0),
        (EPISODE[20:40], "rebroadcast", 0),
        (EPISODE[1:] + generate_lines(4, 25), "built", 25),
        (EPISODE[-20:] + generate_lines(5, 80), "built", 80),
    ],
    ids=["other commercials", "missing captions", "excerpt", "longer ending", "recap"],
)
def test_only_recording_without_new_text_is_rebroadcast(add_video, tmp_path, lines, status, pair_count):
    add_video("first.ts", EPISODE, split="test")
    assert add_video("second.ts", lines, split="train")["second.ts"].status == status
    splits = [split for _, _, split in read_plain_pairs(tmp_path / "out")]
    assert (splits.count("test"), splits.count("train")) == (99, pair_count)


def test_pair_with_long_repeated_turn_is_omitted(add_video, tmp_path):
    long_line = "".join(line.rstrip("。") for line in generate_lines(8, 3)) + "。"
    add_video("first.ts", [*generate_lines(3), long_line], split="test")
    add_video("second.ts", [*generate_lines(4), long_line, *generate_lines(5)], split="train")
    assert [pair[2] for pair in read_plain_pairs(tmp_path / "out") if long_line in pair] == ["test"]


def test_partial_recording_below_passage_length_is_superseded(add_video, tmp_path):
    add_video("tmp.ts", EPISODE[:2], split="dev")
    add_video("full.ts", EPISODE)
    assert [split for _, _, split in read_plain_pairs(tmp_path / "out")] == ["dev"] * 99
    assert add_video("other.ts", OPENING)["tmp.ts"].status == "unchanged"


def test_supersession_does_not_move_passage_between_splits(add_video, tmp_path):
    add_video("a.ts", [f"{line} " for line in OPENING], split="train")  # the same text in other bytes
    add_video("tmp.ts", OPENING + EPISODE[:10], split="test")
    (tmp_path / "in" / "tmp.ts").unlink()
    add_video("a.ts", OPENING + EPISODE[:20])
    splits = [split for _, _, split in read_plain_pairs(tmp_path / "out")]
    assert (splits.count("train"), splits.count("test")) == (9, 20)


def test_rows_do_not_depend_on_arrival_order(overlapping_videos, tmp_path):
    build_text_dataset([overlapping_videos], tmp_path / "reference")
    expected = read_all_tables(tmp_path / "reference")
    assert {row["split"] for row in expected["pairs"]} == {"train", "dev", "test"}
    for seed in range(5):
        rng, output = random.Random(seed), tmp_path / str(seed)
        build_text_dataset([overlapping_videos], output, order=lambda items, rng=rng: rng.sample(items, len(items)))
        assert read_all_tables(output) == expected
        assert open_dataset(output).version == open_dataset(tmp_path / "reference").version


def test_concurrent_and_repeated_commits_without_planner_give_same_rows(overlapping_videos, tmp_path):
    build_text_dataset([overlapping_videos], tmp_path / "reference")
    layout, settings = DatasetLayout.from_path(tmp_path / "out"), DatasetSettings()
    drafts = [
        build_draft(tasks.create_task(source), settings)
        for source in discover_sources([str(overlapping_videos)]).sources
    ]

    def commit_all(seed):
        prepare_dataset(layout, settings)
        writer = DatasetWriter(DatasetStore(layout), "run")  # shares no memory with the other writers
        for draft in random.Random(seed).sample(drafts, len(drafts)):
            with contextlib.suppress(FileNotFoundError):  # another writer has committed it and cleared its staging
                commit_draft(writer, draft)

    with ThreadPoolExecutor(3) as executor:
        list(executor.map(commit_all, range(3)))
    assert len(get_writer(layout, "run").finish_run()) == len(drafts)
    assert read_all_tables(layout.root) == read_all_tables(tmp_path / "reference")
    assert not verify_dataset(layout)


@pytest.mark.parametrize("change", ["supersede", "new subtitles", "remove"])
def test_change_is_atomic_under_kill_at_every_file_operation(add_video, tmp_path, change):
    add_video("a.ts", EPISODE[:6])
    write_text_video(tmp_path / "in" / ("a.vtt" if change == "new subtitles" else "a.ts"), EPISODE[:9])

    def apply_change(output):
        if change != "remove":
            build_text_dataset([tmp_path / "in"], output)
        elif open_dataset(output).entries:
            remove_recordings(DatasetLayout.from_path(output), ["a.ts"])
        else:
            build_text_dataset([], output)

    apply_change(reference := shutil.copytree(tmp_path / "out", tmp_path / "reference"))
    valid_rows = [open_dataset(path).pairs.to_table() for path in (tmp_path / "out", reference)]
    for operation_index in itertools.count():
        output = shutil.copytree(tmp_path / "out", tmp_path / str(operation_index))
        with pytest.MonkeyPatch.context() as patch, contextlib.suppress(SimulatedKill):
            inject_kill(patch, operation_index)
            apply_change(output)
            break
        assert open_dataset(output).pairs.to_table() in valid_rows
        assert not verify_dataset(DatasetLayout.from_path(output))
        apply_change(output)
        assert read_all_tables(output) == read_all_tables(reference)
    assert operation_index > 10


def test_omitted_passage_returns_when_its_holder_gets_other_captions(add_video, tmp_path):
    add_video("a.ts", EPISODE[:10], split="test")
    add_video("b.ts", EPISODE[:10] + OPENING, split="train")
    add_video("c.ts", EPISODE[1:10])
    add_video("a.vtt", generate_lines(7))
    build_text_dataset([tmp_path / "in"], tmp_path / "out")
    pairs = [pair[:2] for pair in read_plain_pairs(tmp_path / "out")]
    assert sorted(pairs) == sorted(
        [*itertools.pairwise(EPISODE[:10] + OPENING), *itertools.pairwise(generate_lines(7))]
    )


def test_restore_keeps_split_and_passages(add_video, tmp_path):
    add_video("a.ts", OPENING + EPISODE[:10], split="dev")
    add_video("b.ts", OPENING + EPISODE[10:20], split="train")
    expected = read_plain_pairs(tmp_path / "out")
    remove_recordings(DatasetLayout.from_path(tmp_path / "out"), ["a.ts"])
    build_text_dataset([tmp_path / "in"], tmp_path / "out", restore=True)
    assert read_plain_pairs(tmp_path / "out") == expected


def test_rebroadcast_restored_instead_of_removed_recording_keeps_its_pairs(add_video, tmp_path):
    layout = DatasetLayout.from_path(tmp_path / "out")
    add_video("a.ts", EPISODE[:20])
    remove_recordings(layout, ["a.ts"])
    (tmp_path / "in" / "a.ts").unlink()
    add_video("b.ts", EPISODE[1:20], restore=True)
    build_text_dataset([], tmp_path / "new", reuse=(layout,))
    assert len(read_plain_pairs(tmp_path / "new")) == 18
    add_video("b.ts", EPISODE[1:30])  # supersedes it
    assert len(read_plain_pairs(tmp_path / "out")) == 28


def test_removed_passage_stays_out_if_its_holder_had_superseded_another(add_video, tmp_path, monkeypatch):
    add_video("a.ts", EPISODE[:10])
    add_video("b.ts", OPENING + EPISODE[:10])
    add_video("a.ts", EPISODE[:20])
    remove_recordings(DatasetLayout.from_path(tmp_path / "out"), ["a.ts"])
    for module in (incremental, tasks):
        monkeypatch.setattr(module, "TURN_RULES_VERSION", 99)
    assert build_text_dataset([tmp_path / "in"], tmp_path / "out")["b.ts"].status == "built"
    assert len(read_plain_pairs(tmp_path / "out")) == 10


@pytest.mark.parametrize("change", ["missing shard", "genre"])
def test_rebuild_keeps_rows_of_deleted_sidecar(add_video, tmp_path, change):
    sidecar = write_text_video(tmp_path / "in" / "a.srt", EPISODE[:20])
    add_video("a.ts", OPENING)
    expected, genre = read_plain_pairs(tmp_path / "out"), "news" if change == "genre" else None
    sidecar.unlink()
    if change == "missing shard":
        next((tmp_path / "out" / "pairs").iterdir()).unlink()
    for status in ("built", "unchanged"):
        assert build_text_dataset([tmp_path / "in"], tmp_path / "out", genre=genre)["a.ts"].status == status
    assert read_plain_pairs(tmp_path / "out") == expected
    assert set(open_dataset(tmp_path / "out").pairs.to_table()["genre"].to_pylist()) == {genre}


def test_commit_without_planner_keeps_rows_of_deleted_sidecar(add_video, tmp_path):
    sidecar = write_text_video(tmp_path / "in" / "a.srt", EPISODE[:20])
    add_video("a.ts", OPENING)
    sidecar.unlink()
    (source,) = discover_sources([str(tmp_path / "in")]).sources
    writer = get_writer(DatasetLayout.from_path(tmp_path / "out"), "pipeline")
    assert commit_draft(writer, build_draft(tasks.create_task(source), DatasetSettings())).status == "unchanged"
    assert len(read_plain_pairs(tmp_path / "out")) == 19


def test_reuse_keeps_captions_of_unknown_language(add_video, tmp_path, monkeypatch):
    monkeypatch.setattr(text_builds, "RecordingMetadata", lambda *_: RecordingMetadata(10.0, "sidecar", None))
    add_video("a.ts", OPENING, overrides={"language": "en"})
    (tmp_path / "in" / "a.ts").unlink()
    build_text_dataset([], tmp_path / "new", reuse=(DatasetLayout.from_path(tmp_path / "out"),))
    assert len(read_plain_pairs(tmp_path / "new")) == 9


def test_dataset_is_recovered_from_tables_alone(add_video, tmp_path):
    add_video("a.ts", OPENING + EPISODE[:10], split="dev", overrides={"max_gap": 2.5})
    add_video("b.ts", OPENING + EPISODE[10:20])
    output, expected = tmp_path / "out", read_plain_pairs(tmp_path / "out")
    for path in (*output.glob("_*"), output / "dataset.json"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert (len(open_dataset(output)), open_dataset(output).settings.max_gap) == (len(expected), 2.5)
    build_text_dataset([tmp_path / "in"], output)
    assert sorted(read_plain_pairs(output)) == sorted(expected)
    assert not verify_dataset(DatasetLayout.from_path(output))


def commit_derived_tables(layout, entry, model="first"):
    tables = {"embeddings/model": pa.table({"frame": [0]}), "relevance/model": pa.table({"turn": [0]})}
    shards = {name: stage_derived_shard(layout, entry.recording_id, [table]) for name, table in tables.items()}
    return get_writer(layout, "embed").commit_derived(entry, shards, {"model": model})


def test_derived_tables_follow_their_recording(add_video, tmp_path, monkeypatch):
    add_video("a.ts", OPENING)
    layout, dataset = DatasetLayout.from_path(tmp_path / "out"), open_dataset(tmp_path / "out")
    (entry,) = dataset.entries.values()
    assert commit_derived_tables(layout, entry)
    assert open_dataset(layout.root).version != dataset.version
    with pytest.raises(UsageError, match="was computed with"):
        commit_derived_tables(layout, entry, "second")

    for module in (incremental, tasks):
        monkeypatch.setattr(module, "TURN_RULES_VERSION", 99)
    assert build_text_dataset([tmp_path / "in"], layout.root)["a.ts"].status == "built"
    assert list(open_dataset(layout.root).derived_tables) == ["embeddings/model", "relevance/model"]
    add_video("a.vtt", EPISODE[:5])
    assert list(open_dataset(layout.root).derived_tables) == ["embeddings/model"]
    assert not commit_derived_tables(layout, entry)
    assert not verify_dataset(layout)
    remove_recordings(layout, ["a.ts"])
    assert not [path for path in (tmp_path / "out").rglob("*.parquet") if path.parent.name != "_signatures"]


def test_embeddings_are_deleted_when_rebuild_drops_unused_frames(add_video, tmp_path):
    add_video("a.ts", OPENING)
    layout, dataset = DatasetLayout.from_path(tmp_path / "out"), open_dataset(tmp_path / "out")
    (entry,) = dataset.entries.values()
    draft = dataclasses.replace(build_draft(tasks.create_task(entry.source), dataset.settings), force=True)
    used_frame = dataset.read_shard("frames", entry.recording_id)
    unused_frame = used_frame.set_column(1, used_frame.field("frame"), pa.array([1], pa.int32()))
    frames = stage_shard(layout, entry.recording_id, "frames", [used_frame, unused_frame])
    refreshed = get_writer(layout, "refresh").commit_recording(draft, frames, [range(1)] * len(draft.turns), "float32")
    assert commit_derived_tables(layout, refreshed.entry)
    commit_draft(get_writer(layout, "rebuild"), draft)
    assert not open_dataset(layout.root).derived_tables


@pytest.mark.parametrize("by", ["series", "date"])
def test_restore_after_reassignment_follows_the_split_policy(tmp_path, by):
    output_directory = tmp_path / "out"
    for seed, name in enumerate(["窓の外 第1話.ts", "窓の外 第2話.ts", "海の家 第1話.ts"]):
        path = write_text_video(tmp_path / "in" / name, generate_lines(seed))
        os.utime(path, (mtime := 10**9 + 86_400 * (seed // 2), mtime))
    build_text_dataset([tmp_path / "in"], output_directory, split="dev")
    remove_recordings(layout := DatasetLayout.from_path(output_directory), ["窓の外 第2話.ts"])
    reassign_splits(layout, by, (1, 0, 1))
    build_text_dataset([tmp_path / "in"], output_directory, restore=True)
    first, second = (entry for entry in open_dataset(output_directory).entries.values() if entry.series == "窓の外")
    assert first.split == second.split
