import pytest

from rensou.schemas.errors import InputError, UsageError
from rensou.training.interfaces import Prompt, ReplyOptions
from rensou.training.smt.settings import SmtSettings
from tests.training.smt.corpora import generate_random_pairs, get_replies, get_reply_text, make_corpus, train_smt


@pytest.fixture(scope="module")
def model():
    return train_smt(generate_random_pairs(0, 80))


def test_k_best_lists_are_merged_across_candidates(model):
    candidates = ["a b c", "a b", "e d"]
    individual_replies = [reply for candidate in candidates for reply in get_replies(model, candidate, k=6)]
    best_scores = {reply.tokens: reply.score for reply in sorted(individual_replies, key=lambda reply: reply.score)}
    assert [reply.score for reply in get_replies(model, *candidates, k=6)] == sorted(
        best_scores.values(), reverse=True
    )[:6]


def test_batched_replies_equal_unbatched_replies(model):
    candidate_pairs = generate_random_pairs(1, 20, target="abcde")
    prompts = [
        Prompt([first_candidate.split(), second_candidate.split()])
        for first_candidate, second_candidate in candidate_pairs
    ]
    assert model.generate_replies(prompts, ReplyOptions(k=2)) == [
        get_replies(model, *candidates, k=2) for candidates in candidate_pairs
    ]


def test_unknown_words_pass_through_unchanged(model):
    assert get_reply_text(model, "p q p <s> |||") == "p q p <s> |||"


def test_dev_only_words_are_out_of_vocabulary():
    train, dev = generate_random_pairs(0, 80), [("a p b", "u p q")]
    assert "p" in make_corpus(train, dev).words
    assert "p" not in train_smt(train, dev).words


def test_maximum_length_input_is_translated(model):
    phrases = get_replies(model, "a b c d e " * 200, beam=10, explain=True)[0].explanation.phrases
    assert sum(len(phrase.source) for phrase in phrases) == 1000


@pytest.mark.parametrize("text", ["", "a " * 1001])
def test_empty_or_overlong_input_raises_input_error(model, text):
    with pytest.raises(InputError, match="the length must be 1 to 1000"):
        get_replies(model, text)


@pytest.mark.parametrize("setting", [{"lm_order": 0}, {"beam": 0}, {"distortion_limit": -1}, {"distortion_limit": 51}])
def test_range_error_names_the_setting(setting):
    with pytest.raises(UsageError, match=next(iter(setting))):
        SmtSettings(**setting)
