import itertools
import os
from pathlib import Path

import cv2
import numpy as np
import pytest

import rensou
from tests.support.media.recordings import (
    assert_referential_integrity,
    backdate_file,
    generate_lines,
    read_table_rows,
    write_recording,
)


def test_turns_are_aligned_with_their_frames(cli, tmp_path):
    texts = generate_lines(0)
    write_recording(tmp_path / "in" / "[字]ニュース 7.ts", texts=texts, caption_duration=1, genre="drama", title="試験")
    summary = cli("build", tmp_path / "in", "-o", tmp_path / "out", "--json").json

    assert (summary["done"], summary["turns"], summary["pairs"], summary["frames"]) == (1, 4, 3, 8)
    dataset = rensou.open_dataset(tmp_path / "out")
    assert [(pair.utterance, pair.response) for pair in dataset] == list(itertools.pairwise(texts))
    for pair in dataset:
        assert (pair.row["speaker_changed"], pair.row["genre"]) == (True, "drama")
        assert pair.features.shape == (2, 25088)
        for time, thumbnail in zip(pair.window.times, pair.window.thumbnails, strict=True):
            assert pair.row["start"] <= time < pair.row["end"]
            assert cv2.imdecode(np.frombuffer(thumbnail, np.uint8), 0).mean() == pytest.approx(time * 10, abs=2.5)
    assert [row["title"] for row in read_table_rows(tmp_path / "out", "recordings")] == ["試験"]
    assert not (tmp_path / "out" / "_work").exists()


def test_invalid_files_are_reported_and_valid_files_are_committed(cli, tmp_path):
    input_directory = tmp_path / "in"
    valid_recording = write_recording(input_directory / "good.ts")
    write_recording(input_directory / "silent.ts", seed=1, texts=[])
    (input_directory / "empty.ts").touch()
    (input_directory / "notes.mp4").write_text("not a video " * 100)
    (input_directory / "partial.ts").write_bytes(valid_recording.read_bytes()[:300])
    (input_directory / "link.mkv").symlink_to(tmp_path / "nowhere")
    (input_directory / os.fsdecode("番組.ts".encode("cp932"))).write_bytes(valid_recording.read_bytes())
    for name in ["good.ts.program.txt", "good.ts.err", "good.jpg", "._good.ts"]:
        (input_directory / name).write_text("recorder metadata")
    for name in ["empty.ts", "notes.mp4", "partial.ts"]:
        backdate_file(input_directory / name)

    result = cli("build", input_directory, tmp_path / "typo.ts", "-o", tmp_path / "out", "--json", status=1)
    assert (result.json["done"], result.json["failed"]) == (1, 5)
    assert result.json["skipped_because"] == {"copy": 1, "no_captions": 1}
    messages_by_name = {line.split(": ")[0].rpartition("/")[2]: line for line in result.err.splitlines()}
    expected = {
        "empty.ts": "empty",
        "notes.mp4": "not a video",
        "partial.ts": "truncated",
        "link.mkv": "cannot be read",
    }
    for name, expected_message in {**expected, "typo.ts": "No file", "silent.ts": "no captions"}.items():
        assert expected_message in messages_by_name[name].partition(": ")[2]
    assert "notes.mp4: The file is not a video" in Path(result.json["log"]).read_text()
    assert_referential_integrity(tmp_path / "out")


def test_build_without_usable_input_fails(cli, tmp_path):
    (tmp_path / "in").mkdir()
    assert "no recordings" in cli("build", tmp_path / "in", "-o", tmp_path / "out", status=1).err
    write_recording(tmp_path / "in" / "silent.ts", texts=[])
    assert "no captions" in cli("build", tmp_path / "in", "-o", tmp_path / "out", status=1).err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--fps", "0"], "--fps must be above 0"),
        (["--caption-delay", "soon"], "--caption-delay must be"),
        (["--language", "??"], "not a language"),
        (["--profile", "spark"], "Unknown profile spark"),
        (["--direct_num_worker=2"], "did you mean --direct_num_workers?"),
        (["--direct_running_mode", "multi_processing"], "must be in_memory"),
        (["--device", "cuda:99"], "--device cuda:99"),
        (["--weights", "nowhere.pth"], "nowhere.pth"),
    ],
)
def test_invalid_option_exits_with_usage_error(cli, tmp_path, flags, message):
    assert message in cli("build", write_recording(tmp_path / "a.ts"), "-o", tmp_path / "out", *flags, status=2).err
    assert not read_table_rows(tmp_path / "out", "recordings")


def test_non_empty_output_directory_is_rejected(cli, tmp_path):
    source = write_recording(tmp_path / "a.ts")
    assert "not a dataset" in cli("build", source, "-o", tmp_path, status=2).err
    assert list(tmp_path.iterdir()) == [source]


def test_explicit_caption_delay_shifts_turns_and_frame_windows(cli, tmp_path):
    source = write_recording(tmp_path / "a.ts", caption_duration=1)
    cli("build", source, "-o", tmp_path / "out", "--caption-delay", "2", "--no-thumbnails")
    turns = read_table_rows(tmp_path / "out", "turns")
    assert [turn["text"] for turn in turns] == generate_lines(0)[1:]
    assert [turn["start"] for turn in turns] == pytest.approx([0, 0.25, 1.25], abs=0.01)
    assert [turn["first_frame"] for turn in turns] == [0, 1, 3]
    assert read_table_rows(tmp_path / "out", "recordings")[0]["caption_delay"] == 2
    assert {frame["thumbnail"] for frame in read_table_rows(tmp_path / "out", "frames")} == {None}


def test_real_recordings_build_and_verify(cli, shared_data_directory, tmp_path):
    sources = [shared_data_directory / "recordings" / name for name in ("isdb-drama.ts", "friday.mp4")]
    cli("build", *sources, "-o", tmp_path / "out", "--fps", "0.25")
    recordings = {row["caption_source"]: row for row in read_table_rows(tmp_path / "out", "recordings")}
    assert recordings["arib"]["language"] == "ja"
    turns = read_table_rows(tmp_path / "out", "turns")
    assert sum(turn["recording_id"] == recordings["sidecar"]["recording_id"] for turn in turns) == 5
    cli("verify", tmp_path / "out")
