"""Nearest-neighbour search for the training frames closest to an induced visual context vector.

A visual context vector is a weighted mean of the video encoder's states, so it is compared with each frame's state.
Both are centred on the mean state, which carries no information, before the cosine is computed. The index is an
inverted file on disk: k-means assigns frames to lists, and a query scans the nearest lists up to a frame budget.
"""

import itertools
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from rensou.training.data.corpus import IndexArray, compute_offsets
from rensou.training.interfaces import NearestFrame
from rensou.training.neural.checkpoints import read_tensors, write_tensors
from rensou.training.neural.data.arrays import create_array, open_array
from rensou.training.neural.data.batches import FRAME_SOURCE_DTYPE
from rensou.training.run_directory import read_json, write_json

INDEX_SUBDIRECTORY = "frames"
DEFAULT_SCAN_BUDGET = 32_768  # frames per query; the search is exact in an index of up to this size
_FRAMES_PER_LIST = 1024
_MAX_LIST_COUNT = 8192
_SAMPLES_PER_LIST = 32
_KMEANS_ITERATIONS = 6
_BLOCK_SIZE = 4096  # frames


class FrameIndexWriter:
    def __init__(self, model_directory: Path, recording_ids: Sequence[str], frame_count: int, state_size: int) -> None:
        self._directory, self._frame_count = model_directory / INDEX_SUBDIRECTORY, 0
        self._directory.mkdir(exist_ok=True)
        self._unsorted_states_path = self._directory / "unsorted-states.npy"
        self._unsorted_sources_path = self._directory / "unsorted-sources.npy"
        create_array(self._unsorted_states_path, (frame_count, state_size), np.float16)
        create_array(self._unsorted_sources_path, (frame_count,), FRAME_SOURCE_DTYPE)
        write_json(self._directory / "recordings.json", recording_ids)
        self._state_sum = torch.zeros(state_size, dtype=torch.float64)

    def add_frames(self, states: Tensor, sources: NDArray[np.void]) -> None:
        rows = slice(self._frame_count, self._frame_count + len(states))
        open_array(self._unsorted_states_path, writable=True)[rows] = states.half().cpu().numpy()
        open_array(self._unsorted_sources_path, writable=True)[rows] = sources
        self._state_sum += states.sum(0).cpu()
        self._frame_count = rows.stop

    def build_index(self, device: torch.device) -> None:
        """Cluster the added frames, write them sorted by list, and delete the unsorted files."""
        mean = (self._state_sum / self._frame_count).float()
        centroids = self._train_centroids(mean, device)
        blocks = [slice(start, start + _BLOCK_SIZE) for start in range(0, self._frame_count, _BLOCK_SIZE)]
        list_ids = np.empty(self._frame_count, np.int16)
        for block in blocks:
            vectors = self._read_unit_vectors(block, mean).to(device)
            list_ids[block] = _find_nearest_centroids(vectors, centroids).cpu().numpy()
        offsets = compute_offsets(np.bincount(list_ids, minlength=len(centroids)))
        states_path, sources_path = self._directory / "states.npy", self._directory / "sources.npy"
        create_array(states_path, (self._frame_count, len(mean)), np.float16)
        create_array(sources_path, (self._frame_count,), FRAME_SOURCE_DTYPE)
        next_free_rows = offsets[:-1].copy()
        for block in blocks:
            rows = _allocate_rows(list_ids[block], next_free_rows)
            open_array(states_path, writable=True)[rows] = self._read_unit_vectors(block, mean).half().numpy()
            open_array(sources_path, writable=True)[rows] = open_array(self._unsorted_sources_path)[block]
        tensors = {"mean": mean, "centroids": centroids, "offsets": torch.from_numpy(offsets)}
        write_tensors(self._directory / "lists.safetensors", tensors)
        self._unsorted_states_path.unlink()
        self._unsorted_sources_path.unlink()

    def _read_unit_vectors(self, rows: slice | IndexArray, mean: Tensor) -> Tensor:
        return functional.normalize(torch.tensor(open_array(self._unsorted_states_path)[rows]).float() - mean)

    def _train_centroids(self, mean: Tensor, device: torch.device) -> Tensor:
        """Run spherical k-means on a sample of the frames."""
        list_count = min(_MAX_LIST_COUNT, -(-self._frame_count // _FRAMES_PER_LIST))
        sample_size = min(self._frame_count, list_count * _SAMPLES_PER_LIST)
        sample_rows = np.random.default_rng(0).choice(self._frame_count, sample_size, replace=False)
        sample = self._read_unit_vectors(sample_rows, mean)
        centroids = sample[:list_count]
        for _ in range(_KMEANS_ITERATIONS):
            device_centroids, blocks = centroids.to(device), torch.split(sample, _BLOCK_SIZE)
            assignments = [_find_nearest_centroids(block.to(device), device_centroids).cpu() for block in blocks]
            centroids = functional.normalize((1e-3 * centroids).index_add_(0, torch.cat(assignments), sample))
        return centroids.to(device)


def _find_nearest_centroids(unit_vectors: Tensor, centroids: Tensor) -> Tensor:
    return (unit_vectors @ centroids.T).argmax(1)


def _allocate_rows(list_ids: NDArray[np.int16], next_free_rows: IndexArray) -> IndexArray:
    """Return the next free row of each frame's list, and advance `next_free_rows` in place."""
    order = np.argsort(list_ids, kind="stable")
    sorted_ids = list_ids[order]
    rows = np.empty(len(list_ids), np.int64)
    rows[order] = next_free_rows[sorted_ids] + np.arange(len(list_ids)) - np.searchsorted(sorted_ids, sorted_ids)
    next_free_rows += np.bincount(list_ids, minlength=len(next_free_rows))
    return rows


def link_frame_index(source_directory: Path, target_directory: Path) -> None:
    """Hard-link the index files, or else copy them, so that step3 is self-contained without extra disk space."""
    (target_directory / INDEX_SUBDIRECTORY).mkdir(exist_ok=True)
    for source_path in (source_directory / INDEX_SUBDIRECTORY).iterdir():
        target_path = target_directory / INDEX_SUBDIRECTORY / source_path.name
        target_path.unlink(missing_ok=True)
        try:
            os.link(source_path, target_path)
        except OSError:
            shutil.copyfile(source_path, target_path)


class NearestFrameIndex:
    def __init__(self, model_directory: Path) -> None:
        directory = model_directory / INDEX_SUBDIRECTORY
        tensors, _ = read_tensors(directory / "lists.safetensors")
        self._mean, self._centroids, self._offsets = tensors["mean"], tensors["centroids"], tensors["offsets"].numpy()
        self._states, self._sources = open_array(directory / "states.npy"), open_array(directory / "sources.npy")
        self._recording_ids = read_json(directory / "recordings.json", list[str])

    def find_nearest(
        self, vectors: Tensor, frame_count: int, scan_budget: int = DEFAULT_SCAN_BUDGET
    ) -> list[tuple[NearestFrame, ...]]:
        """Return up to `frame_count` distinct frames for each of `vectors`, nearest first."""
        queries = functional.normalize(vectors.float().cpu() - self._mean)
        hit_count = 4 * frame_count  # a frame is indexed once for each window that contains it
        hits_by_query: list[list[tuple[float, int]]] = [[] for _ in queries]
        for start, stop, query_indices in self._plan_scans(queries, max(scan_budget, hit_count)):
            cosines = queries[query_indices] @ torch.tensor(self._states[start:stop]).float().T
            top_cosines, top_indices = cosines.topk(min(hit_count, stop - start))
            top_hits = zip(query_indices, top_cosines.tolist(), (top_indices + start).tolist(), strict=True)
            for query_index, hit_cosines, hit_rows in top_hits:
                hits_by_query[query_index] += zip(hit_cosines, hit_rows, strict=True)
        return [self._resolve_hits(sorted(hits, reverse=True), frame_count) for hits in hits_by_query]

    def _plan_scans(self, queries: Tensor, scan_budget: int) -> list[tuple[int, int, list[int]]]:
        """Return the row ranges to scan, as (start, stop, query indices)."""
        order, list_sizes = (queries @ self._centroids.T).argsort(descending=True).numpy(), np.diff(self._offsets)
        probe_mask = np.zeros(order.shape, bool)  # (queries, lists)
        np.put_along_axis(probe_mask, order, list_sizes[order].cumsum(1) - list_sizes[order] < scan_budget, 1)
        scans = []
        for list_id in np.flatnonzero(probe_mask.any(0)):
            list_start, list_stop = self._offsets[list_id : list_id + 2].tolist()
            # A list exceeds the budget only if many frames are nearly identical, such as black frames.
            list_stop = min(list_stop, list_start + scan_budget)
            boundaries = [*range(list_start, list_stop, _BLOCK_SIZE), list_stop]
            query_indices = np.flatnonzero(probe_mask[:, list_id]).tolist()
            scans += [(start, stop, query_indices) for start, stop in itertools.pairwise(boundaries)]
        return scans

    def _resolve_hits(self, hits: list[tuple[float, int]], frame_count: int) -> tuple[NearestFrame, ...]:
        """Return the first `frame_count` distinct frames of `hits`, which are (cosine, row)."""
        frames: dict[tuple[int, int], NearestFrame] = {}
        for cosine, row in hits:
            recording_index, frame_index, time = self._sources[row].tolist()
            frame = NearestFrame(self._recording_ids[recording_index], frame_index, time, max(-1.0, min(1.0, cosine)))
            frames.setdefault((recording_index, frame_index), frame)
            if len(frames) == frame_count:
                break
        return tuple(frames.values())
