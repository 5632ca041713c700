import numpy as np
import pytest

from rensou.transforms.embeddings.relevance import compute_relevance

SCENES = np.eye(5, dtype=np.float16)[:4]
FRAMES = np.repeat(SCENES, 3, axis=0)  # four scenes of three frames
WINDOWS = [slice(start, start + 3) for start in range(0, 12, 3)]


def test_text_about_own_frames_scores_above_chance_and_about_other_frames_below():
    scores = compute_relevance(SCENES[[0, 1, 0, 0]], WINDOWS, FRAMES)
    assert min(scores[:2]) > 0.99
    assert max(scores[2:]) < 0.3


def test_text_that_is_close_to_every_frame_scores_chance():
    texts = np.array([[1, 1, 1, 1, 0], [1, 1, 1, 1, 50]], np.float16)  # raw cosines of 0.5 and 0.02
    assert compute_relevance(texts, WINDOWS[:2], FRAMES) == pytest.approx([0.5, 0.5], abs=1e-3)


def test_noise_in_a_static_shot_scores_near_chance():
    rng = np.random.default_rng(0)
    frames = rng.normal(size=64) + 0.02 * rng.normal(size=(40, 64))
    scores = compute_relevance(rng.normal(size=(40, 64)), [slice(row, row + 1) for row in range(40)], frames)
    assert 0.3 < min(scores) < max(scores) < 0.7


def test_turn_without_own_or_other_frames_has_no_score():
    assert compute_relevance(SCENES[:2], [slice(0, 12), slice(3, 3)], FRAMES) == [None, None]


def test_sampled_reference_of_a_long_recording_gives_the_same_score():
    text = np.array([[0.5, 0.49, 0.47, 0.45, 0]])
    short, long = (
        compute_relevance(text, [slice(0, count)], np.repeat(SCENES, count, axis=0)) for count in (10, 10_000)
    )
    assert long == pytest.approx(short, abs=0.01)
