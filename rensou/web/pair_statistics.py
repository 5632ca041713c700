"""The report's statistics over all pairs: speaker change probabilities, and visual relevance."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rensou.storage.dataset.reader import Dataset
from rensou.transforms.selection import list_relevance_encoders, read_relevance

UNKNOWN_GENRE = "unknown"
THREAD_COUNT = 4  # mainly to overlap object-store latency

_PROBABILITY_EDGES = (0.2, 0.5, 0.8)
_SPEAKER_CHANGE_LABELS = (
    *("below 0.2", "0.2 to 0.5", "0.5 to 0.8", "0.8 or more"),
    *("captions: same", "captions: changed", "not estimated"),
)
_SAME, _CHANGED, _NOT_ESTIMATED = range(4, 7)
_DISPLAY_ORDER = (_CHANGED, 3, 2, 1, 0, _SAME, _NOT_ESTIMATED)
_COLUMNS = ("turn", "genre", "programme", "speaker_changed", "speaker_change_probability")


@dataclass
class RunningMean:
    total: float = 0.0
    count: int = 0

    @property
    def value(self) -> float:
        return self.total / self.count


@dataclass
class RelevanceMeans:
    """The mean `visual_relevance` of the pairs' utterances, by one encoder."""

    by_genre: dict[str, RunningMean] = field(default_factory=lambda: defaultdict(RunningMean))
    by_programme: dict[tuple[str, int], RunningMean] = field(default_factory=lambda: defaultdict(RunningMean))

    def add_recording(self, recording_id: str, pairs: pa.Table, scores: NDArray[np.floating]) -> None:
        scored_pairs = pairs.append_column("score", pa.array(scores, pa.float64())).filter(~np.isnan(scores))
        groups = scored_pairs.group_by(["programme", "genre"], use_threads=False)
        for row in groups.aggregate([("score", "sum"), ("score", "count")]).to_pylist():
            for mean in (
                self.by_genre[row["genre"] or UNKNOWN_GENRE],
                self.by_programme[recording_id, row["programme"]],
            ):
                mean.total += row["score_sum"]
                mean.count += row["score_count"]


@dataclass(frozen=True)
class PairStatistics:
    speaker_change_counts: dict[str, int]  # by label, from a certain change to a certain continuation
    relevance: dict[str, RelevanceMeans]  # by encoder


def compute_pair_statistics(dataset: Dataset) -> PairStatistics:
    relevance = {encoder: RelevanceMeans() for encoder in list_relevance_encoders(dataset)}
    counts = np.zeros(len(_SPEAKER_CHANGE_LABELS), np.int64)
    recording_ids = [key for key, entry in dataset.entries.items() if entry.get_row_count("pairs")]

    def read_recording(recording_id: str) -> tuple[pa.Table, list[NDArray[np.floating]]]:
        pairs = dataset.read_shard("pairs", recording_id, _COLUMNS)
        return pairs, [read_relevance(dataset, recording_id, pairs["turn"], encoder) for encoder in relevance]

    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        for recording_id, (pairs, scores) in zip(recording_ids, pool.map(read_recording, recording_ids), strict=True):
            counts += np.bincount(_classify_speaker_changes(pairs), minlength=len(counts))
            for means, encoder_scores in zip(relevance.values(), scores, strict=True):
                means.add_recording(recording_id, pairs, encoder_scores)
    return PairStatistics(
        {_SPEAKER_CHANGE_LABELS[index]: int(counts[index]) for index in _DISPLAY_ORDER if counts[index]}, relevance
    )


def _classify_speaker_changes(pairs: pa.Table) -> NDArray[np.int64]:
    """Return each pair's index into _SPEAKER_CHANGE_LABELS."""
    probabilities = np.asarray(pairs["speaker_change_probability"])
    is_changed, is_same = (
        np.asarray(pc.equal(pairs["speaker_changed"], value).fill_null(False)) for value in (True, False)
    )
    return np.select(
        [is_changed, is_same, np.isnan(probabilities)],
        [_CHANGED, _SAME, _NOT_ESTIMATED],
        np.digitize(probabilities, _PROBABILITY_EDGES),
    )
