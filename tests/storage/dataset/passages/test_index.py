import random

import numpy as np
import pytest

from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.dataset.passages.index import PassageIndex, find_held_turns
from rensou.storage.dataset.passages.text import PassageText
from tests.support.media.recordings import generate_lines

EPISODE = generate_lines(1, 200)


def compute_signature(texts):
    return PassageText(texts).compute_signature(np.zeros(len(texts), bool))


def find_repeated_indices(indexed_texts, texts):
    index, text = PassageIndex(), PassageText(texts)
    index.add_signature("first", compute_signature(indexed_texts))
    return np.flatnonzero(find_held_turns(text, index.find_matches(text).values())).tolist()


@pytest.mark.parametrize("start", [0, 57, 197])
def test_passage_is_found_with_exact_bounds(start):
    texts = generate_lines(2, 5) + EPISODE[start : start + 3] + generate_lines(3, 5)
    assert find_repeated_indices(EPISODE, texts) == [5, 6, 7]


def test_exchange_below_passage_length_is_not_repeated():
    assert find_repeated_indices(EPISODE, generate_lines(2, 5) + EPISODE[57:59] + generate_lines(3, 5)) == []


def test_punctuation_width_and_segmentation_are_ignored():
    characters = "".join(line.rstrip("。") for line in EPISODE) + "ＡＢＣ"
    texts = ["、".join(characters[start : start + 9]) for start in range(0, len(characters), 9)]
    assert find_repeated_indices([*EPISODE, "abc"], texts) == list(range(len(texts)))


@pytest.mark.parametrize("offset", range(0, 24_000, 2_999))
def test_short_programme_is_found_inside_day_long_recording(offset):
    day = generate_lines(7, 24_000)
    assert len(find_repeated_indices(day, day[offset : offset + 8])) == len(day[offset : offset + 8])


def test_opening_that_recurs_within_a_recording_is_a_passage():
    opening = generate_lines(9, 5)
    marathon = [line for seed in range(24) for line in opening + generate_lines(100 + seed, 5)]
    assert find_repeated_indices(marathon, opening + generate_lines(3, 5)) == list(range(5))


@pytest.mark.parametrize("phrase_count", [2, 4, 12])
def test_reordered_stock_phrases_are_not_a_passage(phrase_count):
    rng = random.Random(phrase_count)
    first, second = (rng.choices(generate_lines(6, phrase_count), k=400) for _ in range(2))
    assert find_repeated_indices(first, second) == []
    assert find_repeated_indices(first, first) == list(range(400))


def test_saved_index_matches_only_current_signatures(tmp_path):
    layout, index = DatasetLayout.from_path(tmp_path), PassageIndex()
    texts = {str(seed): generate_lines(seed, 3 + seed % 5) for seed in range(100)}
    index.synchronise(dict.fromkeys(texts, "old"), lambda key: compute_signature(texts[key]))
    index.save(layout)
    assert len(list((tmp_path / "_index").iterdir())) <= 7

    old_texts, texts["5"], read_keys = texts["5"], generate_lines(500), []
    loaded = PassageIndex.load(layout)
    loaded.synchronise(
        dict.fromkeys(texts, "old") | {"5": "new"}, lambda key: read_keys.append(key) or compute_signature(texts[key])
    )
    assert read_keys == ["5"]
    assert all(list(loaded.find_matches(PassageText(lines))) == [key] for key, lines in texts.items())
    assert loaded.find_matches(PassageText(old_texts)) == {}
