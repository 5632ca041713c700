import random
from dataclasses import replace

import numpy as np
import pytest

from rensou.training.smt.decoding import search
from rensou.training.smt.features import FEATURE_NAMES, LANGUAGE_MODEL, UNKNOWN_PENALTY
from rensou.training.smt.model import SmtModel
from tests.training.smt.corpora import (
    generate_random_pairs,
    generate_translation_pairs,
    get_replies,
    get_reply_text,
    train_smt,
)
from tests.training.smt.reference import ReferenceDecoder, get_target_words


def make_random_case(seed, directory, length):
    """Return a random model, an utterance and its reference decoder. The vocabularies overlap, and "?" is unknown."""
    rng = random.Random(seed)
    settings = {"lm_order": 1 + seed % 4, "distortion_limit": rng.choice([0, 1, 2, 3, 6]), "table_limit": 2}
    model = train_smt(generate_random_pairs(seed, 60, target="abxyz"), beam=5000, **settings)
    weights = np.array([rng.uniform(-0.5, 1) for _ in FEATURE_NAMES])
    weights[UNKNOWN_PENALTY], weights[LANGUAGE_MODEL] = 1, -0.3 if seed % 5 == 0 else rng.uniform(0.2, 1)
    model = SmtModel(model.words, replace(model.decoder, weights=weights))
    words = rng.choices("abcde?", [3, 3, 3, 3, 3, 1], k=length)
    return model, " ".join(words), ReferenceDecoder(model, directory, words)


@pytest.mark.parametrize("seed", range(24))
def test_k_best_replies_match_exhaustive_search(seed, tmp_path):
    model, utterance, reference = make_random_case(seed, tmp_path, 1 + seed % 5)
    best_scores = {}
    for derivation in reference.iter_derivations():
        best_scores[get_target_words(derivation)] = max(
            reference.compute_score(derivation), best_scores.get(get_target_words(derivation), -np.inf)
        )
    for k in (1, 8):
        replies = get_replies(model, utterance, k=k)
        assert [reply.score for reply in replies] == pytest.approx(
            sorted(best_scores.values(), reverse=True)[:k], abs=1e-3
        )
        assert [reply.score for reply in replies] == pytest.approx(
            [best_scores[reply.tokens] for reply in replies], abs=1e-3
        )
        assert len({reply.tokens for reply in replies}) == len(replies)


@pytest.mark.parametrize("seed", range(100, 116))
def test_narrow_beam_matches_reference_stack_decoder(seed, tmp_path):
    model, utterance, reference = make_random_case(seed, tmp_path, 7)
    for beam in (1, 4):
        assert get_replies(model, utterance, beam=beam)[0].score == pytest.approx(
            reference.run_beam_search(beam), abs=1e-3
        )


@pytest.mark.parametrize("seed", range(200, 212))
def test_score_is_weighted_sum_of_derivation_features(seed, tmp_path):
    model, utterance, reference = make_random_case(seed, tmp_path, 12)
    for reply in get_replies(model, utterance, k=20, beam=30, explain=True):
        phrases, features = reply.explanation.phrases, reply.explanation.features
        derivation = [(phrase.start, phrase.start + len(phrase.source), phrase.target) for phrase in phrases]
        assert get_target_words(derivation) == reply.tokens
        assert [
            word for phrase in sorted(phrases, key=lambda phrase: phrase.start) for word in phrase.source
        ] == utterance.split()
        assert [feature.value for feature in features] == pytest.approx(
            reference.compute_features(derivation), abs=1e-3
        )
        assert sum(feature.value * feature.weight for feature in features) == pytest.approx(reply.score, abs=1e-8)


def test_search_restarts_on_edge_buffer_overflow(tmp_path, monkeypatch):
    model, utterance, _ = make_random_case(301, tmp_path, 9)
    expected = get_replies(model, utterance, k=5, beam=2)
    monkeypatch.setattr(search, "_INITIAL_EDGES_PER_NODE", 1)
    assert get_replies(model, utterance, k=5, beam=2) == expected


def test_maximum_distortion_limit_covers_input_longer_than_64_words():
    model = train_smt(generate_random_pairs(0, 60), distortion_limit=50, beam=20)
    phrases = get_replies(model, "a b c d e " * 30, explain=True)[0].explanation.phrases
    assert sorted(phrase.start + offset for phrase in phrases for offset in range(len(phrase.source))) == list(
        range(150)
    )


def test_reordering_is_learned_and_can_be_disabled():
    pairs = [pair for pair in generate_translation_pairs(0, 400) if not pair[0].startswith("s1 v2")]
    assert get_reply_text(train_smt(pairs), "s1 v2 a3 n4") == "S1 A3 N4 WO V2"
    monotone_reply = get_replies(
        train_smt(pairs, distortion_limit=0, lexical_reordering=False), "s1 v2 a3 n4", explain=True
    )[0]
    starts = [phrase.start for phrase in monotone_reply.explanation.phrases]
    assert starts == sorted(starts)
    assert not any("with" in feature.name for feature in monotone_reply.explanation.features)
