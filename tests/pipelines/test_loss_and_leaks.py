"""Nightly events that must neither lose rows nor leak test pairs. Each test uses only the CLI and plain Parquet."""

import errno
import json
import os
import shutil
import unicodedata
from collections import Counter
from pathlib import Path

import pytest

import rensou
from rensou.schemas.errors import RensouError
from rensou.storage.io import files
from tests.support.media.recordings import (
    backdate_file,
    generate_lines,
    read_all_tables,
    read_table_rows,
    write_recording,
    write_subtitles,
)

pytestmark = pytest.mark.usefixtures("fake_vgg16")

FORMAT_1_DATASET = Path(__file__).parents[1] / "formats" / "1" / "dataset"


def write_episode(path, seed, texts):
    return write_recording(path, seed, texts, caption_duration=0.2)


def read_pairs(dataset):
    return sorted((row["utterance"], row["response"], row["split"]) for row in read_table_rows(dataset, "pairs"))


def build_pairs(lines, split):
    return sorted((utterance, response, split) for utterance, response in zip(lines, lines[1:], strict=False))  # noqa: RUF007


def read_splits(dataset):
    return {Path(row["path"]).name: row["split"] for row in read_table_rows(dataset, "recordings")}


def read_texts(dataset):
    return sorted(row["text"] for row in read_table_rows(dataset, "turns"))


def list_unused_files(cli, dataset):
    unused_files = cli("info", dataset, "--recordings", "--json").json["unused_files"]
    return sorted(Path(unused["source"]["video"]["path"]).name for unused in unused_files)


def test_other_programme_at_known_path_is_another_recording(run_build, input_directory, output_directory):
    write_recording(input_directory / "news.ts")
    run_build()
    write_recording(input_directory / "news.ts", seed=1)
    run_build()
    assert read_texts(output_directory) == sorted(generate_lines(0) + generate_lines(1))
    assert run_build().json["skipped_because"] == {"unchanged": 1}


@pytest.mark.parametrize("name", ["_catalogue.json", "dataset.json"])
def test_lost_metadata_is_recovered(cli, run_build, input_directory, output_directory, name):
    paths = [write_recording(input_directory / f"{seed}.ts", seed) for seed in range(3)]
    run_build("--split", "test", "--max-gap", "3")
    cli("remove", output_directory, paths[0])
    paths[1].unlink()
    tables, info = read_all_tables(output_directory), cli("info", output_directory, "--json").json

    (output_directory / name).write_bytes((output_directory / name).read_bytes()[:40])
    assert cli("info", output_directory, "--json").json == info
    (output_directory / name).unlink()
    assert run_build().json["skipped_because"] == {"removed": 1, "unchanged": 1}
    assert (read_all_tables(output_directory), cli("info", output_directory, "--json").json) == (tables, info)
    assert json.loads((output_directory / name).read_bytes())


@pytest.mark.parametrize("fraction", [0.5, 0.8])
def test_full_recording_supersedes_partial_one(run_build, input_directory, output_directory, fraction):
    lines = generate_lines(0, 20)
    data = (path := write_episode(input_directory / "tmp.ts", 0, lines)).read_bytes()
    path.write_bytes(data[: int(len(data) * fraction)])
    backdate_file(path)
    run_build("--split", "test")
    path.write_bytes(data)
    backdate_file(path.rename(input_directory / "drama.ts"))
    summary = run_build().json
    assert (read_pairs(output_directory), read_splits(output_directory)) == (
        build_pairs(lines, "test"),
        {"drama.ts": "test"},
    )
    assert "supersedes" in summary["files"][0]["detail"]


def test_missing_input_directory_fails(run_build, input_directory):
    write_recording(input_directory / "a.ts")
    run_build()
    shutil.rmtree(input_directory)
    assert f"{input_directory}: No file or directory" in run_build(status=1).err


def test_input_directory_that_became_empty_is_reported(run_build, input_directory):
    path = write_recording(input_directory / "a.ts")
    run_build()
    path.unlink()
    assert "check that it is mounted" in run_build().err


def test_unreadable_file_is_retried(cli, run_build, input_directory, output_directory, monkeypatch):
    write_recording(input_directory / "a.ts")
    write_recording(input_directory / "b.ts", seed=1)
    open_input = files.open_input

    def open_unless_denied(path):  # chmod has no effect on root
        if path.endswith("b.ts"):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        return open_input(path)

    with monkeypatch.context() as patch:
        patch.setattr(files, "open_input", open_unless_denied)
        run_build(status=1)
    assert list_unused_files(cli, output_directory) == ["b.ts"]
    assert run_build().json["done"] == 1
    assert list_unused_files(cli, output_directory) == []


def test_removed_recording_stays_out_of_reusing_dataset(cli, run_build, input_directory, output_directory, tmp_path):
    for seed in range(2):
        write_recording(input_directory / f"{seed}.ts", seed)
    run_build()
    cli("remove", output_directory, "0.ts")
    write_recording(input_directory / "0-again.ts", 5, generate_lines(0))
    cli("build", input_directory, "-o", tmp_path / "new", "--reuse", output_directory)
    assert read_texts(tmp_path / "new") == sorted(generate_lines(1))


def test_rebroadcast_of_removed_recording_stays_out(cli, run_build, input_directory, output_directory):
    write_recording(input_directory / "a.ts")
    run_build()
    cli("remove", output_directory, "a.ts")
    write_recording(input_directory / "again.ts", 5, generate_lines(0))
    for _ in range(2):
        assert run_build().json["skipped_because"] == {"removed": 2}
    assert not any(read_all_tables(output_directory).values())


def test_late_english_sidecar_does_not_replace_japanese_rows(run_build, input_directory, output_directory):
    write_recording(input_directory / "a.ts")
    run_build()
    (input_directory / "a.en.srt").write_text("1\n00:00:00,500 --> 00:00:01,500\nGood morning.\n")
    backdate_file(input_directory / "a.en.srt")
    run_build()
    assert read_texts(output_directory) == sorted(generate_lines(0))


def test_sidecar_of_earlier_recording_is_not_attached_to_new_one(run_build, input_directory, output_directory):
    write_recording(input_directory / "news.ts")
    write_subtitles(input_directory / "news.ja.vtt", generate_lines(5))
    run_build()
    write_recording(input_directory / "news.ts", seed=1)
    run_build()
    assert read_texts(output_directory) == sorted(generate_lines(5) + generate_lines(1))
    assert run_build().json["skipped_because"] == {"unchanged": 1}


def test_readers_see_every_recording_while_paths_are_updated(
    cli, run_build, input_directory, output_directory, tmp_path, monkeypatch
):
    for seed in range(3):
        write_recording(input_directory / f"{seed}.ts", seed)
    run_build()
    move_file, counts = files.move_file, []

    def count_recordings_and_move(source, target):
        dataset = rensou.open_dataset(output_directory)
        counts.append(
            (len(dataset), dataset.recordings.count_rows(), len(read_table_rows(output_directory, "recordings")))
        )
        move_file(source, target)

    monkeypatch.setattr(files, "move_file", count_recordings_and_move)
    assert cli("build", input_directory.rename(tmp_path / "moved"), "-o", output_directory, "--json").json[
        "skipped_because"
    ] == {"moved": 3}
    assert set(counts) == {(9, 3, 3)}


def test_verify_during_build_reports_on_committed_state(run_build, input_directory, output_directory, monkeypatch):
    from rensou.storage.dataset.layout import DatasetLayout
    from rensou.storage.dataset.verify import verify_dataset

    write_recording(input_directory / "a.ts")
    run_build()
    write_recording(input_directory / "b.ts", seed=1)
    move_file, results = files.move_file, []

    def move_and_verify(source, target):
        move_file(source, target)
        results.append(verify_dataset(DatasetLayout.from_path(output_directory)))

    monkeypatch.setattr(files, "move_file", move_and_verify)
    run_build()
    assert len(results) > 5 and not any(results)


def test_text_of_older_turn_rules_is_refreshed_from_stored_screens(cli, input_directory, output_directory):
    shutil.copytree(FORMAT_1_DATASET, output_directory)
    input_directory.mkdir()
    frames = {path: path.read_bytes() for path in (output_directory / "frames").iterdir()}
    assert cli("build", input_directory, "-o", output_directory, "--json").json["done"] == 1
    assert [row["speaker_change_probability"] for row in read_table_rows(output_directory, "pairs")] == [1.0, 1.0]
    assert [row["rensou_version"] for row in read_table_rows(output_directory, "recordings")] == [rensou.__version__]
    assert {path: path.read_bytes() for path in (output_directory / "frames").iterdir()} == frames
    assert cli("build", input_directory, "-o", output_directory, "--json").json["done"] == 0


def test_several_reused_datasets_are_merged(cli, tmp_path, output_directory):
    shared_lines = generate_lines(9)
    for seed, split in enumerate(["test", "train"]):
        source = write_recording(tmp_path / f"{seed}.ts", seed, shared_lines + generate_lines(seed))
        cli("build", source, "-o", tmp_path / split, "--split", split)
    (tmp_path / "0.ts").unlink()
    cli("build", "-o", output_directory, "--reuse", tmp_path / "train", "--reuse", tmp_path / "test")
    expected = build_pairs(shared_lines + generate_lines(0), "test") + build_pairs(
        shared_lines[-1:] + generate_lines(1), "train"
    )
    assert read_pairs(output_directory) == sorted(expected)
    cli("verify", output_directory)


def test_flipped_bit_raises_on_read(run_build, input_directory, output_directory):
    import pyarrow.parquet as pq

    write_recording(input_directory / "a.ts")
    run_build()
    (path,) = (output_directory / "frames").iterdir()
    chunk, data = pq.read_metadata(path).row_group(0).column(3), bytearray(path.read_bytes())
    data[chunk.data_page_offset + chunk.total_compressed_size // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(RensouError, match="corrupt: run `rensou verify`"):
        rensou.open_dataset(output_directory)[0]
    with pytest.raises(OSError, match="CRC"):
        rensou.open_dataset(output_directory).frames.to_table()


def test_unused_files_are_listed_while_they_exist(cli, run_build, input_directory, output_directory):
    write_recording(input_directory / "a.ts")
    (input_directory / "dead.ts").symlink_to("nowhere")
    paths = [input_directory / name for name in ("fixed.ts", "moved.ts", "deleted.ts", os.fsdecode(b"\x81\xff.ts"))]
    for path in paths:
        path.write_bytes(os.fsencode(path.name) * 50)
        backdate_file(path)
    run_build(status=1)
    assert list_unused_files(cli, output_directory) == [
        "\\x81\\xff.ts",
        "dead.ts",
        "deleted.ts",
        "fixed.ts",
        "moved.ts",
    ]

    write_recording(paths[0], seed=1)
    paths[1].rename(input_directory.parent / "moved.ts")
    for path in (*paths[2:], input_directory / "dead.ts"):
        path.unlink()
    run_build()
    assert list_unused_files(cli, output_directory) == []


@pytest.mark.parametrize(
    "stored_name",
    [os.fsdecode("ドラマ.ts".encode("cp932")), ".hack第1話.ts", unicodedata.normalize("NFD", "ドラマ.ts")],
    ids=["Shift_JIS", "leading dot", "NFD"],
)
def test_unusual_file_name_is_ordinary(cli, run_build, input_directory, output_directory, stored_name):
    write_recording(input_directory / "a.ts").rename(input_directory / stored_name)
    typed_name = stored_name if stored_name.startswith(".") else "ドラマ.ts"
    assert run_build().json["done"] == 1
    assert cli("build", input_directory / typed_name, "-o", output_directory, "--json").json["skipped_because"] == {
        "unchanged": 1
    }
    assert "Removed" in cli("remove", output_directory, typed_name).out


@pytest.mark.parametrize("source_exists", [True, False])
def test_reuse_applies_split_and_no_thumbnails(
    cli, run_build, input_directory, output_directory, tmp_path, source_exists
):
    source = write_recording(input_directory / "a.ts")
    run_build("--split", "train")
    if not source_exists:
        source.unlink()
    cli("build", "-o", tmp_path / "new", "--reuse", output_directory, "--split", "dev", "--no-thumbnails")
    assert read_pairs(tmp_path / "new") == build_pairs(generate_lines(0), "dev")
    expected = [row | {"thumbnail": None} for row in read_table_rows(output_directory, "frames")]
    assert read_table_rows(tmp_path / "new", "frames") == expected


def test_reader_left_open_across_rebuild_raises(run_build, input_directory, output_directory):
    write_recording(input_directory / "a.ts")
    run_build()
    dataset = rensou.open_dataset(output_directory)
    write_subtitles(input_directory / "a.ja.vtt", generate_lines(5, 2))
    run_build()
    for read_rows in (lambda: dataset[0], lambda: dataset.pairs.to_table()):
        with pytest.raises(RensouError, match="open it again"):
            read_rows()


def test_remove_on_full_disk_prints_message_and_changes_nothing(
    cli, run_build, input_directory, output_directory, monkeypatch
):
    write_recording(input_directory / "a.ts")
    run_build()

    def raise_no_space(path):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(files, "open_output", raise_no_space)
    assert "check its free space" in cli("remove", output_directory, "a.ts", status=1).err
    assert len(rensou.open_dataset(output_directory)) == 3


def test_marathon_does_not_repeat_test_pairs(run_build, input_directory, output_directory):
    episodes = [generate_lines(seed, 20) for seed in range(3)]
    for index, split in enumerate(["test", "train"]):
        write_episode(input_directory / f"episode-{index}.ts", index, episodes[index])
        run_build("--split", split)
    write_episode(input_directory / "marathon.ts", 5, [line for episode in episodes for line in episode])
    summary = run_build("--split", "train").json
    expected = build_pairs(episodes[0], "test") + build_pairs(episodes[1] + episodes[2], "train")
    assert read_pairs(output_directory) == sorted(expected)
    assert (summary["turns"], summary["dropped"]["repeated_pair"]) == (60, 39)


def test_shared_opening_is_stored_once_and_stock_exchange_is_kept(run_build, input_directory, output_directory):
    opening, greeting = generate_lines(9), ["おはようございます。", "よろしくお願いします。"]
    for seed, split in enumerate(["train", "test"]):
        write_episode(input_directory / f"{seed}.ts", seed, opening + generate_lines(seed, 8) + greeting)
        run_build("--split", split)
    test_pairs = [pair for pair in read_pairs(output_directory) if pair[2] == "test"]
    assert test_pairs == build_pairs(opening[-1:] + generate_lines(1, 8) + greeting, "test")


def test_ten_recordings_fill_every_split(run_build, input_directory, output_directory):
    from rensou.storage.dataset.identity import compute_recording_id

    seeds = iter(range(100))
    while len(list(input_directory.glob("*.ts"))) < 10:
        path = write_episode(input_directory / f"{(seed := next(seeds))}.ts", seed, generate_lines(seed, 2))
        if int(compute_recording_id(str(path), path.stat().st_size), 16) % 100 < 10:  # its hash holds it out
            path.unlink()
    run_build()
    assert Counter(read_splits(output_directory).values()) == {"train": 8, "dev": 1, "test": 1}


def test_split_by_series_keeps_episodes_together(cli, run_build, input_directory, output_directory):
    titles = [f"{series} 第{episode}話" for series in ("窓の外", "海の家", "山の道") for episode in (1, 2)]
    for seed, title in enumerate(titles[:-1]):
        write_recording(input_directory / f"{seed}.ts", seed, title=title)
    run_build("--split", "train")
    frames = {path: path.stat().st_mtime_ns for path in (output_directory / "frames").iterdir()}
    assert (
        len(cli("split", output_directory, "--by", "series", "--ratio", "1:1:1", "--json").json["pairs_by_split"]) == 3
    )
    assert {path: path.stat().st_mtime_ns for path in (output_directory / "frames").iterdir()} == frames
    write_recording(input_directory / "5.ts", 5, title=titles[-1])
    run_build()
    series_splits = {(row["series"], row["split"]) for row in read_table_rows(output_directory, "recordings")}
    assert sorted(series for series, _ in series_splits) == ["山の道", "海の家", "窓の外"]
    cli("verify", output_directory)
