"""Converts a decoded frame to RGB pixels of a given geometry, and to a JPEG thumbnail."""

import math
from typing import cast

import av

from rensou.schemas.video import ImageGeometry
from rensou.transforms.frames.scaling import FrameScaler, Image, Size, get_display_size

# Thumbnails no larger than VGG16's input are only viewed. Larger ones are also input for other models.
_SMALL_THUMBNAIL_QUALITY, _LARGE_THUMBNAIL_QUALITY = 70, 90


class FrameConverter:
    def __init__(self, geometry: ImageGeometry, thumbnail_size: int | None) -> None:
        self._geometry, self._thumbnail_size = geometry, thumbnail_size
        self._scaler, self._thumbnail_scaler = FrameScaler(geometry.resample), FrameScaler("bicubic")

    def convert_frame(self, frame: av.VideoFrame, pixel_aspect: float) -> tuple[Image, bytes | None]:
        """Return the pixels of `frame`, and its thumbnail if `thumbnail_size` is set."""
        display_size = get_display_size(frame, pixel_aspect)
        pixels = self._scaler.scale_frame(frame, _get_output_size(display_size, self._geometry))
        if not self._thumbnail_size:
            return pixels, None
        size = _multiply_size(display_size, self._thumbnail_size / max(display_size))
        if self._thumbnail_size > min(pixels.shape[:2]):
            return pixels, encode_jpeg(self._thumbnail_scaler.scale_frame(frame, size), _LARGE_THUMBNAIL_QUALITY)
        import cv2

        thumbnail = cast(Image, cv2.resize(pixels, size, interpolation=cv2.INTER_AREA))
        return pixels, encode_jpeg(thumbnail, _SMALL_THUMBNAIL_QUALITY)


def encode_jpeg(image: Image, quality: int) -> bytes:
    import cv2  # imported lazily: it takes 0.1 s, and a dataset without thumbnails does not need it

    _, data = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])
    return data.tobytes()


def _get_output_size(display_size: tuple[float, float], geometry: ImageGeometry) -> Size:
    if geometry.width and geometry.height:
        return geometry.width, geometry.height
    shorter_side, longer_side = geometry.shorter_side or math.inf, geometry.longer_side or math.inf
    return _multiply_size(display_size, min(1, shorter_side / min(display_size), longer_side / max(display_size)))


def _multiply_size(size: tuple[float, float], factor: float) -> Size:
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))
