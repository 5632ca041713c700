import pytest

from rensou.training.interfaces import ProgressReporter
from rensou.training.smt.alignment import align_words
from rensou.training.smt.settings import SmtSettings
from tests.training.smt.corpora import generate_translation_pairs, get_link_sets, make_bitext


@pytest.mark.parametrize("settings", [{"alignment": "agreed"}, {"alignment": "plain"}, {"ibm4_iterations": 0}])
def test_words_align_to_translations_despite_reordering(settings):
    bitext, words = make_bitext(generate_translation_pairs(0, 400))
    link_sets = get_link_sets(align_words(bitext, SmtSettings(**settings), ProgressReporter())[0])
    for source, target, links in zip(
        bitext.source.to_tokens(words), bitext.target.to_tokens(words), link_sets, strict=True
    ):
        expected = {(i, target.index(word.upper())) for i, word in enumerate(source)}
        assert {(i, j) for i, j in links if target[j] != "WO"} == expected


def test_links_are_in_bounds_for_extreme_length_ratios():
    long_sentence = " ".join(f"w{n % 70}" for n in range(150))
    bitext, _ = make_bitext(
        [("hello", long_sentence), (long_sentence, "yes"), (long_sentence, long_sentence), ("a", "b")]
    )
    link_sets = get_link_sets(align_words(bitext, SmtSettings(), ProgressReporter())[0])
    for links, source_length, target_length in zip(
        link_sets, bitext.source.lengths, bitext.target.lengths, strict=True
    ):
        assert links
        assert all(0 <= i < source_length and 0 <= j < target_length for i, j in links)
