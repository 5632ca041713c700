import pytest

from rensou.transforms.captions.rolling import remove_repeated_rows
from tests.support.media.screens import build_screens


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("a a/b a/b/c b/c/d", "a b c d"),
        ("a a a/b b b/c c", "a b c"),
        ("a a/b b/b b/b b/c", "a b b b c"),
        ("a ab abc abc/d abc/de", "abc de"),
        ("a a b b", "a a b b"),
        ("p q r s a a/b t u v", "p q r s a a/b t u v"),
    ],
)
def test_repeated_rows_are_removed_idempotently(markup, expected):
    deduplicated = remove_repeated_rows(build_screens(*markup.split()))
    assert [screen.text.replace("\n", "/") for screen in deduplicated] == expected.split()
    assert remove_repeated_rows(deduplicated) == deduplicated
