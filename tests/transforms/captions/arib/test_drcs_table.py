import pytest

from rensou.schemas.errors import UsageError
from rensou.transforms.captions.arib.drcs_table import read_drcs_table


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", {}),
        ('{"AB12": "𠮷", "cd": ""}', {"ab12": "𠮷", "cd": ""}),
        ("0012: no\nＡＢ: 1\n", {"0012": "no", "ab": "1"}),
    ],
)
def test_hashes_are_normalised_and_scalars_stay_strings(tmp_path, content, expected):
    path = tmp_path / "drcs.yaml"
    path.write_text(content, encoding="utf-8")
    assert read_drcs_table(path) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"ab: [", "not YAML or JSON"),
        ("ab: 吉".encode("cp932"), "not YAML or JSON"),
        (b"- ab", "not a table of glyphs"),
        (b"xyz: a", "has xyz, which is not a glyph hash"),
        (b"ab: [a]", "has ab, which is not a glyph hash"),
    ],
)
def test_invalid_table_raises_usage_error(tmp_path, content, message):
    path = tmp_path / "drcs.yaml"
    path.write_bytes(content)
    with pytest.raises(UsageError, match=message):
        read_drcs_table(path)


def test_missing_file_raises_usage_error(tmp_path):
    with pytest.raises(UsageError, match="cannot be read"):
        read_drcs_table(tmp_path / "missing.yaml")
