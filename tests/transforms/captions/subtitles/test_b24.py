import base64
import hashlib

import pytest

from rensou.pipelines.inspection import read_captions, read_turns, read_unknown_glyphs
from rensou.schemas.errors import InputError
from rensou.schemas.settings import DatasetSettings
from rensou.transforms.captions.subtitles.reader import read_subtitles

MANAGEMENT = "<v b24caption0><c>%00%00%00%3F%01%1Ajpn%84%={%=}</c></v>"
LAYOUT = "%^[7 S%^[840;480 V%^[58;29 _%^[4 X%^[24 Y%^[36;36 W%1CFD"
PATTERN = bytes(range(8))
GLYPH_UNIT = f"%1F%31%={{%01%EC%00%01%00%00%08%08%+{{{base64.b64encode(PATTERN).decode()}%+}}%=}}"


def build_cue(start, end, text, units=""):
    statement = f"%04%00%00%3F%={{{units}%1F%20%={{%0C%=}}%1F%20%={{{LAYOUT}</c>{text}<c>%=}}%=}}"
    return f"00:00:{start:06.3f} --> 00:00:{end:06.3f}\n{MANAGEMENT}\n<v b24caption1><c>{statement}</c></v>\n"


def build_file(*cues):
    return "\n".join(["\ufeffWEBVTT\n\nNOTE b24caption-2aaf6fcf-6388-4e59-88ff-46e1555d0edd\n", *cues]).encode()


def test_statements_give_turns(tmp_path):
    (path := tmp_path / "a.vtt").write_bytes(
        build_file(
            build_cue(1, 4, "あしたは<c>%^I</c>　<c>%^J</c>晴れるかな？"),
            build_cue(4, 7, "<c>%^C</c>午後から<c>%1CGD</c>曇るそうだよ<c>%^I</c>。"),
        )
    )
    rows, _, dropped = read_turns(str(path), DatasetSettings(), None)
    assert [(row["start"], row["end"], row["text"]) for row in rows] == [
        (1, 4, "あしたは 晴れるかな?"),
        (4, 7, "午後から曇るそうだよ。"),
    ]
    assert not dropped


def test_colours_ruby_waits_and_escapes_are_decoded():
    text = "<c>%^H</c>はる<c>%^J%1CGD%^F</c>&lt;春&amp;5%25&gt;<c>%^] T%0C</c>"
    track = read_subtitles(build_file(build_cue(1, 9, text)))
    (screen,) = track.screens
    assert (screen.start, screen.end, screen.text, screen.rows[0].runs[0].colour) == (1, 3, "<春&5%>", "cyan")
    assert track.language == "ja"


def test_screen_ends_with_its_cue_where_a_chapter_was_cut():
    track = read_subtitles(build_file(build_cue(1, 2, "はい。"), build_cue(8, 9, "いいえ。")))
    assert [(screen.start, screen.end) for screen in track.screens] == [(1, 2), (8, 9)]


def test_class_tags_are_optional():
    data = build_file(build_cue(1, 2, "はい。")).replace(b"<c>", b"").replace(b"</c>", b"")
    assert read_subtitles(data).screens[0].text == "はい。"


def test_glyphs_are_listed_and_mapped_by_their_hash(tmp_path):
    (path := tmp_path / "a.vtt").write_bytes(build_file(build_cue(1, 2, "\uec00橋です。", GLYPH_UNIT)))
    (glyph,) = read_unknown_glyphs(str(path), DatasetSettings(), None)
    assert glyph.hash == hashlib.md5(PATTERN).hexdigest()
    assert "髙橋です。" in read_captions(str(path), DatasetSettings(drcs={glyph.hash: "髙"}), None)


@pytest.mark.parametrize("text", ["%", "%={", "%=}%=}%=}", "%+{A%+}", "あ" * 30_000])
def test_malformed_statement_is_counted_or_refused(text):
    track = read_subtitles(build_file(build_cue(1, 2, text), build_cue(2, 3, "はい。")))
    assert ([screen.text for screen in track.screens], track.dropped) == (["はい。"], {"damaged_caption": 1})
    with pytest.raises(InputError, match="corrupt"):
        read_subtitles(build_file(build_cue(1, 2, text)))


def test_converted_broadcast_has_the_text_of_its_transport_stream(shared_data_directory):
    converted, source = (
        [row["text"] for row in read_turns(str(shared_data_directory / name), DatasetSettings(), None)[0]]
        for name in ("subtitles/isdb-off-air-h264.b24.vtt", "recordings/isdb-off-air-h264.ts")
    )
    assert len(source) > 3
    assert converted == source
