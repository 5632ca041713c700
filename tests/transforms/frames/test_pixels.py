import av
import cv2
import numpy as np
import pytest

from rensou.schemas.video import ImageGeometry
from rensou.transforms.frames import decode_span
from tests.support.media.videos import build_span, decode_frames

KR_KB = {"bt709": (0.2126, 0.0722), "bt601": (0.299, 0.114), "bt2020": (0.2627, 0.0593)}
X264_NAMES = {"bt709": "bt709", "bt601": "smpte170m", "bt2020": "bt2020nc"}


def encode_and_decode(path, planes, encoder_params, pix_fmt="yuv420p", configure_stream=lambda stream: None):
    height, width = planes[0].shape
    frame = av.VideoFrame(width, height, pix_fmt)
    for plane, values in zip(frame.planes, planes, strict=True):
        rows = np.frombuffer(plane, np.uint16 if "10" in pix_fmt else np.uint8).reshape(plane.height, -1)
        rows[:, : plane.width] = values if values.shape[0] == plane.height else values[::2, ::2]
    with av.open(str(path), "w") as output:
        stream = output.add_stream("libx264", 30, {"preset": "ultrafast", "x264-params": f"qp=4:{encoder_params}"})
        stream.codec_context.width, stream.codec_context.height, stream.codec_context.pix_fmt = width, height, pix_fmt
        configure_stream(stream)
        for frame.pts in range(8):
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return decode_frames(path, thumbnail_size=192)[0]


def build_grey_planes(luma):
    return [luma, np.full_like(luma, 128), np.full_like(luma, 128)]


@pytest.mark.parametrize(
    ("matrix", "is_signalled", "is_full_range", "bit_depth", "size"),
    [
        ("bt709", True, False, 8, (64, 64)),
        ("bt601", True, False, 8, (720, 1280)),
        ("bt709", True, True, 8, (64, 64)),
        ("bt2020", True, False, 10, (64, 64)),
        ("bt709", True, True, 10, (64, 64)),
        ("bt709", False, False, 8, (720, 1280)),
        ("bt601", False, False, 8, (64, 64)),
    ],
)
def test_rgb_conversion_uses_stream_colour_matrix_and_range(
    tmp_path, matrix, is_signalled, is_full_range, bit_depth, size
):
    red, green, blue = colour = np.array([220, 60, 30])
    kr, kb = KR_KB[matrix]
    luma = kr * red + (1 - kr - kb) * green + kb * blue
    chroma = np.array([(blue - luma) / (2 - 2 * kb), (red - luma) / (2 - 2 * kr)])
    values = [luma, *(128 + chroma)] if is_full_range else [16 + luma * 219 / 255, *(128 + chroma * 224 / 255)]
    planes = [np.full(size, round(value * 2 ** (bit_depth - 8))) for value in values]
    encoder_params = (
        f"fullrange={'on' if is_full_range else 'off'}" + f":colormatrix={X264_NAMES[matrix]}" * is_signalled
    )
    decoded_frame = encode_and_decode(
        tmp_path / "a.ts", planes, encoder_params, "yuv420p10le" if bit_depth == 10 else "yuv420p"
    )
    assert decoded_frame.pixels.dtype == np.uint8 and np.abs(decoded_frame.pixels - colour).max() <= 2
    thumbnail = cv2.imdecode(np.frombuffer(decoded_frame.thumbnail, np.uint8), cv2.IMREAD_COLOR)
    assert np.abs(thumbnail[..., ::-1] - colour).max() <= 6


@pytest.mark.parametrize(("encoder_params", "expected_level"), [("tff=1", 255), ("bff=1", 255), ("", 128)])
def test_interlaced_picture_yields_top_field(tmp_path, encoder_params, expected_level):
    luma = np.full((448, 224), 16)
    luma[::2] = 235
    assert encode_and_decode(
        tmp_path / "a.mp4", build_grey_planes(luma), encoder_params
    ).pixels.mean() == pytest.approx(expected_level, abs=2)


def test_scaling_uses_area_interpolation(tmp_path):
    luma = np.random.default_rng(0).integers(16, 236, (500, 700))
    expected = cv2.resize((luma - 16) * 255 / 219, (224, 224), interpolation=cv2.INTER_AREA)
    assert (
        np.abs(encode_and_decode(tmp_path / "a.mp4", build_grey_planes(luma), "").pixels[..., 1] - expected).mean()
        < 1.5
    )


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_display_matrix_is_applied(tmp_path, degrees, mirrored):
    luma = np.kron([[16, 90], [160, 235]], np.ones((32, 64), int))
    decoded_frame = encode_and_decode(
        tmp_path / "a.mp4",
        build_grey_planes(luma),
        "",
        configure_stream=lambda stream: stream.set_display_rotation(degrees, hflip=mirrored),
    )
    expected = np.rot90([[0, 86], [168, 255]], degrees // 90)[:, :: -1 if mirrored else 1]
    assert decoded_frame.pixels.flags.c_contiguous
    assert np.abs(decoded_frame.pixels[56::112, 56::112, 0] - expected).max() <= 2
    shape = cv2.imdecode(np.frombuffer(decoded_frame.thumbnail, np.uint8), cv2.IMREAD_COLOR).shape[:2]
    assert shape == ((192, 96) if degrees % 180 else (96, 192))


@pytest.mark.parametrize("filename", ["a.ts", "a.mp4", "a.mkv"])
def test_thumbnail_has_display_aspect_ratio(tmp_path, filename):
    decoded_frame = encode_and_decode(tmp_path / filename, build_grey_planes(np.full((108, 144), 99)), "sar=4/3:tff=1")
    assert cv2.imdecode(np.frombuffer(decoded_frame.thumbnail, np.uint8), cv2.IMREAD_COLOR).shape == (108, 192, 3)


@pytest.mark.parametrize(
    ("geometry", "expected_shape"),
    [
        (ImageGeometry(40, 30), (30, 40, 3)),
        (ImageGeometry(shorter_side=54), (54, 96, 3)),
        (ImageGeometry(shorter_side=500), (108, 192, 3)),
        (ImageGeometry(longer_side=64), (36, 64, 3)),
        (ImageGeometry(), (108, 192, 3)),
    ],
)
@pytest.mark.parametrize("degrees", [0, 90])
def test_geometry_applies_to_displayed_image(tmp_path, geometry, expected_shape, degrees):
    path, planes = tmp_path / "a.mp4", build_grey_planes(np.full((108, 144), 99))
    encode_and_decode(
        path, planes, "sar=4/3:tff=1", configure_stream=lambda stream: stream.set_display_rotation(degrees)
    )
    if degrees and not geometry.width:
        expected_shape = (expected_shape[1], expected_shape[0], 3)
    assert next(decode_span(str(path), build_span(str(path), 2), geometry=geometry)).pixels.shape == expected_shape


def test_large_thumbnail_has_source_detail_and_leaves_pixels_unchanged(tmp_path):
    path, luma = tmp_path / "a.mp4", np.tile(np.repeat([16, 235], 2), (360, 160))
    small_frame = encode_and_decode(path, build_grey_planes(luma), "")
    large_frame = decode_frames(path, thumbnail_size=640)[0]
    thumbnail = cv2.imdecode(np.frombuffer(large_frame.thumbnail, np.uint8), cv2.IMREAD_GRAYSCALE)
    assert np.abs(thumbnail - (luma - 16) * 255 / 219).mean() < 3
    assert np.array_equal(large_frame.pixels, small_frame.pixels)
