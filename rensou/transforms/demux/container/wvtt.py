"""Extracts the cues from the samples of a WebVTT track in MP4 (ISO/IEC 14496-30), which FFmpeg does not decode."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from rensou.schemas.captions import CaptionPacket

_HEADER_SIZE = 8
_SAMPLE_BOX_TYPES = (b"vttc", b"vtte", b"vtta")  # a cue, an interval without cues, a comment
_MAX_ROUNDING_ERROR = 0.002  # seconds


def is_webvtt_sample(data: bytes) -> bool:
    return data[4:_HEADER_SIZE] in _SAMPLE_BOX_TYPES


def extract_cues(samples: Iterable[CaptionPacket]) -> list[CaptionPacket]:
    """Return one packet per cue. Samples do not overlap, so a cue is repeated in each consecutive one that it spans."""
    cues: list[CaptionPacket] = []
    active_indices: dict[bytes, int] = {}  # a cue box of the previous sample -> its index in `cues`
    for sample in samples:
        previous_indices, active_indices = active_indices, {}
        for cue_box in _iter_boxes(sample.data, b"vttc"):
            # The cue time box of a cue with timestamps differs between its samples.
            payload = b"".join(_iter_boxes(cue_box, b"payl"))
            identity = b"".join([*_iter_boxes(cue_box, b"vsid"), *_iter_boxes(cue_box, b"iden"), payload])
            index = previous_indices.get(identity)
            if index is not None and sample.time - (cues[index].end or 0) <= _MAX_ROUNDING_ERROR:
                cues[index] = replace(cues[index], end=sample.end)
            else:
                index = len(cues)
                cues.append(replace(sample, data=payload))
            active_indices[identity] = index
    return cues


def _iter_boxes(data: bytes, box_type: bytes) -> Iterator[bytes]:
    """Yield the body of each box of `box_type` in `data`."""
    offset = 0
    while (size := int.from_bytes(data[offset : offset + 4])) >= _HEADER_SIZE:
        if data[offset + 4 : offset + _HEADER_SIZE] == box_type:
            yield data[offset + _HEADER_SIZE : offset + size]
        offset += size
