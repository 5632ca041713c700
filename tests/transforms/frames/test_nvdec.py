"""The NVDEC tests without a GPU simulate it with a software decoder whose output is altered."""

import av
import numpy as np
import pytest

from rensou.schemas.errors import InputError
from rensou.transforms.frames import decode, decode_span, nvdec
from tests.support.media.videos import build_span, decode_frames, encode_video, write_file


def fail_on_open(frames):
    raise av.error.ExternalError(-542398533, "CUDA_ERROR_OUT_OF_MEMORY")


def fail_midway(frames):
    yield from frames[:7]
    raise RuntimeError("Failed to transfer the frame")


def drop_one_frame(frames):
    return frames[:8] + frames[9:]


def drop_last_frame(frames):
    return frames[:-1]


def drop_all_frames(frames):
    return []


def corrupt_predicted_frames(frames):
    return [frames[0], *(frame._replace(pixels=frame.pixels[::-1]) for frame in frames[1:])]


@pytest.fixture
def simulate_nvdec(monkeypatch):
    """A function that makes NVDEC yield `alter(frames)`. It returns the indices of frames decoded in software."""
    decode_frames, software_indices = decode._decode_with_accelerator, []

    def apply_patches(alter):
        def decode_with_fake(path, converter, chains, hwaccel):
            frames = decode_frames(path, converter, chains, None)
            if hwaccel:
                yield from alter(list(frames))
            else:
                yield from (software_indices.append(frame.frame_index) or frame for frame in frames)

        monkeypatch.setattr(nvdec, "select_hwaccel", lambda _, device: device != "cpu")
        monkeypatch.setattr(decode, "_decode_with_accelerator", decode_with_fake)
        return software_indices

    return apply_patches


def assert_same_frames(actual_frames, expected_frames, tolerance=0):
    for actual, expected in zip(actual_frames, expected_frames, strict=True):
        assert actual.frame_index == expected.frame_index
        assert np.abs(actual.pixels.astype(int) - expected.pixels).max() <= tolerance


@pytest.mark.parametrize(
    "alter", [fail_on_open, fail_midway, drop_one_frame, drop_last_frame, drop_all_frames, corrupt_predicted_frames]
)
def test_nvdec_failure_falls_back_to_software(tmp_path, simulate_nvdec, caplog, alter):
    path = write_file(tmp_path, encode_video("libx264", gop_size=90))
    expected = decode_frames(path)
    simulate_nvdec(alter)
    assert_same_frames(decode_span(path, build_span(path, 2), device="cuda:0"), expected)
    assert "NVDEC failed" in caplog.text


def test_working_nvdec_needs_software_only_for_probe_of_each_format(tmp_path, simulate_nvdec, caplog):
    second_part = encode_video("libx264", frames=range(180, 360), gop_size=90, size=(96, 96))
    path = write_file(tmp_path, encode_video("libx264", gop_size=90) + second_part)
    expected = decode_frames(path)
    software_indices = simulate_nvdec(list)
    assert_same_frames(decode_span(path, build_span(path, 2), device="cuda:0"), expected)
    assert (software_indices, caplog.messages) == ([0, 1, 2, 12, 13, 14], [])


def test_unreadable_file_is_still_an_input_error(tmp_path, simulate_nvdec):
    path = write_file(tmp_path, encode_video("libx264", gop_size=90))
    simulate_nvdec(list)
    with pytest.raises(InputError, match="cannot be read"):
        list(decode_span(path + ".missing", build_span(path, 2), device="cuda:0"))


def test_nvdec_is_selected_only_for_long_chains_of_supported_codecs(tmp_path, monkeypatch):
    monkeypatch.setattr(nvdec, "_MIN_PICTURE_BYTES", 0)
    spans = {
        (codec, gop): build_span(write_file(tmp_path, encode_video(codec, gop_size=gop)), 2, range(8))
        for codec, gop in [("libx264", 90), ("libx264", 15), ("mpeg2video", 90)]
    }
    assert [key for key, span in spans.items() if nvdec.is_faster_on_gpu(span.chains)] == [("libx264", 90)]
    assert nvdec.select_hwaccel(spans["libx264", 90].chains, "cpu") is None


@pytest.mark.parametrize("container", ["mpegts", "mp4"])
@pytest.mark.parametrize("device", ["cuda:0", "cuda:99"], ids=["nvdec", "software-fallback"])
def test_cuda_device_output_matches_cpu_output(tmp_path, monkeypatch, caplog, container, device):
    monkeypatch.setattr(nvdec, "_MIN_PICTURE_BYTES", 0)
    path = write_file(tmp_path, encode_video("libx264", container, gop_size=90))
    span = build_span(path, 2)
    if device == "cuda:0" and nvdec.select_hwaccel(span.chains, device) is None:
        pytest.skip("NVDEC is unavailable")
    assert_same_frames(decode_span(path, span, device=device), decode_frames(path), tolerance=1)
    assert "NVDEC failed" not in caplog.text
