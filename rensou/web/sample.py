"""A sample of a dataset's pairs, with thumbnails of each turn."""

import base64
import itertools
import random
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from rensou.storage.dataset.reader import Dataset
from rensou.transforms.selection import read_relevance
from rensou.web.pair_statistics import THREAD_COUNT, UNKNOWN_GENRE

_FRAMES_PER_TURN = 3
_THUMBNAIL_SIZE, _WEBP_QUALITY = 160, 60
_PAIRS_PER_GENRE, _PAIRS_PER_WARNED_RECORDING = 5, 3


@dataclass(frozen=True)
class SampledTurn:
    text: str
    speaker: str | None
    start: float
    frames: list[tuple[float, str]]  # (time in seconds, base64-encoded WebP image)


@dataclass(frozen=True)
class SampledPair:
    index: int  # row index in the `pairs` table
    recording_id: str
    turn: int
    programme: int
    genre: str
    kind: str
    speaker_changed: bool | None
    speaker_change_probability: float | None
    relevance: float | None
    turns: list[SampledTurn]


def sample_pairs(
    dataset: Dataset, count: int, warned_ids: Collection[str] = (), encoder: str | None = None
) -> list[SampledPair]:
    """Return a deterministic sample of `count` pairs, with their relevance by `encoder`.

    The first pairs cover every genre and, up to a third of `count`, the recordings `warned_ids`. The rest are uniform
    and in random order, so the sample can be truncated.
    """
    recording_ids = list(dataset.entries)
    offsets = np.array([0, *itertools.accumulate(entry.get_row_count("pairs") for entry in dataset.entries.values())])
    ranges = {key: range(*offsets[index : index + 2]) for index, key in enumerate(recording_ids)}
    rng = random.Random(0)
    by_genre = _sample_each_genre(dataset, ranges, rng)
    by_warning = [_sample_range(ranges[key], _PAIRS_PER_WARNED_RECORDING, rng) for key in warned_ids]
    candidates = [
        *_interleave_lists(by_genre)[: max(count // 3, len(by_genre))],
        *_interleave_lists(by_warning)[: count // 3],
        *_sample_range(range(len(dataset)), count, rng),
    ]
    pair_indices = list(dict.fromkeys(candidates))[:count]
    indices_by_recording: dict[str, list[int]] = defaultdict(list)
    for pair_index in pair_indices:
        indices_by_recording[recording_ids[offsets.searchsorted(pair_index, side="right") - 1]].append(pair_index)

    def read_recording_pairs(key: str) -> list[SampledPair]:
        return _read_pairs(dataset, key, ranges[key].start, indices_by_recording[key], encoder)

    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        batches = pool.map(read_recording_pairs, indices_by_recording)
        pairs_by_index = {pair.index: pair for batch in batches for pair in batch}
    return [pairs_by_index[index] for index in pair_indices]


def _sample_each_genre(dataset: Dataset, ranges: dict[str, range], rng: random.Random) -> list[list[int]]:
    """Return a uniform sample of each genre's pair indices. `ranges` has the pair indices of each recording."""
    pair_counts: dict[str, dict[str, int]] = defaultdict(dict)  # by genre and recording id
    for key, entry in dataset.entries.items():
        for genre, count in (entry.pairs_by_genre or {entry.genre or UNKNOWN_GENRE: len(ranges[key])}).items():
            if count:
                pair_counts[genre][key] = count

    def choose_pair(genre: str, key: str) -> int:
        if pair_counts[genre][key] == len(ranges[key]):
            return rng.choice(ranges[key])
        genres = dataset.read_shard("pairs", key, ["genre"])["genre"].to_pylist()
        return rng.choice(
            [index for index, other in zip(ranges[key], genres, strict=True) if (other or UNKNOWN_GENRE) == genre]
        )

    return [
        [choose_pair(genre, key) for key in rng.choices(list(counts), list(counts.values()), k=_PAIRS_PER_GENRE)]
        for genre, counts in pair_counts.items()
    ]


def _sample_range(indices: range, count: int, rng: random.Random) -> list[int]:
    return rng.sample(indices, min(count, len(indices)))


def _interleave_lists(lists: Iterable[list[int]]) -> list[int]:
    return [value for values in itertools.zip_longest(*lists) for value in values if value is not None]


def _read_pairs(
    dataset: Dataset, recording_id: str, offset: int, pair_indices: Sequence[int], encoder: str | None
) -> list[SampledPair]:
    """Read `pair_indices` from one recording, whose first pair has the dataset-wide index `offset`."""
    pairs = dataset.read_shard("pairs", recording_id).take([index - offset for index in pair_indices])
    rows, scores = pairs.to_pylist(), read_relevance(dataset, recording_id, pairs["turn"], encoder).tolist()
    thumbnails: dict[int, tuple[float, str]] = {}
    if dataset.settings.thumbnails:
        frame_indices = [index for row in rows for prefix in ("", "response_") for index in _select_frames(row, prefix)]
        frame_file = dataset.open_frames(recording_id)
        thumbnails = {
            row["frame"]: (round(row["time"], 1), _transcode_thumbnail(row["thumbnail"]))
            for row in frame_file.read_frames(frame_indices, ["frame", "time", "thumbnail"]).to_pylist()
            if row["thumbnail"]
        }

    def build_turn(row: dict[str, Any], prefix: str, text_column: str) -> SampledTurn:
        frames = [thumbnails[index] for index in _select_frames(row, prefix) if index in thumbnails]
        return SampledTurn(row[text_column], row[f"{prefix}speaker"], round(row[f"{prefix}start"], 1), frames)

    return [
        SampledPair(
            index,
            recording_id,
            row["turn"],
            row["programme"],
            row["genre"] or UNKNOWN_GENRE,
            row["kind"],
            row["speaker_changed"],
            row["speaker_change_probability"],
            None if np.isnan(score) else score,
            [build_turn(row, "", "utterance"), build_turn(row, "response_", "response")],
        )
        for index, row, score in zip(pair_indices, rows, scores, strict=True)
    ]


def _select_frames(row: dict[str, Any], prefix: str) -> list[int]:
    """Return the indices of the first, middle and last frames of the turn whose columns start with `prefix`."""
    first_frame, frame_count = row[f"{prefix}first_frame"], row[f"{prefix}frame_count"]
    return sorted({round(index) for index in np.linspace(first_frame, first_frame + frame_count - 1, _FRAMES_PER_TURN)})


def _transcode_thumbnail(jpeg: bytes) -> str:
    """Downscale `jpeg` to base64 WebP of about a third of the size, which triples the pairs that fit in a report."""
    image = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
    if image is None:
        return ""
    size = [max(1, round(length * _THUMBNAIL_SIZE / max(image.shape[:2]))) for length in image.shape[1::-1]]
    resized = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    webp = cv2.imencode(".webp", resized, [cv2.IMWRITE_WEBP_QUALITY, _WEBP_QUALITY])[1]
    return base64.b64encode(webp.tobytes()).decode()
