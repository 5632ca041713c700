import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from rensou.training.neural.data.batches import FRAME_SOURCE_DTYPE
from rensou.training.neural.inference import associations
from rensou.training.neural.inference.associations import FrameIndexWriter, NearestFrameIndex


def build_frame_index(directory, states, frame_indices):
    sources = np.array([(frame % 2, frame, frame / 2) for frame in frame_indices], FRAME_SOURCE_DTYPE)
    writer = FrameIndexWriter(directory, ["even", "odd"], *states.shape)
    for start in range(0, len(states), 700):
        writer.add_frames(states[start : start + 700], sources[start : start + 700])
    writer.build_index(torch.device("cpu"))
    return NearestFrameIndex(directory)


@pytest.fixture
def clustered_states():
    """Clustered states far from the origin, queries near the cluster centres, and their centred cosines."""
    torch.manual_seed(0)
    centres = 5 + torch.randn(60, 16)
    states = centres[torch.randint(60, (6000,))] + 0.4 * torch.randn(6000, 16)
    queries = centres + 0.4 * torch.randn(60, 16)
    return states, queries, normalize(queries - states.mean(0)) @ normalize(states - states.mean(0)).T


def test_small_index_search_is_exact(tmp_path, clustered_states):
    states, queries, cosines = clustered_states
    for hits, expected in zip(
        build_frame_index(tmp_path, states, range(6000)).find_nearest(queries, 3), cosines, strict=True
    ):
        assert [hit.cosine for hit in hits] == pytest.approx(expected.topk(3).values.tolist(), abs=1e-3)
        for hit in hits:
            assert hit.cosine == pytest.approx(float(expected[hit.frame]), abs=1e-3)
            assert (hit.recording_id, hit.time) == (["even", "odd"][hit.frame % 2], hit.frame / 2)


def test_scanning_five_percent_of_index_has_high_recall(tmp_path, clustered_states, monkeypatch):
    monkeypatch.setattr(associations, "_FRAMES_PER_LIST", 64)
    states, queries, cosines = clustered_states
    results = build_frame_index(tmp_path, states, range(6000)).find_nearest(queries, 1, scan_budget=300)
    assert np.mean([hits[0].frame for hits in results] == cosines.argmax(1).numpy()) >= 0.9


def test_frame_in_several_windows_is_returned_once(tmp_path):
    index = build_frame_index(tmp_path, torch.eye(4)[[0, 0, 0, 1]], [7, 7, 7, 8])
    assert [hit.frame for hit in index.find_nearest(torch.eye(4)[:1], 5)[0]] == [7, 8]


def test_identical_frames_have_finite_cosine(tmp_path):
    assert build_frame_index(tmp_path, torch.ones(3, 4), range(3)).find_nearest(torch.ones(1, 4), 1)[0][0].cosine == 0
