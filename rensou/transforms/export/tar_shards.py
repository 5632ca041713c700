"""The WebDataset format: tar files in which the members that share a base name are one pair."""

import functools
import io
import itertools
import json
import math
import tarfile
import wave
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rensou.storage.io import files
from rensou.transforms.export.recording import RecordingReader
from rensou.transforms.media.turns import TurnRow, find_frame_rows, get_frame_range
from rensou.transforms.speech.whisper import SAMPLE_RATE, Samples

_PAIRS_PER_SHARD = 500  # about 300 MB of pool5
_PAIRS_PER_READ = 16
_CONTEXT_COLUMNS = ("turn", "text", "speaker", "speaker_changed", "start", "end")

_Members = dict[str, bytes]  # by extension


def count_shards(pair_count: int) -> int:
    return math.ceil(pair_count / _PAIRS_PER_SHARD)


class TarShardWriter:
    """Writes the pairs of one recording. `has_sound` becomes True when a turn's audio is not all zeros."""

    def __init__(self, reader: RecordingReader) -> None:
        self._reader, self.has_sound = reader, False
        tables, recording_id = reader.entry.shards, reader.entry.recording_id
        self._embeddings = {
            name: reader.dataset.read_embeddings(name, recording_id)
            for prefix, _, name in (table.partition("/") for table in tables)
            if prefix == "embeddings"
        }
        self._relevance = {
            name: {row["turn"]: row for row in reader.dataset.read_shard(f"relevance/{name}", recording_id).to_pylist()}
            for name in self._embeddings
            if f"relevance/{name}" in tables
        }

    def write_shards(self, directory: str) -> None:
        """Write SPLIT-NNNNNN.tar, numbered from the task's `first_shard_index`."""
        reader = self._reader
        samples = enumerate(self._iter_samples(), 1)
        for shard_index in range(count_shards(len(reader.pairs))):
            path = f"{directory}/{reader.entry.split}-{reader.task.first_shard_index + shard_index:06d}.tar"
            with files.open_output(path) as file, tarfile.open(fileobj=file, mode="w|") as archive:
                for pair_count, (key, members) in itertools.islice(samples, _PAIRS_PER_SHARD):
                    for extension, data in members.items():
                        member = tarfile.TarInfo(f"{key}.{extension}")
                        member.size = len(data)
                        archive.addfile(member, io.BytesIO(data))
                    reader.report_progress(pair_count)

    def _iter_samples(self) -> Iterator[tuple[str, _Members]]:
        reader = self._reader
        for pairs in itertools.batched(reader.pairs.to_pylist(), _PAIRS_PER_READ):
            turns = {turn["turn"]: turn for pair in pairs for turn in reader.get_turns(pair)}
            turn_members = dict(zip(turns, self._read_turns(list(turns.values())), strict=True))
            for pair in pairs:
                members = {"json": json.dumps(self._describe_pair(pair), ensure_ascii=False).encode()}
                for role, turn in (("utterance", pair["turn"]), ("response", pair["response_turn"])):
                    members |= {f"{role}.{extension}": data for extension, data in turn_members[turn].items()}
                yield f"{pair['recording_id']}-{pair['turn']:06d}", members

    def _read_turns(self, turns: Sequence[TurnRow]) -> Iterator[_Members]:
        reader = self._reader
        frame_indices = np.unique([index for turn in turns for index in get_frame_range(turn)])
        pool5 = reader.frames.read_pool5(frame_indices)
        jpegs = reader.read_jpegs(frame_indices) if reader.has_images else {}
        for turn in turns:
            select_rows = functools.partial(_encode_rows, turn)
            members = {"pool5.npy": select_rows(frame_indices, pool5)}
            members |= {f"embeddings.{name}.npy": select_rows(*rows) for name, rows in self._embeddings.items()}
            if not reader.settings.features_only:
                members["txt"] = turn["text"].encode()
            if reader.has_images:
                members |= {f"{index:03d}.jpg": jpegs[frame] for index, frame in enumerate(get_frame_range(turn))}
            if reader.settings.audio:
                samples = reader.source.read_audio(turn["start"], turn["end"])
                self.has_sound |= bool(samples.any())
                members["wav"] = _encode_wav(samples)
            yield members

    def _describe_pair(self, pair: dict[str, Any]) -> dict[str, Any]:
        frames = self._reader.frames
        utterance_times, response_times = (
            frames.times[find_frame_rows(turn, frames.frame_indices)].tolist() for turn in self._reader.get_turns(pair)
        )
        return {
            **pair,
            "frame_times": utterance_times,
            "response_frame_times": response_times,
            "visual_relevance": {
                name: rows[pair["turn"]]["visual_relevance"] for name, rows in self._relevance.items()
            },
            "context": [{name: turn[name] for name in _CONTEXT_COLUMNS} for turn in self._reader.get_context(pair)],
        }


def _encode_rows(turn: TurnRow, frame_indices: NDArray[np.integer], features: NDArray[np.float16]) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, features[find_frame_rows(turn, frame_indices)])
    return buffer.getvalue()


def _encode_wav(samples: Samples) -> bytes:
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as writer:
        writer.setparams((1, 2, SAMPLE_RATE, len(samples), "NONE", ""))
        writer.writeframes((samples.clip(-1, 1) * 32767).round().astype(np.int16).tobytes())
    return buffer.getvalue()
