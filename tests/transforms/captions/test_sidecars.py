import unicodedata

import pytest

from rensou.transforms.captions.sidecars import SidecarTags, match_sidecars, parse_sidecar_tags


@pytest.mark.parametrize(
    ("name", "expected_tags"),
    [
        ("it.vtt", SidecarTags()),
        ("IT.SRT", SidecarTags()),
        ("it.ts.srt", SidecarTags()),
        ("it.ja.vtt", SidecarTags("ja")),
        ("it.ja-JP.srt", SidecarTags("ja")),
        ("it.ja-orig.vtt", SidecarTags("ja")),
        ("it.ts.Japanese.ass", SidecarTags("ja")),
        ("it.en.sdh.srt", SidecarTags("en")),
        ("it.en.hi.srt", SidecarTags("en")),
        ("it.hi.srt", SidecarTags("hi")),
        ("it.ja.2.srt", SidecarTags("ja")),
        ("it.eng.forced.ssa", SidecarTags("en", forced=True)),
    ],
)
def test_sidecar_name_matches_video_and_gives_tags(name, expected_tags):
    assert match_sidecars(["tv/it.ts"], [f"tv/{name}", f"other/{name}"]) == {"tv/it.ts": [f"tv/{name}"]}
    assert parse_sidecar_tags("tv/it.ts", f"tv/{name}") == expected_tags


def test_sidecar_matches_the_longest_video_name():
    paths = ["ep1.5.srt", "ep1.srt", "ep10.srt", "ep1.log", "ep1.ja.srt"]
    assert match_sidecars(["ep1.mp4"], paths) == {"ep1.mp4": ["ep1.ja.srt", "ep1.srt"]}
    assert match_sidecars(["ep1.mp4", "ep1.5.mp4", "ep1.ja.mp4"], paths) == {
        "ep1.mp4": ["ep1.srt"],
        "ep1.5.mp4": ["ep1.5.srt"],
        "ep1.ja.mp4": ["ep1.ja.srt"],
    }


def test_matching_ignores_unicode_normalisation_form():
    sidecar = unicodedata.normalize("NFD", "ドラマ.ja.srt")
    assert match_sidecars(["ドラマ.ts"], [sidecar]) == {"ドラマ.ts": [sidecar]}


def test_exact_case_disambiguates_two_videos():
    assert match_sidecars(["a.ts", "A.ts"], ["a.srt", "A.srt"]) == {"a.ts": ["a.srt"], "A.ts": ["A.srt"]}


def test_backslash_is_part_of_a_posix_file_name():
    assert match_sidecars(["tv/A\\b.ts", "tv/b.ts"], ["tv/a\\B.srt"]) == {"tv/A\\b.ts": ["tv/a\\B.srt"], "tv/b.ts": []}
