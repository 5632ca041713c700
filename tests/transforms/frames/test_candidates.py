import numpy as np
import pytest

from rensou.schemas.video import CodecConfig, VideoIndex
from rensou.transforms.frames import plan_span, select_candidates


def build_index(key_indices, picture_count, frame_rate=30000 / 1001, missing=slice(0)):
    """Return an index in which every third picture of each GOP is a reference."""
    indices = np.arange(picture_count)
    keyframe_indices = np.maximum.accumulate(np.where(np.isin(indices, key_indices), indices, 0))
    time = indices / frame_rate
    time[missing] = np.nan
    return VideoIndex(
        time,
        indices,
        indices,
        indices,
        keyframe_indices,
        (indices - keyframe_indices) % 3 == 0,
        0 * indices,
        (CodecConfig("h264", 0),),
    )


@pytest.mark.parametrize("fps", [0.05, 0.5, 1, 1.5, 2, 3, 5, 8, 12, 20, 29])
def test_mean_rate_matches_fps_for_any_gop_size(fps):
    picture_count = 18_000 if fps < 1 else 3000
    for gop in (1, 2, 6, 8, 10, 12, 13, 15, 17, 18, 21, 24, 30, 48, 250, picture_count):
        times = select_candidates(build_index(range(0, picture_count, gop), picture_count), fps).times
        steps = np.diff(times)[:-1] * fps
        assert 1 / steps.mean() == pytest.approx(1, abs=0.06), gop
        assert steps.min() >= 0.25 and steps.max() <= 2.1, gop


def test_mean_rate_matches_fps_with_scene_cut_key_pictures():
    key_indices = np.cumsum([0, *np.random.default_rng(0).choice([15, 15, 15, 3, 6, 9, 12], 1000)])
    index = build_index(key_indices, key_indices[-1])
    candidates = select_candidates(index, 2)
    assert len(candidates.times) / index.time[-1] == pytest.approx(2, rel=0.06)
    assert np.isin(candidates.picture_indices, key_indices).mean() > 0.85


@pytest.mark.parametrize(("gop", "fps"), [(15, 2), (15, 1), (15, 0.2), (5, 2), (30, 1)])
def test_only_key_pictures_are_decoded_if_gop_size_matches_fps(gop, fps):
    index = build_index(range(0, 108_001, gop), 108_001)
    candidates = select_candidates(index, fps)
    chains = plan_span(index, candidates, range(len(candidates.times))).chains
    assert {len(chain.pictures) for chain in chains} == {1}


def test_reference_pictures_are_selected_within_long_gops():
    index = build_index(range(0, 901, 300), 901)
    assert index.is_reference[select_candidates(index, 2).picture_indices].all()


def test_fps_above_source_rate_selects_each_frame_once():
    assert select_candidates(build_index([0, 15], 30), 60).picture_indices.tolist() == list(range(30))


def test_damage_removes_only_candidates_in_damaged_range():
    intact_selection = select_candidates(build_index(range(0, 601, 15), 601), 2).picture_indices
    damaged_selection = select_candidates(
        build_index(range(0, 601, 15), 601, missing=slice(150, 300)), 2
    ).picture_indices
    assert set(intact_selection) - set(damaged_selection) == set(range(150, 300, 15))
    assert len(set(damaged_selection) - set(intact_selection)) <= 1
