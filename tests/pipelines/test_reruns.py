import os
import shutil
import subprocess
import sys
import threading
import time

import pytest

from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.dataset.writing import lock_dataset
from tests.support.media.recordings import (
    backdate_file,
    generate_lines,
    read_all_tables,
    read_table_rows,
    write_recording,
    write_subtitles,
)


def read_turn_texts(dataset):
    return sorted(turn["text"] for turn in read_table_rows(dataset, "turns"))


def get_mtimes(dataset):
    return {
        path: path.stat().st_mtime_ns for path in dataset.rglob("*") if path.is_file() and path.parent.name != "_logs"
    }


def test_rerun_builds_only_new_files(run_build, input_directory, output_directory, extracted_batch_sizes):
    write_recording(input_directory / "a.ts")
    run_build()
    baseline, _ = get_mtimes(output_directory), extracted_batch_sizes.clear()
    assert run_build().json["skipped_because"] == {"unchanged": 1}
    assert get_mtimes(output_directory) == baseline

    write_recording(input_directory / "b.ts", seed=1)
    assert run_build("--dry-run").json["counts"] == {"build": 1, "unchanged": 1}
    assert (get_mtimes(output_directory), extracted_batch_sizes) == (baseline, [])
    assert run_build().json["done"] == 1
    assert read_turn_texts(output_directory) == sorted(generate_lines(0) + generate_lines(1))


def test_no_op_rerun_has_no_heavy_imports(run_build, input_directory, output_directory):
    write_recording(input_directory / "a.ts")
    run_build()
    command = [sys.executable, "-X", "importtime", "-m", "rensou", "build", input_directory, "-o", output_directory]
    import_log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in import_log.splitlines()}
    assert "pyarrow" in imported
    assert not imported & {"apache_beam", "torch", "av", "cv2", "numba", "pandas"}


def test_moved_touched_copied_and_deleted_files_keep_their_rows(
    run_build, input_directory, output_directory, extracted_batch_sizes
):
    original_path = write_recording(input_directory / "a.ts")
    run_build()
    frames, _ = read_table_rows(output_directory, "frames"), extracted_batch_sizes.clear()

    (input_directory / "2027").mkdir()
    moved_path = original_path.rename(input_directory / "2027" / "b.ts")
    assert run_build().json["skipped_because"] == {"moved": 1}
    assert [row["path"] for row in read_table_rows(output_directory, "recordings")] == [str(moved_path)]

    backdate_file(moved_path)
    copy_path = shutil.copy2(moved_path, input_directory / "0-copy.ts")
    assert run_build().json["skipped_because"] == {"unchanged": 1, "copy": 1}
    moved_path.unlink()
    assert run_build().json["skipped_because"] == {"moved": 1}
    os.unlink(copy_path)  # noqa: PTH108
    assert run_build().json["failed"] == 0
    assert (read_table_rows(output_directory, "frames"), read_turn_texts(output_directory), extracted_batch_sizes) == (
        frames,
        sorted(generate_lines(0)),
        [],
    )


def test_new_content_at_known_path_keeps_renamed_recording(run_build, input_directory, output_directory):
    write_recording(input_directory / "a.ts")
    run_build()
    (input_directory / "a.ts").rename(input_directory / "z.ts")
    write_recording(input_directory / "a.ts", seed=2)
    assert run_build().json["skipped_because"] == {"moved": 1}
    assert read_turn_texts(output_directory) == sorted(generate_lines(0) + generate_lines(2))


def test_edit_outside_id_samples_triggers_rebuild(run_build, input_directory, output_directory, extracted_batch_sizes):
    source = write_recording(input_directory / "a.ts")
    null_packets = (b"\x47\x1f\xff\x10" + b"\xff" * 184) * 30_000
    source.write_bytes(source.read_bytes() + null_packets)
    backdate_file(source)
    run_build()
    with source.open("r+b") as file:
        file.seek(188 * 1000 + 10)
        file.write(b"\0")
    backdate_file(source, 60)
    recording_id, _ = read_table_rows(output_directory, "recordings")[0]["recording_id"], extracted_batch_sizes.clear()
    assert run_build().json["done"] == 1
    assert extracted_batch_sizes
    assert [row["recording_id"] for row in read_table_rows(output_directory, "recordings")] == [recording_id]


def test_invalid_replacement_file_keeps_existing_rows(run_build, input_directory, output_directory):
    source = write_recording(input_directory / "a.ts")
    run_build()
    baseline = read_all_tables(output_directory)
    source.write_bytes(b"overwritten by mistake")
    backdate_file(source)
    run_build(status=1)
    assert read_all_tables(output_directory) == baseline


def test_new_subtitles_reuse_cached_features(run_build, input_directory, output_directory, extracted_batch_sizes):
    write_recording(input_directory / "a.ts")
    run_build()
    extracted_batch_sizes.clear()
    sidecar = write_subtitles(input_directory / "a.ja.vtt", generate_lines(5))
    run_build()
    assert read_turn_texts(output_directory) == sorted(generate_lines(5))
    assert sum(extracted_batch_sizes) == 1  # the frame at 0 s, before the first embedded caption

    write_subtitles(sidecar, generate_lines(6))
    run_build()
    sidecar.unlink()
    assert run_build().json["done"] == 0
    assert (read_turn_texts(output_directory), sum(extracted_batch_sizes)) == (sorted(generate_lines(6)), 1)


def test_growing_file_is_deferred_and_recently_modified_file_is_built(run_build, input_directory, output_directory):
    growing_path, recent_path = (
        write_recording(input_directory / "growing.ts"),
        write_recording(input_directory / "recent.ts", seed=1),
    )
    recent_path.touch()
    stop_event = threading.Event()

    def append_packets():
        while not stop_event.is_set():
            with growing_path.open("ab") as file:
                file.write(b"\x47\x1f\xff\x10" + b"\xff" * 184)
            time.sleep(0.1)

    recorder = threading.Thread(target=append_packets)
    recorder.start()
    try:
        assert run_build().json["skipped_because"] == {"growing": 1}
    finally:
        stop_event.set()
        recorder.join()
    assert read_turn_texts(output_directory) == sorted(generate_lines(1))
    backdate_file(growing_path)
    assert run_build().json["done"] == 1


def test_failure_is_reported_once_unless_retried(run_build, input_directory):
    write_recording(input_directory / "a.ts")
    (input_directory / "bad.ts").write_text("not a video " * 50)
    backdate_file(input_directory / "bad.ts")
    assert "bad.ts" in run_build(status=1).err
    assert "bad.ts" not in run_build().err
    assert "bad.ts" in run_build("--retry-failed", status=1).err
    write_recording(input_directory / "bad.ts", seed=1)
    assert run_build().json["done"] == 1


def test_conflicting_settings_are_rejected_and_omitted_settings_are_inherited(
    run_build, input_directory, output_directory
):
    write_recording(input_directory / "a.ts")
    run_build("--fps", "1")
    assert "--fps 1, not 2" in run_build("--fps", "2", status=2).err
    write_recording(input_directory / "b.ts", seed=1)
    assert run_build().json["frames"] == len(read_table_rows(output_directory, "frames")) / 2


@pytest.mark.parametrize("source_exists", [True, False])
def test_reuse_does_not_recompute_cached_features(
    cli, run_build, input_directory, output_directory, tmp_path, extracted_batch_sizes, source_exists
):
    source = write_recording(input_directory / "a.ts", caption_duration=1)
    run_build()
    cli("build", source, "-o", tmp_path / "reference", "--caption-delay", "-0.5", "--max-gap", "1")
    expected, _ = read_all_tables(tmp_path / "reference"), extracted_batch_sizes.clear()
    if not source_exists:
        source.unlink()
    cli("build", "-o", tmp_path / "same", "--reuse", output_directory)
    assert (read_all_tables(tmp_path / "same"), extracted_batch_sizes) == (read_all_tables(output_directory), [])

    cli(
        "build",
        input_directory,
        "-o",
        tmp_path / "new",
        "--reuse",
        output_directory,
        "--caption-delay",
        "-0.5",
        "--max-gap",
        "1",
    )
    if source_exists:
        assert (read_all_tables(tmp_path / "new"), extracted_batch_sizes) == (expected, [1])  # the delay adds one frame
    else:
        assert [turn["start"] for turn in read_table_rows(tmp_path / "new", "turns")] == [
            turn["start"] for turn in expected["turns"]
        ]
        assert not extracted_batch_sizes
    cli("verify", tmp_path / "new")
    assert (
        "--fps 2, not 1"
        in cli("build", input_directory, "-o", tmp_path / "x", "--reuse", output_directory, "--fps", "1", status=2).err
    )


def test_rebroadcast_has_only_a_recordings_row(cli, run_build, input_directory, output_directory):
    opening, body = generate_lines(9, 2), generate_lines(0, 8)
    write_recording(input_directory / "episode-1.ts", texts=opening + body, caption_duration=0.25)
    write_recording(input_directory / "episode-1-again.ts", seed=1, texts=opening + body[:-1], caption_duration=0.3)
    write_recording(
        input_directory / "episode-2.ts", seed=2, texts=opening + generate_lines(2, 8), caption_duration=0.25
    )
    assert run_build().json["skipped_because"] == {"rebroadcast": 1}
    write_recording(
        input_directory / "episode-1-later.ts",
        seed=3,
        texts=generate_lines(3, 1) + opening + body,
        caption_duration=0.25,
    )
    assert run_build().json["skipped_because"] == {"rebroadcast": 1, "unchanged": 3}

    rows_by_name = {row["path"].rpartition("/")[2]: row for row in read_table_rows(output_directory, "recordings")}
    original = rows_by_name["episode-1.ts"]
    for name in ["episode-1-again.ts", "episode-1-later.ts"]:
        assert (rows_by_name[name]["duplicate_of"], rows_by_name[name]["split"]) == (
            original["recording_id"],
            original["split"],
        )
    assert len({row["recording_id"] for row in read_table_rows(output_directory, "frames")}) == 2

    assert cli("remove", output_directory, "episode-1.ts").out.count("Removed") == 3
    assert run_build().json["skipped_because"] == {"removed": 3, "unchanged": 1}
    cli("verify", output_directory)


def test_removed_recording_is_skipped_until_restored(cli, run_build, input_directory, output_directory):
    source = write_recording(input_directory / "a.ts")
    run_build()
    baseline = read_all_tables(output_directory)
    assert "No recording matches b.ts" in cli("remove", output_directory, "b.ts", status=2).err
    cli("remove", output_directory, source)
    assert run_build().json["skipped_because"] == {"removed": 1}
    assert not any(read_all_tables(output_directory).values())
    run_build("--restore")
    assert read_all_tables(output_directory) == baseline


def test_concurrent_build_fails_on_dataset_lock(run_build, input_directory, output_directory):
    write_recording(input_directory / "a.ts")
    with lock_dataset(DatasetLayout.from_path(output_directory)):
        assert "Another process" in run_build(status=1).err
    assert run_build().json["done"] == 1


@pytest.mark.parametrize("table", ["frames", "pairs", "recordings"])
def test_verify_reports_corrupt_shard_and_build_repairs_it(cli, run_build, input_directory, output_directory, table):
    write_recording(input_directory / "a.ts")
    run_build()
    baseline, shard = read_all_tables(output_directory), next((output_directory / table).iterdir())
    data = bytearray(shard.read_bytes())
    data[len(data) // 3] ^= 1
    shard.write_bytes(data)
    assert f"{shard} does not match its checksum" in cli("verify", output_directory, status=1).out
    run_build()
    assert read_all_tables(output_directory) == baseline

    shard.unlink()
    run_build()
    cli("verify", output_directory)
    assert read_all_tables(output_directory) == baseline


def test_text_shards_are_repaired_without_source(cli, run_build, input_directory, output_directory):
    source = write_recording(input_directory / "a.ts")
    run_build()
    baseline, _ = read_all_tables(output_directory), source.unlink()
    shutil.rmtree(output_directory / "pairs")
    assert run_build().json["done"] == 1
    assert read_all_tables(output_directory) == baseline
    shutil.rmtree(output_directory / "frames")
    assert "restore the file, or remove the recording" in run_build(status=1).err


def test_rebuild_does_not_mark_excerpt_as_rebroadcast(run_build, input_directory, output_directory):
    write_recording(input_directory / "excerpt.ts", texts=generate_lines(0, 5), caption_duration=0.25)
    run_build()
    write_recording(input_directory / "whole.ts", seed=1, texts=generate_lines(0, 12), caption_duration=0.25)
    run_build()
    baseline = read_all_tables(output_directory)
    shutil.rmtree(output_directory / "turns")
    assert run_build().json["done"] == 2
    assert read_all_tables(output_directory) == baseline


def test_split_option_applies_only_to_new_recordings(run_build, input_directory, output_directory):
    write_recording(input_directory / "a.ts")
    run_build("--split", "dev")
    write_subtitles(input_directory / "a.ja.vtt", generate_lines(1))
    write_recording(input_directory / "b.ts", seed=2)
    run_build("--split", "test")
    assert {row["path"][-4:]: row["split"] for row in read_table_rows(output_directory, "recordings")} == {
        "a.ts": "dev",
        "b.ts": "test",
    }
