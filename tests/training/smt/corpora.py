"""Synthetic corpora and helpers for the SMT tests."""

import itertools
import random

import numpy as np

from rensou.training.data.corpus import Corpus, compute_offsets
from rensou.training.interfaces import ProgressReporter, Prompt, ReplyOptions
from rensou.training.smt.bitext import WordAlignment, build_bitext
from rensou.training.smt.settings import SmtSettings
from rensou.training.smt.training import train_model


def make_corpus(train, dev=()):
    """Build a corpus from (utterance or list of candidates, response) strings."""

    def split_pairs(pairs):
        return [
            ([candidate.split() for candidate in ([source] if isinstance(source, str) else source)], target.split())
            for source, target in pairs
        ]

    return Corpus.from_tokens(split_pairs(train), split_pairs(dev))


def make_bitext(pairs):
    corpus = make_corpus(pairs)
    return build_bitext(corpus.train, corpus.known_word_count), corpus.words


def train_smt(train, dev=(), seed=0, **settings):
    return train_model(make_corpus(train, dev), SmtSettings(**settings), seed, ProgressReporter())[0]


def get_replies(model, *candidates, **options):
    return model.generate_replies([Prompt([candidate.split() for candidate in candidates])], ReplyOptions(**options))[0]


def get_reply_text(model, *candidates):
    return " ".join(get_replies(model, *candidates)[0].tokens)


def generate_random_pairs(seed, count, max_length=5, source="abcde", target="uvwxyz"):
    rng = random.Random(seed)
    return [
        tuple(" ".join(rng.choices(words, k=rng.randint(1, max_length))) for words in (source, target))
        for _ in range(count)
    ]


def generate_translation_pairs(seed, count):
    """Return SVO clauses, each paired with its upper-case SOV translation, which has a particle after the object."""
    rng = random.Random(seed)
    pairs = []
    for _ in range(count):
        subject, verb, adjective, noun = (f"{role}{rng.randrange(12)}" for role in "svan")
        noun_phrase = [adjective, noun] if rng.random() < 0.5 else [noun]
        pairs.append((" ".join([subject, verb, *noun_phrase]), " ".join([subject, *noun_phrase, "wo", verb]).upper()))
    return pairs


def make_alignment(link_sets):
    """Build a WordAlignment from one set of (source position, target position) per sentence pair."""
    flat_links = np.array([link for links in link_sets for link in sorted(links)], np.int32).reshape(-1, 2)
    offsets = compute_offsets(np.array([len(links) for links in link_sets]))
    return WordAlignment(flat_links[:, 0].copy(), flat_links[:, 1].copy(), offsets)


def get_link_sets(alignment):
    flat_links = list(zip(alignment.source.tolist(), alignment.target.tolist(), strict=True))
    return [set(flat_links[start:end]) for start, end in itertools.pairwise(alignment.offsets)]


def generate_link_sets(bitext, seed):
    """Return random links, mostly near the diagonal, with crossings, many-to-many links and unaligned words."""
    rng = random.Random(seed)
    return [
        {
            (i, j)
            for i in range(source_length)
            for j in range(target_length)
            if rng.random() < (0.3 if abs(i - j) < 2 else 0.02)
        }
        for source_length, target_length in zip(bitext.source.lengths, bitext.target.lengths, strict=True)
    ]
