"""End-to-end tests of the effects reported in the paper, on synthetic corpora."""

import random

import pytest

from rensou.training.interfaces import ProgressReporter
from rensou.training.smt.settings import SmtSettings
from rensou.training.smt.training import train_model
from tests.training.smt.corpora import generate_translation_pairs, get_replies, get_reply_text, make_corpus, train_smt

FAREWELL = "sayonara mata yoroshiku onegaishimasu"
FORECAST = "tenkiyoho no homupeji ni akusesu shimasu"
GUIDANCE_PAIRS = [
    (["sayonara", "sanara"], FAREWELL),
    (["konnichiwa", "konchiwa"], "konnichiwa yokoso"),
    (["tenkiyoho oshiete kudasai", "tenki oshiete kudasai"], FORECAST),
    (["nyusu oshiete kudasai", "nyuzu oshiete kudasai"], "nyusu no homupeji ni akusesu shimasu"),
    (["toire wa doko", "toile wa doko"], "toire wa hidari desu"),
    (["toshokan wa doko", "toshoka wa doko"], "toshokan wa migi desu"),
    (["washitsu wa doko", "washitsu doko"], "washitsu wa oku desu"),
] * 10 + [(["etto", "washitsu"], "washitsu")]  # one misrecognition of "washitsu" as the filler "etto"


def keep_first_candidates(pairs):
    return [(candidates[0], response) for candidates, response in pairs]


def test_figure_8_nbest_training_corrects_recognition_error():
    reply = get_replies(train_smt(keep_first_candidates(GUIDANCE_PAIRS)), "sanara", explain=True)[0]
    assert reply.tokens == ("sanara",)
    assert [(feature.value, feature.weight) for feature in reply.explanation.features if "unknown" in feature.name] == [
        (-100, 1)
    ]
    assert get_reply_text(train_smt(GUIDANCE_PAIRS), "sanara") == FAREWELL


def test_figure_9_candidate_without_filler_scores_highest():
    model = train_smt(GUIDANCE_PAIRS)
    assert "washitsu" in get_reply_text(model, "etto tenkiyoho oshiete kudasai")
    filler_candidates = [f"etto {words} kudasai" for words in ("tenkiyoho oshiete", "tenki oshiete", "tenkiyoho")]
    best_reply = get_replies(model, *filler_candidates, "tenkiyoho oshiete kudasai")[0]
    assert (" ".join(best_reply.tokens), best_reply.candidate) == (FORECAST, 3)


def generate_dialogue_pairs(seed, count):
    """Return pairs in which each target word copies its source word with probability 0.45."""
    rng = random.Random(seed)
    pairs = []
    for _ in range(count):
        source = rng.sample(range(30), 4)
        target = [word if rng.random() < 0.45 else (word + rng.randint(1, 4)) % 30 for word in source]
        pairs.append(tuple(" ".join(f"w{word}" for word in words) for words in (source, target)))
    return pairs


def compute_copy_rate(model):
    pairs = [
        (set(source.split()), set(get_reply_text(model, source).split()))
        for source, _ in generate_dialogue_pairs(2, 100)
    ]
    return sum(len(source & target) >= 0.8 * len(source | target) for source, target in pairs) / len(pairs)


@pytest.mark.parametrize("tune", [False, True])
def test_copy_guard_reduces_copy_rate_in_dialogue(tune):
    data, settings = (
        (generate_dialogue_pairs(0, 3000), generate_dialogue_pairs(1, 150)),
        {"tune": tune, "beam": 20, "restarts": 3},
    )
    assert compute_copy_rate(train_smt(*data, copy_guard=False, **settings)) > 0.25
    assert compute_copy_rate(train_smt(*data, **settings)) < 0.1


def test_copy_guard_is_disabled_for_bilingual_corpus():
    pairs = [(f"{source} Nara", f"{target} Nara") for source, target in generate_translation_pairs(0, 200)]
    model, metrics = train_model(make_corpus(pairs), SmtSettings(), 0, ProgressReporter())
    assert metrics["copy guard"] == "off"
    assert get_reply_text(model, "s1 v1 n1 Nara").endswith("Nara")
