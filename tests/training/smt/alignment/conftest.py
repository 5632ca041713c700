import itertools

import numpy as np
import pytest

from rensou.training.smt.alignment.direction import build_directions
from tests.training.smt.corpora import generate_random_pairs, make_bitext


@pytest.fixture(params=[0, 1], ids=["forward", "reverse"])
def alignment_case(request):
    """A direction with random probabilities, and the (source, target, count, table rows) of each sentence pair."""
    pairs = generate_random_pairs(3, 25, max_length=4)
    bitext, words = make_bitext(pairs + pairs[:5])
    classes = np.arange(len(words), dtype=np.int32) % 3
    direction = build_directions(bitext, classes, classes)[request.param]
    direction.table["probability"] = np.random.default_rng(0).uniform(0.05, 1, len(direction.table))
    sentences, rows = [], {}
    for pair_index, count in enumerate(bitext.counts):
        source, target = bitext.source[pair_index].tolist(), bitext.target[pair_index].tolist()
        for cell, word_pair in enumerate(itertools.product(source, target), direction.cell_offsets[pair_index]):
            rows[word_pair[::-1] if request.param else word_pair] = direction.cell_rows[cell]
        if request.param:
            source, target = target, source
        row_matrix = [[word - len(words), *(rows[source_word, word] for source_word in source)] for word in target]
        sentences.append((source, target, count, np.array(row_matrix)))
    return direction, sentences
