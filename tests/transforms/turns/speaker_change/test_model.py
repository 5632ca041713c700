import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from rensou.transforms.turns.speaker_change.model import MODEL_PATH, TreeEnsemble
from tests.support.media.screens import build_screens, extract_dialogue

SCENE = ["（母）ただいま。", "おかえり。", "宿題は→", "終わったの？", "うん。", "それに→", "掃除もした。", "えっ？"]


def get_probabilities(screens):
    return [pair.speaker_change_probability for pair in extract_dialogue(screens).pairs]


def test_probability_is_exact_if_speaker_changed_is_known():
    screens = build_screens("{cyan}ねえ。", "{cyan}聞いて。", "{yellow}何？", "ほら。", "どれ？")
    *known, estimate = get_probabilities(screens)
    assert known == [0.0, 1.0, 1.0]
    assert 0 < estimate < 1


@pytest.mark.parametrize(
    ("exchange", "monologue"),
    [
        (["これ 食べていいですか？", "はい どうぞ。"], ["朝から歩き続けた。", "そして 夜には村に着いた。"]),
        (["明日 引っ越すんだ。", "えっ？"], ["えっ？", "そんなの聞いてないよ。"]),
        (["どこへ行くの？", "駅だよ"], ["昨日 私が駅で見たのは", "あなたの弟だった"]),
    ],
)
def test_exchange_is_more_probable_than_monologue(exchange, monologue):
    assert get_probabilities(build_screens(*exchange))[0] > get_probabilities(build_screens(*monologue))[0] + 0.1


def test_distant_position_raises_the_probability():
    def estimate_with_left_edge(left):
        screens = build_screens("@100,500 そうか。", f"@{left},500 行こう。")
        rows = [replace(screen.rows[0], right=screen.rows[0].left + 0.16) for screen in screens]
        return get_probabilities([replace(screen, rows=(row,)) for screen, row in zip(screens, rows, strict=True)])[0]

    assert estimate_with_left_edge(600) > estimate_with_left_edge(100) + 0.1


def test_white_turns_are_less_likely_to_change_speaker_if_changes_usually_show_as_colours():
    ending = ["そうか。", "行こう。"]
    coloured = build_screens(*["{cyan}ねえ。", "{yellow}何？"] * 10, *ending)
    plain = build_screens(*["ねえ。", "何？"] * 10, *ending)
    assert get_probabilities(coloured)[-1] < get_probabilities(plain)[-1] / 2


def test_probabilities_do_not_depend_on_the_start_time():
    screens = build_screens(*SCENE)
    shifted = [replace(screen, start=screen.start + 1000.1, end=screen.end + 1000.1) for screen in screens]
    assert get_probabilities(shifted) == get_probabilities(screens)


def test_equal_contexts_give_equal_probabilities_in_every_batch():
    probabilities = get_probabilities(build_screens(*SCENE * 200))
    assert len(probabilities) == 1199
    assert probabilities[6:12] * 190 == pytest.approx(probabilities[6:1146], abs=0.002)


def test_other_languages_get_an_estimate():
    assert all(0 < value < 1 for value in get_probabilities(build_screens("Are you in?", "Yes.", "Good.")))


def test_tree_ensemble_sums_the_leaves_that_the_splits_select():
    trees = TreeEnsemble(
        split_features=np.array([[0, 0, 1, 1], [0, 1, 0, 0]], np.int16),
        split_thresholds=np.array([[0, 0.5, 0.5, 2], [0, 0.5, 9, 9]], np.float32),
        leaf_values=np.array([[1, 2, 3, 4], [10, 20, 30, 40]], np.float32),
    )
    assert trees.compute_logits(np.array([[0, 0], [0, 1], [1, 1], [10, 3]], np.float32)).tolist() == [11, 32, 33, 44]


def test_model_file_is_small_and_holds_only_numbers():
    assert MODEL_PATH.stat().st_size < 2**20
    with np.load(MODEL_PATH) as arrays:
        assert {array.dtype.kind for array in arrays.values()} == {"i", "f"}


def test_inference_imports_no_training_library():
    program = (
        "import sys; from tests.support.media.screens import build_screens, extract_dialogue;"
        "assert extract_dialogue(build_screens('何？', '別に。')).pairs[0].speaker_change_probability;"
        "assert not {'torch', 'sklearn', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True, cwd=MODEL_PATH.parents[4])
