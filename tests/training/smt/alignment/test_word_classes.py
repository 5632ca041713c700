import random

from rensou.training.smt.alignment.word_classes import cluster_words
from tests.training.smt.corpora import make_corpus


def test_each_class_contains_one_syntactic_role():
    rng = random.Random(0)
    texts = [" ".join(f"{role}{rng.randrange(40)}" for role in "svo") for _ in range(2000)]
    corpus = make_corpus([(text, "x") for text in texts])
    classes = cluster_words(corpus.train.utterances, corpus.known_word_count).tolist()
    class_roles = {(word_class, word[0]) for word_class, word in zip(classes, corpus.words, strict=True) if word != "x"}
    assert len(class_roles) == len({word_class for word_class, _ in class_roles})
