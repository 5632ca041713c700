import pickle
import shutil
import subprocess
import sys

import datasets
import numpy as np
import pytest

import rensou
from rensou.schemas.errors import InputError
from tests.support.datasets.media_datasets import hide_file, media  # noqa: F401
from tests.support.media.media_recordings import BEEP_OFFSET, assert_picture_matches, get_beep_frequency, measure_beep

# ruff: noqa: F811


def get_pairs(media, genre):
    return [pair for pair in rensou.open_dataset(media.dataset) if pair.row["genre"] == genre]


def test_slices_select_the_same_pairs_as_on_a_list(media):
    dataset = rensou.open_dataset(media.dataset)
    utterances = [pair.utterance for pair in dataset]
    assert len(utterances) == 8
    for index in (slice(2, 7), slice(None, None, -3), slice(-2, 99), slice(5, 2)):
        assert [pair.utterance for pair in dataset[index]] == utterances[index]
    assert pickle.loads(pickle.dumps(dataset[np.int64(-1)])).utterance == utterances[-1]


@pytest.mark.parametrize(("seed", "genre"), [(0, "news"), (1, "drama")])
def test_pair_reads_its_frames_and_audio_from_the_recording(media, seed, genre):
    pair = get_pairs(media, genre)[1]
    for response, window in ((False, pair.window), (True, pair.response_window)):
        images = pair.read_images(response=response)
        assert [image.shape for image in images] == [(96, 160, 3)] * len(window.times)
        for image, time in zip(images, window.times, strict=True):
            assert_picture_matches(image, seed, time)
        onset, frequency = measure_beep(pair.read_audio(response=response))
        assert onset == pytest.approx(BEEP_OFFSET, abs=0.05)
        assert frequency == pytest.approx(get_beep_frequency(1 + response), abs=10)
    assert pair.read_images(max_size=80)[0].shape == (48, 80, 3)


def test_context_is_the_preceding_turns_of_the_same_recording(media):
    pairs = get_pairs(media, "news")
    assert [turn["text"] for turn in pairs[3].read_context(2)] == [pairs[1].utterance, pairs[2].utterance]
    assert [turn["turn"] for turn in pairs[3].read_context(99)] == [0, 1, 2]
    assert pairs[0].read_context() == pairs[3].read_context(0) == []


def test_moved_recording_is_read_from_source_and_another_file_is_refused(media, tmp_path):
    pair, path = get_pairs(media, "news")[0], media.recordings[0]
    expected, moved_path = pair.read_audio(), shutil.copy(path, tmp_path / "moved.ts")
    with hide_file(path):
        with pytest.raises(InputError, match=r"private-news\.ts: The recording does not exist.*`source`"):
            pair.read_images()
        assert np.array_equal(pair.read_audio(source=moved_path), expected)
    with pytest.raises(InputError, match="not the recording"):
        pair.read_audio(source=media.recordings[1])


def test_thumbnails_are_images_in_hugging_face_datasets(media, tmp_path):
    frames = datasets.load_dataset(str(media.dataset), "frames", split="train", cache_dir=tmp_path / "cache")
    assert isinstance(frames.features["thumbnail"], datasets.Image)
    assert_picture_matches(np.asarray(frames[0]["thumbnail"]), 0, frames[0]["time"])


def test_reading_imports_neither_beam_nor_torch_and_ffmpeg_only_for_recordings(media):
    script = """if True:
        import sys, rensou
        pair = rensou.open_dataset(sys.argv[1])[:2][1]
        pair.read_context()
        assert "av" not in sys.modules
        pair.read_images(), pair.read_audio()
        assert not {"apache_beam", "torch"} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", script, media.dataset], check=True)
