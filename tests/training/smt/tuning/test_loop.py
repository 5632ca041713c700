import numpy as np
import pytest

from rensou.training.interfaces import ProgressReporter
from rensou.training.smt import kernels
from rensou.training.smt.decoding.decoder import StackDecoder
from rensou.training.smt.features import COPY_PENALTY, LANGUAGE_MODEL, REORDERING_PREVIOUS, UNKNOWN_PENALTY
from rensou.training.smt.tuning.loop import tune_weights
from tests.training.smt.corpora import generate_random_pairs, get_reply_text, make_corpus, train_smt


def make_upper_case_pair(words):
    return " ".join(words), " ".join(words).upper()


def test_tuning_fits_weights_to_dev_references():
    # Two thirds of the training targets end in "please"; no dev reference contains it.
    train = [(word, f"{word.upper()}{suffix}") for word in "abcdef" for suffix in ("", " please", " please")]
    dev = [make_upper_case_pair(text.split()) for text, _ in generate_random_pairs(0, 30, max_length=6, source="abcde")]
    assert "please" in get_reply_text(train_smt(train, dev, tune=False), "f a f b")
    assert get_reply_text(train_smt(train, dev), "f a f b") == "F A F B"


def test_tuned_weights_depend_on_seed_but_not_core_count(monkeypatch):
    def train_weights(seed, core_count):
        monkeypatch.setattr(kernels, "get_cpu_count", lambda: core_count)
        return train_smt(
            generate_random_pairs(0, 80), generate_random_pairs(1, 30), seed, beam=10, tuning_rounds=2, restarts=4
        ).decoder.weights

    assert np.array_equal(train_weights(0, 1), train_weights(0, 3))
    assert not np.array_equal(train_weights(0, 1), train_weights(1, 1))


def test_disabled_features_and_unknown_word_weight_are_not_tuned():
    settings = {"lexical_reordering": False, "beam": 10, "tuning_rounds": 2, "restarts": 2}
    weights = train_smt(
        generate_random_pairs(0, 80), generate_random_pairs(1, 30, source="abcde?"), **settings
    ).decoder.weights
    assert np.abs(weights[:UNKNOWN_PENALTY]).sum() == pytest.approx(1)
    assert not weights[[*range(REORDERING_PREVIOUS, LANGUAGE_MODEL), COPY_PENALTY]].any()
    assert weights[UNKNOWN_PENALTY] == 1


def test_tuning_decodes_only_first_candidates_of_sampled_pairs(monkeypatch):
    train, dev = (
        generate_random_pairs(0, 80),
        [(["a b", "c d e"], response) for _, response in generate_random_pairs(1, 30)],
    )
    decoder, source_lengths, translate_sentence = (
        train_smt(train, tuning_pairs=7, tuning_rounds=1).decoder,
        [],
        StackDecoder.translate_sentence,
    )
    monkeypatch.setattr(
        StackDecoder,
        "translate_sentence",
        lambda self, words, k: source_lengths.append(len(words)) or translate_sentence(self, words, k),
    )
    rounds = tune_weights(decoder, make_corpus(train, dev).dev, 0, ProgressReporter())
    assert source_lengths == [2] * 7 * len(rounds)
