"""Data for the report's bar charts and histograms."""

import functools
import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from rensou.storage.dataset.reader import Dataset
from rensou.web.pair_statistics import THREAD_COUNT

_MAX_BAR_COUNT, _MAX_BIN_COUNT = 9, 30
_MAX_WORD_COUNT, _MAX_DECISECONDS = 1000, 6000  # longer turns are clipped to these values


class ChartBar(NamedTuple):
    label: str
    frequency: int
    relative_size: float  # `frequency` divided by the chart's maximum
    fraction: float  # `frequency` divided by the chart's total


@dataclass(frozen=True)
class Histogram:
    bars: list[ChartBar]
    ticks: list[str]  # the axis label of each bar; mostly empty
    median: float
    has_range_bins: bool  # whether a bin covers more than one value


def build_bar_chart(counts: Mapping[str, int]) -> list[ChartBar]:
    """Return bars in descending order. Categories beyond _MAX_BAR_COUNT are merged into the last bar."""
    rows = sorted(counts.items(), key=lambda row: -row[1])
    if len(rows) > _MAX_BAR_COUNT:
        tail = rows[_MAX_BAR_COUNT - 1 :]
        rows[_MAX_BAR_COUNT - 1 :] = [(f"{len(tail):,} others", sum(count for _, count in tail))]
    return scale_bars(rows)


def scale_bars(rows: list[tuple[str, int]]) -> list[ChartBar]:
    counts = [count for _, count in rows]
    return [ChartBar(label, count, count / max(counts), count / sum(counts)) for label, count in rows]


def build_turn_length_histograms(dataset: Dataset) -> tuple[Histogram, Histogram] | None:
    """Return histograms of turn length in words and in seconds, or None if `dataset` has no turns."""
    word_frequencies = np.zeros(_MAX_WORD_COUNT + 1, np.int64)
    duration_frequencies = np.zeros(_MAX_DECISECONDS + 1, np.int64)
    # Shards are read individually: with thousands of small files, pyarrow's scanner takes over twice as long.
    recording_ids = [key for key, entry in dataset.entries.items() if entry.get_row_count("turns")]
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        for word_counts, deciseconds in pool.map(functools.partial(_read_turn_lengths, dataset), recording_ids):
            np.add.at(word_frequencies, word_counts, 1)
            np.add.at(duration_frequencies, deciseconds, 1)
    if not word_frequencies.any():
        return None
    return _build_histogram(word_frequencies, 1), _build_histogram(duration_frequencies, 10)


def _read_turn_lengths(dataset: Dataset, recording_id: str) -> tuple[NDArray[np.int16], NDArray[np.int16]]:
    turns = dataset.read_shard("turns", recording_id, ["tokens", "start", "end"])
    word_counts = np.minimum(pc.list_value_length(turns["tokens"]).to_numpy(), _MAX_WORD_COUNT)
    deciseconds = np.rint((turns["end"].to_numpy() - turns["start"].to_numpy()) * 10).clip(0, _MAX_DECISECONDS)
    return word_counts.astype(np.int16), deciseconds.astype(np.int16)


def _build_histogram(frequencies: NDArray[np.int64], steps_per_unit: int) -> Histogram:
    """Bin `frequencies` up to the 99th percentile, with a bin width from the 1-2-5 series and an open last bin."""
    median, percentile_99 = np.searchsorted(np.cumsum(frequencies), np.array([0.5, 0.99]) * frequencies.sum()).tolist()
    candidate_widths = (base * 10**power for power in range(4) for base in (1, 2, 5))
    bin_width = next(width for width in candidate_widths if width * _MAX_BIN_COUNT > percentile_99)
    bin_count = max(math.ceil((percentile_99 + 1) / bin_width) + 1, 10)
    bin_starts = np.arange(0, min(bin_count * bin_width, len(frequencies)), bin_width)
    start_labels = [f"{start / steps_per_unit:g}" for start in bin_starts]
    labels = [
        label if bin_width == 1 else f"{label} to {(start + bin_width - 1) / steps_per_unit:g}"
        for label, start in zip(start_labels, bin_starts, strict=True)
    ]
    labels[-1] = f"{start_labels[-1]} or more"
    ticks = [label if index % 5 == 0 else "" for index, label in enumerate(start_labels)]
    bars = scale_bars(list(zip(labels, np.add.reduceat(frequencies, bin_starts).tolist(), strict=True)))
    return Histogram(bars, ticks, median / steps_per_unit, bin_width > 1)
