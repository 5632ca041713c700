import itertools
from collections import Counter

import pytest

from rensou.training.smt.phrases.extraction import extract_phrases
from tests.training.smt.corpora import generate_link_sets, generate_random_pairs, make_alignment, make_bitext


def list_spans(length):
    return [(start, end) for start, end in itertools.combinations(range(length + 1), 2) if end - start <= 7]


def iter_reference_phrases(links, source_length, target_length):
    """Yield the span pairs that contain a link and for which no link has exactly one end inside."""
    padded_links = links | {(-1, -1), (source_length, target_length)}

    def get_orientation(monotone_link, swap_link):
        return {(True, False): 0, (False, True): 1}.get((monotone_link in padded_links, swap_link in padded_links), 2)

    for (start_i, end_i), (start_j, end_j) in itertools.product(list_spans(source_length), list_spans(target_length)):
        memberships = {(start_i <= i < end_i, start_j <= j < end_j) for i, j in links} - {(False, False)}
        if memberships == {(True, True)}:
            previous_orientation = get_orientation((start_i - 1, start_j - 1), (end_i, start_j - 1))
            next_orientation = get_orientation((end_i, end_j), (start_i - 1, end_j))
            yield start_i, end_i - start_i, start_j, end_j - start_j, previous_orientation, next_orientation


@pytest.mark.parametrize("seed", range(4))
def test_extraction_matches_consistency_definition(seed):
    bitext, _ = make_bitext(generate_random_pairs(seed, 60, max_length=12))
    link_sets = generate_link_sets(bitext, seed)
    actual = Counter()
    for batch in extract_phrases(bitext, make_alignment(link_sets)):
        for entry in batch:
            pair_index = entry["pair_index"]
            source_span = entry["source_start"] - bitext.source.offsets[pair_index], entry["source_length"]
            target_span = entry["target_start"] - bitext.target.offsets[pair_index], entry["target_length"]
            actual[
                pair_index, *source_span, *target_span, entry["previous_orientation"], entry["next_orientation"]
            ] += 1
    pairs = zip(link_sets, bitext.source.lengths, bitext.target.lengths, strict=True)
    expected = Counter((index, *phrase) for index, pair in enumerate(pairs) for phrase in iter_reference_phrases(*pair))
    assert actual == expected
    assert max(key[2] for key in actual) == max(key[4] for key in actual) == 7
