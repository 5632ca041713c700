import functools
import itertools
import math
import random
from collections import Counter

import pytest

from rensou.training.data.corpus import Corpus
from rensou.training.interfaces import Prompt, ReplyOptions, TrainingJob
from rensou.training.retrieval import index
from rensou.training.retrieval.stage import RetrievalSettings, retrieval


def train_retriever(directory, rows):
    retrieval.train(TrainingJob(Corpus.from_tokens(rows), RetrievalSettings(), directory))
    return retrieval.load(directory, "cpu")


def get_replies(model, *candidates, **options):
    return model.generate_replies([Prompt([text.split() for text in candidates])], ReplyOptions(**options))[0]


def extract_terms(words):
    return {*words, *((word,) for word in words), *itertools.pairwise(words)}


def compute_reference_scores(rows, candidates):
    ranked_examples = [
        (rank, tuple(words), tuple(response))
        for utterances, response in rows
        for rank, words in enumerate(utterances, 1)
    ]
    examples = {(words, response) for _, words, response in ranked_examples}
    max_information = math.log(len({response for _, response in examples}) + 1)

    @functools.cache
    def compute_weight(term):
        counts = Counter(response for words, response in examples if term in extract_terms(words))
        entropy = -sum(count / counts.total() * math.log(count / counts.total()) for count in counts.values())
        return (max_information - entropy) ** 2

    def build_vector(words):
        norm = math.hypot(*map(compute_weight, extract_terms(words)))
        return Counter({term: compute_weight(term) / norm for term in extract_terms(words)})

    query, best_scores = Counter(), Counter()
    for rank, words in enumerate(candidates, 1):
        query |= {term: value * rank**-0.2 for term, value in build_vector(words).items()}
    for rank, words, response in ranked_examples:
        score = rank**-0.1 * sum(value * query[term] for term, value in build_vector(words).items())
        best_scores[response] = max(best_scores[response], score)
    return best_scores


@pytest.mark.parametrize("seed", range(5))
def test_search_matches_brute_force_scoring(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(index, "_EXAMPLES_PER_BLOCK", 7)
    rng = random.Random(seed)

    def generate_sentences(vocabulary, max_count):
        return [rng.choices(vocabulary, k=rng.randint(1, 5)) for _ in range(rng.randint(1, max_count))]

    rows = [(generate_sentences("abcdefgh", 3), [rng.choice("uvwxyz")]) for _ in range(30)]
    model = train_retriever(tmp_path, rows)
    for _ in range(4):
        candidates = generate_sentences("abcdefghq", 3)
        expected, replies = (
            compute_reference_scores(rows, candidates),
            get_replies(model, *map(" ".join, candidates), k=4),
        )
        assert [reply.score for reply in replies] == pytest.approx(sorted(expected.values())[:-5:-1], rel=1e-4)
        assert [reply.score for reply in replies] == pytest.approx(
            [expected[reply.tokens] for reply in replies], rel=1e-4
        )
        assert len({reply.tokens for reply in replies}) == 4


def test_ties_and_unknown_utterances_select_most_frequent_response(tmp_path):
    rows = [([["hi"]], ["what"]), *[([["hi"]], ["hello"])] * 2, *[([["eh"]], ["what"])] * 5]
    model = train_retriever(tmp_path, rows)
    assert [(reply.tokens, round(reply.score, 3)) for text in ("hi", "zz") for reply in get_replies(model, text)] == [
        (("hello",), 1),
        (("what",), 0),
    ]
    assert len(get_replies(model, "hi", k=10)) == 2


def test_matching_ignores_word_boundaries_and_kana_type(tmp_path):
    model = train_retriever(tmp_path, [([["駅", "は"]], ["右"]), ([["トイレ", "は"]], ["左"])])
    (reply,) = get_replies(model, "と いれ は", explain=True)
    assert (reply.tokens, reply.explanation.phrases[0].source) == (("左",), ("トイレ", "は"))
