import pytest

from rensou.demo.encoder import build_caption_packets
from rensou.demo.model import Caption
from rensou.schemas.captions import CaptionPacket, CaptionStream
from rensou.schemas.errors import NoCaptionsError, TransientInputError
from rensou.schemas.settings import DatasetSettings
from rensou.transforms.captions.track_selection import select_caption_track

JAPANESE_ARIB = CaptionStream("arib", build_caption_packets([Caption(1, 2, "おはよう。")], 3))
BRAZILIAN_ARIB = CaptionStream("arib", build_caption_packets([Caption(1, 2, "Bom dia.")], 3, language="por"))
JAPANESE_TRACK = CaptionStream("webvtt", [CaptionPacket(1, "おはよう。".encode(), 2)], "jpn")
FRENCH_TRACK = CaptionStream("webvtt", [CaptionPacket(1, b"Bonjour.", 2)], "fra")


def select_track(directory, stream, sidecars, language=None):
    for name, text in sidecars.items():
        (directory / name).write_text(f"1\n00:00:01,000 --> 00:00:02,000\n{text}\n", encoding="utf-8")
    paths = [str(directory / name) for name in sidecars]
    source, track = select_caption_track(
        str(directory / "a.ts"), paths, [stream], 3, DatasetSettings(language=language)
    )
    return source, track.language


@pytest.mark.parametrize(
    ("stream", "sidecars", "expected"),
    [
        (JAPANESE_ARIB, {"a.en.srt": "Good morning."}, ("arib", "ja")),
        (JAPANESE_ARIB, {"a.srt": "Good morning."}, ("arib", "ja")),
        (JAPANESE_ARIB, {"a.en.srt": "Good morning.", "a.srt": "おはよう"}, ("sidecar", "ja")),
        (JAPANESE_ARIB, {"a.ja.forced.srt": "おはよう"}, ("arib", "ja")),
        (JAPANESE_TRACK, {"a.en.srt": "Good morning."}, ("embedded", "ja")),
        (BRAZILIAN_ARIB, {"a.en.srt": "Good morning."}, ("arib", "pt")),
        (BRAZILIAN_ARIB, {"a.pt.srt": "Bom dia."}, ("sidecar", "pt")),
        (BRAZILIAN_ARIB, {"a.srt": "Bom dia."}, ("sidecar", None)),
        (FRENCH_TRACK, {"a.en.srt": "Good morning."}, ("sidecar", "en")),
        (FRENCH_TRACK, {"a.chs.srt": "おはよう\n你早啊"}, ("sidecar", "ja")),
    ],
)
def test_language_outranks_source(tmp_path, stream, sidecars, expected):
    assert select_track(tmp_path, stream, sidecars) == expected


def test_language_setting_selects_the_sidecar(tmp_path):
    assert select_track(tmp_path, JAPANESE_ARIB, {"a.en.srt": "Good morning."}, "en") == ("sidecar", "en")
    with pytest.raises(NoCaptionsError, match="en, ja, but none in fr"):
        select_track(tmp_path, JAPANESE_ARIB, {"a.en.srt": "Good morning."}, "fr")


def test_unreadable_sidecar_is_a_transient_failure(tmp_path):
    with pytest.raises(TransientInputError, match=r"a\.srt: The file cannot be read"):
        select_caption_track(str(tmp_path / "a.ts"), [str(tmp_path / "a.srt")], [], 3, DatasetSettings())
