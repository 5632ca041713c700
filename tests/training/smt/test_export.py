"""Export formats. Exported values are verified by test_decoder.py and test_kneser_ney.py, through reference.py."""

from tests.training.smt.corpora import generate_random_pairs, train_smt


def test_tables_are_sorted_and_reserved_characters_are_escaped(tmp_path):
    words = ["|||", "<s>", "[X]", "a&b", "雪", "a", "ab"]
    paths = train_smt(generate_random_pairs(0, 60, source=words, target=words)).export_model(tmp_path)
    assert sorted(paths) == sorted(tmp_path.iterdir())
    for name, score_count in (("phrase-table", 4), ("reordering-table", 6)):
        lines = (tmp_path / name).read_bytes().splitlines()
        assert lines == sorted(lines)
        assert {(line.count(b"|"), len(line.split(b"|||")[2].split())) for line in lines} == {(6, score_count)}
        source_words = {word for line in lines for word in line.decode().split(" ||| ")[0].split()}
        assert source_words == {"&#124;&#124;&#124;", "&lt;s&gt;", "&#91;X&#93;", "a&amp;b", "雪", "a", "ab"}


def test_moses_ini_contains_initial_weights(tmp_path):
    train_smt(generate_random_pairs(0, 20)).export_model(tmp_path)
    assert (tmp_path / "moses.ini").read_text().split("[weight]\n")[1].splitlines() == [
        "UnknownWordPenalty0= 1",
        "WordPenalty0= -1",
        "PhrasePenalty0= 0.2",
        "Distortion0= 0.3",
        "TranslationModel0= 0.2 0.2 0.2 0.2",
        "LexicalReordering0= 0.3 0.3 0.3 0.3 0.3 0.3",
        "LM0= 0.5",
    ]
