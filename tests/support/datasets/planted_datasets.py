"""Datasets with synthetic pool5 features that encode a known topic, for training without video or VGG16."""

import numpy as np
import pyarrow as pa

from rensou.schemas.captions import Pair, Turn
from rensou.schemas.recording import RecordingMetadata
from rensou.schemas.settings import DatasetSettings
from rensou.schemas.sources import FileStat, RecordingSource
from rensou.schemas.tables import FRAMES, POOL5_SIZE
from rensou.storage.dataset.catalogue import CatalogueEntry
from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.dataset.rows import build_pair_rows, build_turn_rows
from rensou.storage.dataset.shards import build_pool5_column, stage_rows, stage_shard
from rensou.storage.dataset.writing import create_run_id, get_writer, prepare_dataset

TOPICS = ["snow", "sumo", "train", "cat"]
RESPONSES = ["it is cold", "he won again", "we wait here now", "so sweet"]
_TOPIC_CHANNEL_MASKS = np.random.default_rng(0).random((len(TOPICS), 512, 1)) < 0.2


def generate_features(topic, rng, frame_count=1):
    """Return sparse features that activate the fixed channels of index `topic`, and 10% of channels as noise."""
    channel_mask = _TOPIC_CHANNEL_MASKS[topic] | (rng.random((frame_count, 512, 1)) < 0.1)
    features = channel_mask * np.maximum(0, 10 * rng.standard_normal((frame_count, 512, 49), np.float32))
    return features.reshape(frame_count, POOL5_SIZE).astype(np.float16)


def generate_exchanges(count, seed, mention_topic):
    """Return the turns of `count` question-response pairs, as (text, features).

    The topic determines the response and the features. The question contains the topic only if `mention_topic`.
    """
    rng, turns = np.random.default_rng(seed), []
    for topic in rng.permutation(count) % len(TOPICS):
        prefix = rng.choice(["well", "now then", "look", "and so"])
        question = f"{prefix} what about {TOPICS[topic] if mention_topic else 'this'}"
        turns.append((question, generate_features(topic, rng, rng.integers(1, 4))))
        turns.append((RESPONSES[topic], generate_features(topic, rng)))
    return turns


def write_dataset(path, recordings, stride=2):
    """Write `recordings`, each a (split, turns) tuple. Every `stride`th turn starts a pair. Frame n is at n / 2 s."""
    layout = DatasetLayout.from_path(path)
    prepare_dataset(layout, DatasetSettings())
    entries = [
        _stage_recording(layout, f"{index:016x}", *recording, stride) for index, recording in enumerate(recordings)
    ]
    writer = get_writer(layout, create_run_id())
    writer.commit_entries(entries)
    writer.finish_run(delete_work_directory=True)
    return str(path)


def _stage_recording(layout, recording_id, split, turns, stride):
    frame_offsets = np.cumsum([0, *(len(features) for _, features in turns)]).tolist()
    windows = [range(frame_offsets[index], frame_offsets[index + 1]) for index in range(len(turns))]
    turn_records = [
        Turn(0, window.start / 2, window.stop / 2, None, "dialogue", text, tuple(text.split()))
        for window, (text, _) in zip(windows, turns, strict=True)
    ]
    pairs = [Pair(index, index + 1, None) for index in range(0, len(turns) - 1, stride)]
    turn_rows = build_turn_rows(recording_id, turn_records, pairs, windows, split)
    frame_count = frame_offsets[-1]
    frame_columns = [
        [recording_id] * frame_count,
        list(range(frame_count)),
        np.arange(frame_count) / 2,
        build_pool5_column(np.concatenate([features for _, features in turns])),
        [None] * frame_count,
    ]
    shards = {
        "frames": stage_shard(layout, recording_id, "frames", [pa.table(frame_columns, schema=FRAMES)]),
        "turns": stage_rows(layout, recording_id, "turns", turn_rows),
    }
    source = RecordingSource(FileStat(f"/recordings/{recording_id}.ts", 0, 0))
    metadata = RecordingMetadata(frame_count / 2, "vtt", "en")
    entry = CatalogueEntry(recording_id, source, None, (), metadata, split, given_genre="news", shards=shards)
    shards["pairs"] = stage_rows(layout, recording_id, "pairs", build_pair_rows(entry, turn_rows))
    return entry
