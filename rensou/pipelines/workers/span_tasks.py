"""The parts of a span's processing that run in a decoder subprocess. They import neither Beam nor the model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rensou.pipelines.workers.process import EmitCallback
from rensou.pipelines.workers.shared_memory import SharedMemory
from rensou.schemas.tables import POOL5_SIZE
from rensou.schemas.video import ImageGeometry, Span
from rensou.storage.dataset.frame_writer import write_frame_file
from rensou.storage.io import files
from rensou.transforms.frames import decode_span


class SharedFrame(NamedTuple):
    """A decoded frame whose pixels are in shared memory. The pixels of consecutive frames are adjacent."""

    frame_index: int
    time: float
    offset: int
    shape: tuple[int, ...]
    thumbnail: bytes | None


def decode_to_memory(
    emit: EmitCallback,
    memory: SharedMemory,
    path: str,
    span: Span,
    thumbnail_size: int | None,
    device: str,
    geometry: ImageGeometry,
) -> None:
    offset = 0
    for frame in decode_span(path, span, thumbnail_size, device, geometry):
        memory.get_array(offset, frame.pixels.shape, np.uint8)[:] = frame.pixels
        emit(SharedFrame(frame.frame_index, frame.time, offset, frame.pixels.shape, frame.thumbnail))
        offset += frame.pixels.nbytes


def write_span_file(emit: EmitCallback, memory: SharedMemory, frames: Sequence[SharedFrame], output_path: str) -> None:
    """Write `frames` and their features, which start at offset 0 of `memory`.

    An OSError is emitted instead of raised, because the pool would attribute it to the recording.
    """
    try:
        with files.open_output(output_path) as file:
            write_frame_file(
                file,
                [frame.frame_index for frame in frames],
                [frame.time for frame in frames],
                memory.get_array(0, (len(frames), POOL5_SIZE), np.float16),
                [frame.thumbnail for frame in frames],
            )
    except OSError as error:
        emit(error)
