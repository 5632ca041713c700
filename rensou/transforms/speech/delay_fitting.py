"""Assigns a delay to every caption line, from the anchors of some of them.

The lines are divided into stretches of constant delay. A stretch that is in time is not shifted. In any other, a line
with a clearly different anchor of its own takes that delay, because live captions lag by varying amounts.
"""

from collections.abc import Sequence
from itertools import groupby, pairwise
from statistics import median
from typing import NamedTuple

import numpy as np

from rensou.transforms.speech.anchors import MAX_DELAY, MIN_DELAY, Anchor, CaptionLine

IN_TIME_TOLERANCE = 1.0  # seconds; a smaller delay is within measurement error and normal captioning error

_CANDIDATE_DELAYS = np.arange(MIN_DELAY, MAX_DELAY + 0.25, 0.25)
_MAX_JITTER = 3.0  # seconds by which a line's delay may differ from its stretch's
_MEASUREMENT_ERROR = 0.4  # seconds; a line whose anchor is closer than this to its stretch's delay takes the latter
# A change of delay costs more than one line can score, so that one chance match cannot start a stretch.
_MAX_LINE_SCORE, _MAX_CHANGE_COST, _CHANGE_COST_PER_SECOND = 4.0, 5.0, 3.0
_MIN_UNIFORM_RATIO = 0.95
_CHARACTER_BYTES_PER_SECOND = 20  # of UTF-8, at a typical speech rate in both Japanese and English


class Stretch(NamedTuple):
    """Consecutive anchored lines with about the same delay."""

    delay: float
    anchors: list[Anchor]  # at most one per line, in order


def find_stretches(anchors: Sequence[Anchor]) -> list[Stretch]:
    """Segment `anchors` by the Viterbi path through their lines, and discard the anchors that are far from it."""
    line_anchors = [list(group) for _, group in groupby(sorted(anchors), lambda anchor: anchor.line_index)]
    stretches = []
    path = _find_delay_path(line_anchors)
    for path_delay, group in groupby(zip(path, line_anchors, strict=True), lambda step: step[0]):
        inliers = [
            min(candidates, key=lambda anchor: anchor.position)
            for _, own_anchors in group
            if (candidates := [anchor for anchor in own_anchors if abs(anchor.delay - path_delay) <= _MAX_JITTER])
        ]
        if inliers:
            stretches.append(Stretch(median(anchor.delay for anchor in inliers), inliers))
    return stretches


def has_uniform_delay(stretches: Sequence[Stretch]) -> bool:
    """Return True if `stretches` are all in time, or if one delay corrects nearly all of their lines."""
    if all(abs(stretch.delay) < IN_TIME_TOLERANCE for stretch in stretches):
        return True
    delays = np.array([anchor.delay for stretch in stretches for anchor in stretch.anchors])
    is_corrected = np.abs(delays - np.median(delays)) <= IN_TIME_TOLERANCE
    stretch_spread = np.ptp([stretch.delay for stretch in stretches])
    return bool(stretch_spread <= IN_TIME_TOLERANCE and is_corrected.mean() >= _MIN_UNIFORM_RATIO)


def assign_line_delays(lines: Sequence[CaptionLine], stretches: Sequence[Stretch]) -> list[float]:
    """Return the seconds to subtract from each of `lines`. `stretches` must not be empty."""
    boundaries = [0, *(_find_first_line(lines, *neighbours) for neighbours in pairwise(stretches)), len(lines)]
    delays = [0.0] * len(lines)
    for stretch, (first, end) in zip(stretches, pairwise(boundaries), strict=True):
        if abs(stretch.delay) >= IN_TIME_TOLERANCE:
            delays[first:end] = [round(stretch.delay, 2)] * (end - first)
            for anchor in stretch.anchors:
                if abs(anchor.delay - stretch.delay) > _MEASUREMENT_ERROR:
                    delays[anchor.line_index] = round(anchor.delay, 2)
    return delays


def _find_delay_path(line_anchors: Sequence[Sequence[Anchor]]) -> list[float]:
    change_costs = np.minimum(
        _CHANGE_COST_PER_SECOND * np.abs(_CANDIDATE_DELAYS[:, None] - _CANDIDATE_DELAYS), _MAX_CHANGE_COST
    )
    scores, predecessors = np.zeros(len(_CANDIDATE_DELAYS)), []
    for anchors in line_anchors:
        delays, weights = np.array([(anchor.delay, anchor.weight) for anchor in anchors]).T
        # A triangular kernel centres the peak on its anchors.
        closeness = np.maximum(1 - np.abs(_CANDIDATE_DELAYS[:, None] - delays) / _MAX_JITTER, 0)
        transition_scores = scores - change_costs  # (state, previous state)
        predecessors.append(transition_scores.argmax(axis=1).astype(np.int16))
        scores = transition_scores.max(axis=1) + (closeness * np.minimum(weights, _MAX_LINE_SCORE)).max(axis=1)
    state, path = int(scores.argmax()), []
    for previous_states in reversed(predecessors):
        path.append(float(_CANDIDATE_DELAYS[state]))
        state = previous_states[state]
    return path[::-1]


def _find_first_line(lines: Sequence[CaptionLine], previous: Stretch, stretch: Stretch) -> int:
    """Return the index of the line that starts `stretch`, among the unanchored lines that follow `previous`.

    Captions pause where their delay increases, and come faster than the speech where it decreases.
    """

    def compute_pause(index: int) -> float:
        line = lines[index - 1]
        return lines[index].start - line.start - len(line.text.encode()) / _CHARACTER_BYTES_PER_SECOND

    indices = range(previous.anchors[-1].line_index + 1, stretch.anchors[0].line_index + 1)
    return (max if stretch.delay > previous.delay else min)(indices, key=compute_pause)
