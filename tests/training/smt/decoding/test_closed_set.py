import pytest

from rensou.training.interfaces import Reply
from rensou.training.smt.decoding.closed_set import ClosedResponseSet, is_closed_set
from rensou.training.smt.storage import load_model, save_model
from tests.training.smt.corpora import get_replies, get_reply_text, make_corpus, train_smt

TOILET, BUS = "the toilet is left of the stairs", "the bus stops outside every hour"
PAIRS = [("where is the toilet", TOILET), ("when is the bus", BUS), ("bus times please", BUS)] * 10


def test_spliced_reply_is_replaced_by_a_training_response():
    assert get_reply_text(train_smt(PAIRS, closed_set=False), "toilet toilet please") not in (TOILET, BUS)
    assert get_reply_text(train_smt(PAIRS), "toilet toilet please") in (TOILET, BUS)
    assert get_reply_text(train_smt(PAIRS), "so where is the toilet then") == TOILET


def test_input_without_known_words_keeps_the_decoder_reply():
    assert get_reply_text(train_smt(PAIRS), "xyzzy") == "xyzzy"


def test_consensus_of_hypotheses_outweighs_the_best_hypothesis():
    response_set = ClosedResponseSet([("a", "x"), ("b", "x"), ("c",)])
    hypotheses = [Reply(("a",), 0.0, 0), Reply(("b",), -1.0, 1), Reply(("b", "unknown"), -2.0, 2)]
    replies = response_set.select_replies(hypotheses, k=5)
    assert [(reply.tokens, reply.candidate) for reply in replies] == [(("b", "x"), 1), (("a", "x"), 0)]
    assert response_set.select_replies([Reply(("a", "x"), -7.0)], k=1)[0].score == pytest.approx(1)


@pytest.mark.parametrize(
    ("responses", "expected"),
    [(["a", "b"] * 10, True), (["a", "b"] * 9, False), (["a"] * 99 + ["b"], True), (["a"] * 98 + ["b", "c"], False)],
)
def test_closed_set_requires_dense_recurring_responses(responses, expected):
    assert is_closed_set(make_corpus([("question", response) for response in responses]).train.responses) is expected


def test_closed_set_is_saved_and_explained(tmp_path):
    save_model(train_smt(PAIRS), tmp_path)
    reply = get_replies(load_model(tmp_path), "so where is the toilet then", explain=True)[0]
    assert " ".join(reply.tokens) == TOILET
    assert [feature.value * feature.weight for feature in reply.explanation.features] == [reply.score]
    assert "toilet" in [word for phrase in reply.explanation.phrases for word in phrase.source]
