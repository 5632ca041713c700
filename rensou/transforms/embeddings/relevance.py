"""Visual relevance: how much better a turn's text matches its own frames than the recording's other frames."""

import statistics
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

# Larger recordings are compared with an evenly spaced sample, so that the time is linear in their length.
_MAX_REFERENCE_FRAMES = 1024
# Added in quadrature to the standard deviation of the cosines, which is about 0.027 across unrelated photographs.
# Without it, compression noise in a static shot would give extreme scores.
_MIN_DEVIATION = 0.02


def compute_relevance(
    text_embeddings: NDArray[np.floating], windows: Sequence[slice], frame_embeddings: NDArray[np.floating]
) -> list[float | None]:
    """Score each turn of one recording.

    A raw cosine is not comparable across turns, because some sentences are closer than others to every picture. The
    mean cosine of a turn's own frames is therefore standardised by its cosines to the other frames.

    Args:
        text_embeddings: Shape (turns, width).
        windows: For each turn, its rows of `frame_embeddings`.
        frame_embeddings: Shape (frames, width), for all stored frames of the recording.

    Returns:
        For each turn, the normal CDF of that z-score: 0.5 is chance. None if the turn has no frames, or has them all.
    """
    frame_count = len(frame_embeddings)
    reference_rows = np.linspace(0, frame_count - 1, min(frame_count, _MAX_REFERENCE_FRAMES)).round().astype(int)
    reference = _normalise_rows(frame_embeddings[reference_rows])
    scores: list[float | None] = []
    for text, window in zip(_normalise_rows(text_embeddings), windows, strict=True):
        own_cosines = _normalise_rows(frame_embeddings[window]) @ text
        other_cosines = (reference @ text)[(reference_rows < window.start) | (reference_rows >= window.stop)]
        if len(own_cosines) and len(other_cosines):
            chance = statistics.NormalDist(other_cosines.mean(), np.hypot(other_cosines.std(), _MIN_DEVIATION))
            scores.append(chance.cdf(float(own_cosines.mean())))
        else:
            scores.append(None)
    return scores


def _normalise_rows(vectors: NDArray[np.floating]) -> NDArray[np.float32]:
    rows = vectors.astype(np.float32)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
    return rows
