"""zimg, through ffmpeg's zscale filter, is the independent implementation of the transfer functions."""

import shutil
import subprocess

import cv2
import numpy as np
import pytest

from tests.support.media.videos import decode_frames

pytestmark = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg executable")

TRANSFERS = ["arib-std-b67", "smpte2084"]
LINEAR_RGB = "npl=203:agamma=0"  # 1.0 is HDR reference white


def run_ffmpeg(*arguments, data=None):
    return subprocess.run(["ffmpeg", "-v", "error", *arguments], input=data, capture_output=True, check=True).stdout


def create_gradient(max_light):
    """Return smooth linear-light RGB from 0 to `max_light`."""
    colours = np.random.default_rng(0).random((5, 5, 3), np.float32) ** 3
    return max_light * cv2.resize(colours, (224, 224))


def encode_hdr_video(path, light, transfer, primaries="bt2020", input_primaries="bt2020"):
    planes = light[..., [1, 2, 0]].transpose(2, 0, 1).tobytes()
    conversion = f"zscale=tin=linear:pin={input_primaries}:t={transfer}:p={primaries}:m=bt2020nc:r=tv:{LINEAR_RGB}"
    run_ffmpeg(
        *("-f", "rawvideo", "-pix_fmt", "gbrpf32le", "-s", "224x224", "-i", "-"),
        *("-vf", f"{conversion},format=yuv444p10le", "-c:v", "libx264", "-preset", "ultrafast", "-qp", "1"),
        *("-color_trc", transfer, "-color_primaries", primaries, "-colorspace", "bt2020nc", path),
        data=planes * 3,
    )
    return path


@pytest.mark.parametrize("primaries", ["bt2020", "bt709"])
@pytest.mark.parametrize("transfer", TRANSFERS)
def test_pixels_match_ffmpeg_tone_mapping(tmp_path, transfer, primaries):
    path = encode_hdr_video(tmp_path / "a.mp4", create_gradient(4), transfer, primaries, "bt709")
    filters = (
        f"zscale=t=linear:{LINEAR_RGB},format=gbrpf32le,zscale=p=bt709,"
        f"tonemap=mobius:param=0.8:peak={1000 / 203}:desat=0,zscale=t=bt709:r=pc,format=gbrp,format=rgb24"
    )
    data = run_ffmpeg("-i", path, "-vf", filters, "-frames:v", "1", "-f", "rawvideo", "-")
    errors = np.abs(decode_frames(path)[0].pixels.astype(int) - np.frombuffer(data, np.uint8).reshape(224, 224, 3))
    assert errors.mean() < 1 and np.percentile(errors, 99) <= 3


@pytest.mark.parametrize("name", ["a.ts", "a.mkv"])
@pytest.mark.parametrize("transfer", TRANSFERS)
def test_sdr_shadows_and_midtones_survive_conversion_to_hdr(tmp_path, transfer, name):
    light = create_gradient(0.8)
    frame = decode_frames(encode_hdr_video(tmp_path / name, light, transfer, input_primaries="bt709"))[0]
    assert np.abs(frame.pixels - 255 * light ** (1 / 2.4)).mean() < 1


def test_light_above_peak_and_outside_gamut_is_clipped(tmp_path):
    light = np.zeros((224, 224, 3), np.float32)
    light[:112], light[112:, :, 1] = 40, 40
    pixels = decode_frames(encode_hdr_video(tmp_path / "a.mp4", light, "smpte2084"))[0].pixels
    np.testing.assert_allclose(pixels[[50, 170], 0], [[255, 255, 255], [0, 255, 0]], atol=1)
