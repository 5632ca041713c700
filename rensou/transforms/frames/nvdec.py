"""Decoding with NVDEC on an NVIDIA GPU: when it is used, how its output is verified, and the software fallback."""

import functools
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

import av
import numpy as np
from av.codec.hwaccel import HWAccel, hwdevices_available

from rensou.schemas.video import DecodeChain, DecodedFrame

DecodeFunction = Callable[[Sequence[DecodeChain], HWAccel | None], Iterator[DecodedFrame]]

_LOGGER = logging.getLogger(__name__)

# These codecs are bit-exact across decoders, and slow in software. MPEG-2 is neither.
_NVDEC_CODECS = ("h264", "hevc", "vp9")
# Isolated key pictures underuse the GPU's pipeline, and small pictures decode faster than their device-to-host copy.
_MIN_CHAIN_PICTURES = 4
_MIN_PICTURE_BYTES = 8_000
_PROBE_FRAME_COUNT = 3  # enough to include predicted pictures
_MAX_PIXEL_DIFFERENCE = 2  # the scaler rounds NVDEC's NV12 and the software decoder's planar output differently


def select_hwaccel(chains: Sequence[DecodeChain], device: str) -> HWAccel | None:
    """Return the hardware accelerator for `chains` on `device`, or None for software decoding."""
    device_type, _, device_index = device.partition(":")
    device_index = device_index or "0"
    if device_type == "cuda" and is_faster_on_gpu(chains) and _is_nvdec_available(chains[0].config.codec, device_index):
        return _create_hwaccel(device_index)
    return None


def is_faster_on_gpu(chains: Sequence[DecodeChain]) -> bool:
    return (
        all(chain.config.codec in _NVDEC_CODECS for chain in chains)
        and fmean(len(chain.pictures) for chain in chains) >= _MIN_CHAIN_PICTURES
        and fmean(picture.size for chain in chains for picture in chain.pictures) >= _MIN_PICTURE_BYTES
    )


def decode_with_fallback(
    chains: Sequence[DecodeChain], decode: DecodeFunction, hwaccel: HWAccel
) -> Iterator[DecodedFrame]:
    """Yield the frames of `chains` from `hwaccel` up to its first failure, and the remaining ones from software."""
    for _, group in itertools.groupby(chains, lambda chain: chain.config.sequence_header):
        same_format_chains = list(group)
        pending_indices = {index for chain in same_format_chains for index in _list_frame_indices(chain)}
        try:
            for frame in _decode_and_verify(same_format_chains, decode, hwaccel):
                pending_indices.remove(frame.frame_index)
                yield frame
        except Exception as error:  # if the file is the cause, software decoding raises the error again
            _LOGGER.warning("NVDEC failed (%s); decoding %d frames in software.", error, len(pending_indices))
        if remaining_chains := [
            chain for chain in same_format_chains if not pending_indices.isdisjoint(_list_frame_indices(chain))
        ]:
            yield from (frame for frame in decode(remaining_chains, None) if frame.frame_index in pending_indices)


def _decode_and_verify(
    chains: Sequence[DecodeChain], decode: DecodeFunction, hwaccel: HWAccel
) -> Iterator[DecodedFrame]:
    """Yield the frames from `hwaccel`. Raise ValueError if the first differ from software, or one is missing."""
    frames = decode(chains, hwaccel)
    probe_frames = list(itertools.islice(frames, _PROBE_FRAME_COUNT))
    for frame, expected in zip(probe_frames, itertools.islice(decode(chains, None), _PROBE_FRAME_COUNT), strict=True):
        if (difference := np.abs(frame.pixels.astype(np.int16) - expected.pixels).max()) > _MAX_PIXEL_DIFFERENCE:
            raise ValueError(f"frame {frame.frame_index} differs from software decoding by up to {difference} levels")
    frames = itertools.chain(probe_frames, frames)
    for expected_index in sorted(index for chain in chains for index in _list_frame_indices(chain)):
        next_frame = next(frames, None)
        if next_frame is None or next_frame.frame_index != expected_index:
            raise ValueError(f"frame {expected_index} was not decoded")
        yield next_frame


def _list_frame_indices(chain: DecodeChain) -> list[int]:
    return [picture.frame_index for picture in chain.pictures if picture.frame_index is not None]


def _create_hwaccel(device_index: str) -> HWAccel:
    # The software fallback handles profiles that the GPU does not support, such as 4:2:2.
    return HWAccel("cuda", device=device_index, allow_software_fallback=True)


@functools.cache
def _is_nvdec_available(codec: str, device_index: str) -> bool:
    """Probe by opening the device, because PyAV's wheel lists CUDA even if no driver is installed."""
    if "cuda" not in hwdevices_available():
        return False
    try:
        return av.CodecContext.create(codec, "r", _create_hwaccel(device_index)).is_hwaccel
    except (av.FFmpegError, RuntimeError, NotImplementedError) as error:
        _LOGGER.warning("NVDEC is unavailable on cuda:%s (%s); decoding %s in software.", device_index, error, codec)
        return False
