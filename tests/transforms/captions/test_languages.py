import pytest

from rensou.transforms.captions.languages import normalise_language


@pytest.mark.parametrize(
    ("expected", "codes"),
    [
        ("ja", ["jpn", "ja-JP", "ja_JP", "Japanese", "JA", "ja-orig", "jp", "日本語"]),
        ("de", ["ger", "deu", "german"]),
        ("he", ["iw"]),
        ("fil", ["fil"]),
        (None, [None, "", "und", "Undetermined", "zxx", "sdh", "1080p", "forced"]),
    ],
)
def test_codes_and_names_normalise_to_iso_639(expected, codes):
    assert [normalise_language(code) for code in codes] == [expected] * len(codes)
