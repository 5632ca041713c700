"""Shuffled, length-bucketed batches, with only one shuffle buffer of frames in memory.

Frames can be read efficiently only in contiguous chunks. An epoch therefore shuffles chunks of consecutive pairs,
distributes them among shuffle buffers, and splits each buffer into batches of similar length. The plan depends only on
the seed and the epoch, so every rank can compute the plans of the other ranks, and a resumed run skips completed
batches without reading their frames.
"""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from rensou.training.data.corpus import IndexArray, PairArrays, concatenate_ranges
from rensou.training.frames import MAX_OPEN_RECORDINGS
from rensou.training.neural.data.batches import Batch, partition_into_batches
from rensou.training.neural.data.frames import LoadedWindows, WindowReader
from rensou.training.neural.data.vocabulary import Vocabulary

_FRAMES_PER_CHUNK = 96  # each read decodes about one unneeded row group of 16 frames
_MAX_TEXT_CHUNKS = 1 << 18  # up to this many pairs, a text-only chunk is a single pair
_BATCHES_PER_TEXT_BUFFER = 128
# In tokens. Bucketing shorter sentences saves little padding, and could fill a batch with copies of one response.
_MIN_BUCKET_LENGTH = 8
_BUCKET_RATIO = 1.2


@dataclass(frozen=True)
class SplitView:
    """A named slice of `pairs`. Index i of the view is row `rows[i]` of `pairs`."""

    name: str
    pairs: PairArrays
    rows: range

    def __len__(self) -> int:
        return len(self.rows)

    def get_rows(self, indices: IndexArray) -> IndexArray:
        return self.rows.start + indices * self.rows.step

    def get_response_lengths(self, indices: IndexArray) -> IndexArray:
        """Return the response lengths at `indices`, including the end token."""
        rows, offsets = self.get_rows(indices), self.pairs.responses.offsets
        return offsets[rows + 1] - offsets[rows] + 1


@dataclass(frozen=True)
class _BufferPlan:
    """The pairs of one shuffle buffer, and their partition into batches."""

    pair_indices: IndexArray  # into the split view, ascending
    candidate_rows: IndexArray  # the candidate that each pair uses in this epoch
    batches: list[IndexArray | None]  # indices into the buffer; None for a step at which only other ranks have a batch


class BatchLoader:
    def __init__(
        self,
        split: SplitView,
        vocabulary: Vocabulary,
        batch_size: int,
        reader: WindowReader | None = None,
        *,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
        prefetch: bool = False,
    ) -> None:
        self.split, self.batch_size = split, batch_size
        self._vocabulary, self._reader, self._prefetch = vocabulary, reader, prefetch
        self._seed, self._rank, self._world_size = seed % 2**64, rank, world_size
        self._cached_windows: LoadedWindows | None = None
        if reader:
            # A chunk is a range of `_storage_order`, which is the identity unless the frames are shuffled.
            source_rows = reader.source_rows[split.get_rows(np.arange(len(split)))]
            self._storage_order = np.argsort(source_rows)
            rows = source_rows[self._storage_order]
            lengths, recordings = reader.get_window_lengths(rows), reader.windows.recording[rows]
            chunk_starts = np.flatnonzero(
                np.diff(np.cumsum(lengths) // _FRAMES_PER_CHUNK, prepend=-1) | np.diff(recordings, prepend=-1)
            )
            self._chunk_recordings = np.unique(recordings[chunk_starts], return_inverse=True)[1]
            buffer_count = float(lengths.sum() / max(reader.settings.shuffle_frames, batch_size * lengths.mean()))
        else:
            chunk_starts = np.arange(0, len(split), -(-len(split) // _MAX_TEXT_CHUNKS))
            buffer_count = len(split) / (batch_size * _BATCHES_PER_TEXT_BUFFER)
        self._chunk_offsets = np.append(chunk_starts, len(split))
        self._buffer_count = world_size * int(np.ceil(buffer_count / world_size))

    def iter_epoch(self, epoch: int, skip_count: int = 0) -> Iterator[Batch | None]:
        """Yield this rank's batches after the first `skip_count`, padded with None to the same count on all ranks."""
        plans = self._plan_buffers(np.random.default_rng([self._seed, epoch]), skip_count)
        for plan, windows in self._load_buffers(plans):
            for indices in plan.batches:
                yield None if indices is None else self._build_batch(plan, indices, windows)
            del windows  # release them before the next buffer is read

    def __iter__(self) -> Iterator[Batch]:
        """Yield this rank's pairs once, unshuffled, each with its best candidate."""
        for plan, windows in self._load_buffers(self._plan_buffers(None, 0)):
            yield from (self._build_batch(plan, indices, windows) for indices in plan.batches if indices is not None)
            del windows

    def _plan_buffers(self, rng: np.random.Generator | None, skip_count: int) -> Iterator[_BufferPlan]:
        chunks_by_buffer = iter(np.array_split(self._order_chunks(rng), self._buffer_count))
        while plans_by_rank := [
            self._plan_buffer(chunks, rng) for chunks in itertools.islice(chunks_by_buffer, self._world_size)
        ]:
            step_count, local_plan = max(len(plan.batches) for plan in plans_by_rank), plans_by_rank[self._rank]
            if skip_count < step_count:
                padded_batches = [*local_plan.batches, *[None] * (step_count - len(local_plan.batches))]
                yield replace(local_plan, batches=padded_batches[skip_count:])
            skip_count = max(0, skip_count - step_count)

    def _order_chunks(self, rng: np.random.Generator | None) -> IndexArray:
        chunk_count = len(self._chunk_offsets) - 1
        if rng is None:
            return np.arange(chunk_count)
        if self._reader is None:
            return rng.permutation(chunk_count)
        # Opening a recording costs more than reading a chunk, so at most MAX_OPEN_RECORDINGS are interleaved.
        recording_count = self._chunk_recordings.max() + 1
        recording_positions = rng.permutation(recording_count)[self._chunk_recordings]
        return np.argsort((recording_positions + rng.uniform(0, MAX_OPEN_RECORDINGS, chunk_count)) % recording_count)

    def _plan_buffer(self, chunks: IndexArray, rng: np.random.Generator | None) -> _BufferPlan:
        chunks, pairs, chunk_offsets = np.sort(chunks), self.split.pairs, self._chunk_offsets
        pair_indices = concatenate_ranges(chunk_offsets[chunks], chunk_offsets[chunks + 1] - chunk_offsets[chunks])
        if self._reader:
            pair_indices = np.sort(self._storage_order[pair_indices])
        rows = self.split.get_rows(pair_indices)
        candidate_rows = pairs.candidate_offsets[rows]
        if rng:
            candidate_rows = rng.integers(candidate_rows, pairs.candidate_offsets[rows + 1])
        input_lengths = pairs.candidates.offsets[candidate_rows + 1] - pairs.candidates.offsets[candidate_rows]
        if self._reader:
            input_lengths = np.maximum(input_lengths, self._reader.get_window_lengths(rows))
        output_lengths = self.split.get_response_lengths(pair_indices)
        tie_breakers = rng.permutation(len(pair_indices)) if rng else pair_indices
        # Input buckets ascend within one output bucket and descend within the next, so that a batch that spans two
        # output buckets still has similar input lengths.
        output_buckets = _assign_buckets(output_lengths)
        order = np.lexsort((tie_breakers, _assign_buckets(input_lengths) * (-1) ** output_buckets, output_buckets))
        batches = partition_into_batches(order, self.batch_size, input_lengths, output_lengths)
        batch_order = rng.permutation(len(batches)).tolist() if rng else range(len(batches))
        return _BufferPlan(pair_indices, candidate_rows, [batches[index] for index in batch_order])

    def _load_buffers(self, plans: Iterator[_BufferPlan]) -> Iterator[tuple[_BufferPlan, LoadedWindows | None]]:
        if not (self._reader and self._prefetch):
            yield from ((plan, self._load_windows(plan)) for plan in plans)
            return
        with ThreadPoolExecutor(1) as executor:
            pending_reads = ((plan, executor.submit(self._load_windows, plan)) for plan in plans)
            current_read = next(pending_reads, None)
            while current_read:
                next_read = next(pending_reads, None)
                yield current_read[0], current_read[1].result()
                current_read = next_read

    def _load_windows(self, plan: _BufferPlan) -> LoadedWindows | None:
        if self._reader is None or not len(plan.pair_indices):
            return None
        windows = self._cached_windows or self._reader.read_windows(self.split.get_rows(plan.pair_indices))
        if self._buffer_count == 1:  # a single buffer has the same pairs in every epoch
            self._cached_windows = windows
        return windows

    def _build_batch(self, plan: _BufferPlan, indices: IndexArray, windows: LoadedWindows | None) -> Batch:
        pairs, rows = self.split.pairs, self.split.get_rows(plan.pair_indices[indices])
        utterances = self._vocabulary.map_corpus_ids(pairs.candidates.take(plan.candidate_rows[indices]))
        responses = self._vocabulary.map_corpus_ids(pairs.responses.take(rows))
        batch = Batch.from_sentences(utterances, responses, windows.gather_batch(indices) if windows else None)
        return replace(batch, split=self.split.name, rows=rows)


def _assign_buckets(lengths: IndexArray) -> IndexArray:
    relative_lengths = np.maximum(lengths, _MIN_BUCKET_LENGTH) / _MIN_BUCKET_LENGTH
    return np.asarray(np.ceil(np.log(relative_lengths) / np.log(_BUCKET_RATIO)), np.int64)
