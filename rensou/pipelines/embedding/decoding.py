"""The part of embedding that runs in a decoder subprocess. It imports neither Beam nor the model."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rensou.pipelines.workers.process import EmitCallback
from rensou.storage.dataset.catalogue import CatalogueEntry
from rensou.transforms.demux import demux_recording
from rensou.transforms.frames import plan_stored_frames
from rensou.transforms.media.source import find_source_problem


def emit_source_plan(
    emit: EmitCallback, entry: CatalogueEntry, span_frames: Sequence[tuple[NDArray[np.int32], NDArray[np.float64]]]
) -> None:
    """Emit heartbeats, and last a Span for each (frame indices, times), or the reason why the file is unusable."""
    if problem := find_source_problem(entry, on_progress=lambda: emit(None)):
        emit(problem)
    else:
        index = demux_recording(entry.source.path, entry.metadata.service, emit).index
        emit([plan_stored_frames(index, indices.tolist(), times.tolist()) for indices, times in span_frames])
