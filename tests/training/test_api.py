import pytest

from rensou import open_run, train
from rensou.schemas.errors import InputError, RensouError, UsageError
from rensou.training.interfaces import Reply
from tests.support.models.pair_files import GUIDANCE_PAIRS, write_tsv


@pytest.fixture
def run(tmp_path):
    return train("retrieval", write_tsv(tmp_path / "pairs.tsv", GUIDANCE_PAIRS), tmp_path / "run")


def test_replies_are_aligned_with_utterances(run):
    results = run.replies(["さようなら", " ", ["えっと", "トイレどこ"], []])
    assert [[reply.text for reply in replies] for replies in results] == [["またどうぞ。"], [], ["階段の左です！"], []]


def test_input_nbest_limits_candidates(run):
    texts = [run.reply(["駅", "トイレはどこですか"], input_nbest=nbest).text for nbest in (1, None)]
    assert texts == [GUIDANCE_PAIRS[1][1], GUIDANCE_PAIRS[0][1]]


def test_candidates_are_deduplicated_and_reply_has_original_index(run, monkeypatch):
    class StubResponder:
        def generate_replies(self, prompts, options):
            assert [prompt.candidates for prompt in prompts] == [[("a",), ("b", "!")]]
            return [[Reply(("b", "!"), 0.0, candidate=1)]]

    monkeypatch.setattr(run, "get_responder", lambda model: StubResponder())
    reply = run.reply(["a", "", "ａ", "b !"])
    assert (reply.text, reply.candidate) == ("b!", 3)


def test_pretokenized_run_splits_only_at_whitespace(tmp_path):
    data = write_tsv(tmp_path / "pairs.tsv", [("ａ b", "左 です 。"), ("a b", "右 です 。")])
    train("retrieval", data, tmp_path / "run", pretokenized=True)
    assert [open_run(tmp_path / "run").reply(text).text for text in ("ａ b", "a b")] == ["左 です 。", "右 です 。"]


@pytest.mark.parametrize(
    ("utterance", "options", "error", "message"),
    [
        ("", {}, InputError, "empty"),
        ("a " * 1001, {}, InputError, "exceeds 1,000 words"),
        (["a"] * 1001, {}, InputError, "more than 1,000 candidates"),
        ("a", {"k": 0}, UsageError, "`k` must be between 1 and 1,000, got 0"),
        ("a", {"model": "smt"}, UsageError, "smt is missing.*rensou train smt"),
        ("a", {"model": "step2"}, UsageError, "no reply model named step2"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_invalid_reply_arguments_raise_descriptive_errors(run, utterance, options, error, message):
    with pytest.raises(error, match=message):
        run.reply(utterance, **options)


def test_load_error_names_model_directory(run):
    (path := run.path / "retrieval" / "postings.npy").write_bytes(path.read_bytes()[:-8])
    with pytest.raises(RensouError, match="retrieval cannot be loaded"):
        run.reply("駅")
