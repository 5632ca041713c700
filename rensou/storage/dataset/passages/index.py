"""An inverted index from shingle hash to recording, kept as a few sorted segments of geometrically growing size.

A lookup is a binary search in memory-mapped files, and an addition rewrites each hash O(log n) times. The files in
_index/ are a cache of the signatures, and can be deleted.
"""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.dataset.passages.text import Flags, Hashes, Offsets, PassageText, Signature
from rensou.storage.io import files

SignatureKey = tuple[str, str]  # a recording id, and the checksum of its signature


@dataclass(frozen=True)
class PassageMatch:
    """The byte ranges of a queried text that also occur in one indexed recording, sorted by start."""

    starts: Offsets
    ends: Offsets
    held: Flags  # whether the indexed recording stores the pairs of each range
    hashes: Hashes

    def count_covered_bytes(self) -> int:
        reach = np.maximum.accumulate(self.ends)
        return int((reach - np.maximum(self.starts, np.concatenate([[0], reach[:-1]]))).sum())

    def count_shingles(self) -> int:
        """Return the number of rows of the indexed recording's signature that the text contains."""
        return len(np.unique(self.hashes))


def find_held_turns(text: PassageText, matches: Iterable[PassageMatch]) -> Flags:
    """Flag the turns of `text` that are inside a passage that one of the matched recordings holds."""
    starts, ends = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for match in matches:
        starts.append(match.starts[match.held])
        ends.append(match.ends[match.held])
    return text.find_repeated_turns(np.concatenate(starts), np.concatenate(ends))


@dataclass
class _Segment:
    keys: list[SignatureKey]
    hashes: Hashes  # ascending
    postings: NDArray[np.uint32]  # for each hash, 2 × an index into `keys`, plus 1 if it is held
    path: str | None = None


class PassageIndex:
    """Indexes one current signature per recording. Earlier signatures stay in their segments until a merge."""

    def __init__(self, segments: Iterable[_Segment] = ()) -> None:
        self._segments = sorted(segments, key=lambda segment: -len(segment.hashes))
        self._stored_keys = {key for segment in self._segments for key in segment.keys}
        self._checksums: dict[str, str] = {}  # of the current signatures, by recording id

    @classmethod
    def load(cls, layout: DatasetLayout) -> Self:
        """Open the readable segments in _index/. Their signatures are matched only after `synchronise`."""
        segments = []
        for file in files.list_files(layout.index_directory):
            with contextlib.suppress(OSError, pa.ArrowException, msgspec.DecodeError, KeyError, TypeError):
                segments.append(_read_segment(file.path))
        return cls(segments)

    def synchronise(self, checksums: Mapping[str, str], read_signature: Callable[[str], Signature | None]) -> None:
        """Make `checksums` the current signatures, calling `read_signature` for the ids that no segment has."""
        self._checksums = dict(checksums)
        for recording_id, checksum in checksums.items() - self._stored_keys:
            if signature := read_signature(recording_id):
                self.add_signature(recording_id, signature, checksum)

    def add_signature(self, recording_id: str, signature: Signature, checksum: str = "") -> None:
        self._checksums[recording_id] = checksum
        self._stored_keys.add((recording_id, checksum))
        self._segments.append(_Segment([(recording_id, checksum)], signature.hashes, signature.held.astype(np.uint32)))
        while len(self._segments) > 1 and 2 * len(self._segments[-1].hashes) >= len(self._segments[-2].hashes):
            self._segments[-2:] = [self._merge_segments(*self._segments[-2:])]

    def find_matches(self, text: PassageText) -> dict[str, PassageMatch]:
        """Return the matches of `text`, by recording id."""
        shingles = list(text.iter_shingles())
        if not shingles:
            return {}
        hashes = np.concatenate([values for _, values in shingles])
        order = np.argsort(hashes)  # sorted queries read each page of a segment once
        starts = np.concatenate([np.arange(len(values)) for _, values in shingles])[order]
        lengths = np.concatenate([np.full(len(values), length) for length, values in shingles])[order]
        hashes, matches = hashes[order], {}
        for segment in self._segments:
            queries, postings = _look_up_hashes(segment, hashes)
            order = np.lexsort((starts[queries], postings >> 1))
            groups = np.split(order, np.flatnonzero(np.diff(postings[order] >> 1)) + 1)
            for group in groups if len(order) else ():
                recording_id, checksum = segment.keys[postings[group[0]] >> 1]
                if self._checksums.get(recording_id) == checksum:
                    hits = queries[group]
                    is_held = (postings[group] & 1).astype(bool)
                    matches[recording_id] = PassageMatch(
                        starts[hits], starts[hits] + lengths[hits], is_held, hashes[hits]
                    )
        return matches

    def save(self, layout: DatasetLayout) -> None:
        """Write the new segments to _index/, and delete every other file there. Requires the commit lock."""
        stored_paths = {file.path for file in files.list_files(layout.index_directory)}
        for segment in self._segments:
            if segment.path not in stored_paths:
                segment.path = _write_segment(layout, segment)
        for path in stored_paths - {segment.path for segment in self._segments}:
            files.delete_file(path)

    def _merge_segments(self, first: _Segment, second: _Segment) -> _Segment:
        """Merge two segments, without their obsolete signatures."""
        keys = first.keys + second.keys
        is_current = np.array([self._checksums.get(recording_id) == checksum for recording_id, checksum in keys], bool)
        self._stored_keys.difference_update(key for key, flag in zip(keys, is_current, strict=True) if not flag)
        postings = np.concatenate([first.postings, second.postings + np.uint32(2 * len(first.keys))])
        is_kept = is_current[postings >> 1]
        hashes, postings = np.concatenate([first.hashes, second.hashes])[is_kept], postings[is_kept]
        key_indices = (np.cumsum(is_current) - 1).astype(np.uint32)
        order = np.argsort(hashes, kind="stable")
        current_keys = [key for key, flag in zip(keys, is_current, strict=True) if flag]
        return _Segment(current_keys, hashes[order], (key_indices[postings >> 1] << 1 | postings & 1)[order])


def _look_up_hashes(segment: _Segment, hashes: Hashes) -> tuple[Offsets, NDArray[np.uint32]]:
    """Return an index into `hashes` and a posting for each row of `segment` that equals one of them."""
    first_rows = np.searchsorted(segment.hashes, hashes)
    queries = np.flatnonzero(first_rows < len(segment.hashes))
    queries = queries[segment.hashes[first_rows[queries]] == hashes[queries]]
    row_counts = np.searchsorted(segment.hashes, hashes[queries], "right") - first_rows[queries]
    rows = np.arange(row_counts.sum()) + np.repeat(first_rows[queries] - np.cumsum(row_counts) + row_counts, row_counts)
    return np.repeat(queries, row_counts), segment.postings[rows]


def _read_segment(path: str) -> _Segment:
    source = pa.BufferReader(files.read_bytes(path)) if files.is_remote(path) else pa.memory_map(path)
    batch = pa.ipc.open_file(source).get_batch(0)
    keys = msgspec.json.decode(batch.schema.metadata[b"keys"], type=list[SignatureKey])
    hashes = np.frombuffer(batch["hash"].buffers()[1], np.uint64, len(batch))
    return _Segment(keys, hashes, np.frombuffer(batch["posting"].buffers()[1], np.uint32, len(batch)), path)


def _write_segment(layout: DatasetLayout, segment: _Segment) -> str:
    """Write `segment` as an Arrow IPC file that is named after its checksum, and return its path."""
    columns = {"hash": segment.hashes, "posting": segment.postings}
    batch = pa.record_batch(columns, metadata={"keys": msgspec.json.encode(segment.keys)})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, batch.schema) as writer:
        writer.write_batch(batch)
    data = sink.getvalue().to_pybytes()
    path = f"{layout.index_directory}/{files.compute_data_checksum(data)}"
    layout.write_file(path, data)
    return path
