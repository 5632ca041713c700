import pytest

from rensou.demo.broadcasts import Broadcast, Caption, write_broadcast
from rensou.pipelines.inspection import read_turns
from rensou.schemas.settings import DatasetSettings
from rensou.transforms.speech import caption_delay


def write_programme(path, texts, **options):
    captions = [Caption(0.3 + index, 1.3 + index, text, "yellow") for index, text in enumerate(texts)]
    return write_broadcast(path, Broadcast(3, captions, size=(64, 48), **options))


def read_rows(path, **settings):
    return read_turns(str(path), DatasetSettings(**settings), None)[0]


def test_three_programmes_have_their_own_title_genre_and_speakers(tmp_path):
    programmes = [
        ("夜のニュース", "news", ["（司会）雪でしょう。", "以上です。"]),
        ("港の朝", "drama", ["待ちなさい。", "（刑事）誰だ。"]),
        ("森の子", "anime", ["おはよう。", "いい天気。"]),
    ]
    parts = [
        write_programme(tmp_path / "part.ts", texts, title=title, genre=genre).read_bytes()
        for title, genre, texts in programmes
    ]
    (path := tmp_path / "evening.ts").write_bytes(b"".join(parts))
    rows, metadata, _ = read_turns(str(path), DatasetSettings(), None)
    assert [(programme.title, programme.genre) for programme in metadata.programmes] == [
        (title, genre) for title, genre, _ in programmes
    ]
    assert [programme.start for programme in metadata.programmes] == pytest.approx([0, 3, 6], abs=0.1)
    assert [(row["programme"], row["genre"], row["speaker"]) for row in rows] == [
        (0, "news", "司会"),
        (0, "news", "司会"),
        (1, "drama", None),
        (1, "drama", "刑事"),
        (2, "anime", None),
        (2, "anime", None),
    ]


def test_drama_after_news_inherits_nothing(shared_data_directory):
    rows = read_rows(shared_data_directory / "recordings/two-programmes-in-turn.ts")
    assert [(row["genre"], row["speaker"]) for row in rows] == [("news", "アナウンサー")] * 2 + [("drama", None)] * 3


@pytest.mark.parametrize(
    ("clock_start", "map_seconds", "expected_start"),
    [
        (1000, 1000, 1),
        (1000, 1000.5, 1.5),
        (95443, 0.5 - 0.717689, 1.5),  # the clock wraps at 95,443.717689 s
        (1000, 10, 1),  # the recording was remuxed, so the map does not describe its clock
    ],
)
def test_timestamp_map_is_relative_to_the_stream_clock(tmp_path, clock_start, map_seconds, expected_start):
    path = write_programme(tmp_path / "a.ts", [], clock_start=clock_start)
    header = f"WEBVTT\nX-TIMESTAMP-MAP=MPEGTS:{round(map_seconds * 90_000) % 2**33},LOCAL:00:00:00.000\n\n"
    (tmp_path / "a.vtt").write_text(header + "00:01.000 --> 00:02.000\nはい。\n", encoding="utf-8")
    assert read_rows(path)[0]["start"] == pytest.approx(expected_start, abs=0.001)


def test_only_programmes_with_live_captions_are_measured(tmp_path, monkeypatch):
    measured_ranges = []

    def measure_delay(*_, time_ranges):
        measured_ranges.extend(time_ranges)
        return caption_delay.CaptionDelay(0.0, "in_time")

    monkeypatch.setattr(caption_delay, "measure_delay", measure_delay)
    programmes = {"港の朝": ["誰だ。", "私です。", "入れ。"], "ニュース": ["≫雪です。", "≫寒いです。", "≫以上です。"]}
    parts = [
        write_programme(tmp_path / "part.ts", texts, title=title).read_bytes() for title, texts in programmes.items()
    ]
    (path := tmp_path / "evening.ts").write_bytes(b"".join(parts))
    read_rows(path)
    assert measured_ranges == [pytest.approx((3.3, 5.3), abs=0.1)]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("12-b24tovtt.vtt", ["あしたは 晴れるかな?", "午後から曇るそうだよ。"]),
        ("13-bilingual.ass", ["駅まで歩いて何分かかる?", "十分ぐらいだと思うよ"]),
        ("15-ttml.ttml", ["お茶をどうぞ。", "いただきます。"]),
        ("16-joined-segments.vtt", ["お茶をどうぞ。", "いただきます。", "おいしい。"]),
    ],
)
def test_sample_files_give_their_expected_turns(shared_data_directory, name, expected):
    rows, _, dropped = read_turns(str(shared_data_directory / "subtitles/cases" / name), DatasetSettings(), None)
    assert [row["text"] for row in rows] == expected
    assert set(dropped) <= {"other_language"}
