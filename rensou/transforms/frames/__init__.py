"""Selects a recording's frames, and decodes only the pictures that they require.

FFmpeg is imported lazily, because selection and planning do not need it.
"""

from collections.abc import Iterator

from rensou.schemas.video import VGG16_GEOMETRY, DecodedFrame, ImageGeometry, Span
from rensou.transforms.frames.candidates import select_candidates
from rensou.transforms.frames.spans import plan_span, plan_stored_frames

__all__ = ["decode_images", "decode_span", "plan_span", "plan_stored_frames", "select_candidates"]


def decode_span(
    path: str,
    span: Span,
    thumbnail_size: int | None = None,
    device: str = "cpu",
    geometry: ImageGeometry = VGG16_GEOMETRY,
) -> Iterator[DecodedFrame]:
    """Decode the frames of a span as input for a model.

    Args:
        path: Local path or URL of the recording.
        span: The result of `plan_span` or `plan_stored_frames`.
        thumbnail_size: The longer side of each frame's JPEG thumbnail, or None for no thumbnails.
        device: "cpu", or a CUDA device on which NVDEC is used if it is faster.
        geometry: The size of the pixels.

    Returns:
        An iterator over the frames in presentation order, omitting those with decoding errors.

    Raises:
        InputError: During iteration, if the file is unreadable or has changed since it was demuxed.
    """
    from rensou.transforms.frames.decode import decode_chains
    from rensou.transforms.frames.pixels import FrameConverter

    return decode_chains(path, span.chains, FrameConverter(geometry, thumbnail_size), device)


def decode_images(path: str, span: Span, max_size: int | None = None) -> Iterator[DecodedFrame]:
    """Like `decode_span`, but yield images at their display size, reduced to at most `max_size` on the longer side."""
    return decode_span(path, span, geometry=ImageGeometry(longer_side=max_size, resample="bicubic"))
