import base64
import json
import re
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
import pytest

from rensou import open_dataset
from rensou.schemas.errors import RensouError
from rensou.schemas.programme import Programme
from rensou.schemas.settings import DatasetSettings
from rensou.schemas.sources import FileStat, RecordingSource
from rensou.schemas.tables import PAIRS
from rensou.storage.dataset.catalogue import SkippedInput
from rensou.web import report
from rensou.web.charts import build_bar_chart, build_turn_length_histograms
from rensou.web.health import check_health
from rensou.web.sample import sample_pairs
from tests.support.commands import run_rensou
from tests.support.datasets.edited_datasets import replace_shards
from tests.support.datasets.written_datasets import INJECTION_PAYLOAD, write_dataset

RECORDING = {"texts": ["おはよう", "はい", "ラーメンを食べよう", "いいね"]}


def create_dataset(path, recordings, **options):
    write_dataset(path, recordings, **options)
    return open_dataset(path)


def test_demo_report_opens_offline_and_supports_search(demo_dataset, tmp_path, open_page):
    path = Path(run_rensou("report", demo_dataset, "-o", tmp_path / "r.html").stdout.strip())
    dataset, page = open_dataset(demo_dataset), open_page(path.as_uri(), offline=True)
    assert page.locator(".totals dd").first.inner_text() == f"{len(dataset):,}"
    assert page.locator(".chart").count() == 6
    assert page.locator("#recordings tbody tr").count() == min(len(dataset.entries), 10)
    page.wait_for_function("() => [...document.images].every((image) => image.naturalWidth === 160)")
    assert page.locator(".pair").count() == 20 and page.locator(".pair .thumbnails").count() == 40
    page.click("#pairs .more button")
    assert page.locator(".pair").count() == 40

    page.fill("#pairs input", "ﾗｰﾒﾝ")
    sample = json.loads(page.text_content("#data"))["pairs"]
    match_count = sum(any("ラーメン" in turn["text"] for turn in pair["turns"]) for pair in sample)
    assert page.locator(".pair").count() == match_count > 0
    assert set(page.locator("[lang=ja] > mark").all_inner_texts()) == {"ラーメン"}
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert [url for url in page.requests if not url.startswith("data:")] == [path.as_uri()]


def test_markup_in_captions_titles_and_names_is_escaped(tmp_path, open_page):
    markup_recording = {
        "texts": [INJECTION_PAYLOAD, "<!--<script>"],
        "title": INJECTION_PAYLOAD,
        "genre": INJECTION_PAYLOAD,
        "speaker": INJECTION_PAYLOAD,
    }
    skipped = SkippedInput(
        RecordingSource(FileStat("/recordings/" + INJECTION_PAYLOAD, 0, 0)), None, "failed", INJECTION_PAYLOAD
    )
    dataset = create_dataset(
        tmp_path / "<b>", [RECORDING, markup_recording | {"damage": {"lost_packets": 9}}], skipped=[skipped]
    )
    page = open_page(report.write_report(dataset).as_uri())
    page.fill("#pairs input", "<img")
    for selector in (
        ".bars dt",
        "tr .title",
        "#unused .muted",
        ".pair .title",
        ".speaker",
        ".speech",
    ):
        assert INJECTION_PAYLOAD in page.locator(selector).all_inner_texts()
    assert page.text_content("#unused .title") == INJECTION_PAYLOAD.rpartition("/")[2]
    assert page.locator("b, img[src=x]").count() == 0 and page.inner_text("h1") == "<b>"
    page.select_option("#recordings select", "damage")
    assert page.locator(".findings").all_inner_texts() == ["Damage: lost packets (9)"]


def test_sampled_pairs_have_matching_thumbnails(tmp_path):
    dataset = create_dataset(tmp_path, [RECORDING, {"texts": ["一人だけ"]}, {"texts": list("あいうえおかきくけこ")}])
    sample = sample_pairs(dataset, 8)
    assert len({pair.index for pair in sample}) == 8 and sample == sample_pairs(dataset, 8)
    for pair in sample:
        assert [turn.text for turn in pair.turns] == [dataset[pair.index].utterance, dataset[pair.index].response]
        for turn_index, turn in enumerate(pair.turns, pair.turn):
            image = cv2.imdecode(np.frombuffer(base64.b64decode(turn.frames[0][1]), np.uint8), cv2.IMREAD_COLOR)
            assert image.mean() == pytest.approx(10 * turn_index, abs=3)


def test_sample_is_truncated_to_size_limit(tmp_path, monkeypatch):
    dataset = create_dataset(tmp_path, [{"texts": ["あ"] * 100}])
    monkeypatch.setattr(report, "_MAX_DATA_BYTES", 20_000)
    for pairs, is_within_limit in [(None, True), (99, False)]:
        data = re.search(r'id="data">(.*?)</script>', report.render_report(dataset, pairs))[1]
        assert (len(data.encode()) <= 20_020) == is_within_limit == (len(json.loads(data)["pairs"]) < 99)


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({}, []),
        ({"texts": ["一人だけ"]}, [("pairs", True)]),
        ({"damage": {"cut_short": 1}}, [("damage", False)]),
        ({"dropped": {"damaged_caption": 1, "ruby": 5}}, [("damage", True)]),
        ({"dropped": {"unknown_glyph": 2}}, [("glyphs", True)]),
        ({"caption_delay": 7.5, "caption_delay_status": "measured"}, [("delay", False)]),
        ({"caption_delay_status": "unconvincing"}, [("delay", True)]),
        ({"duration": 600.0, "genre": "film"}, [("turns", True)]),
        ({"duration": 60.0, "genre": "film"}, []),
        ({"duration": 60.0}, [("turns", True)]),  # far below the median of the other news recordings
    ],
)
def test_health_findings_match_recording_metadata(tmp_path, metadata, expected):
    entries = list(create_dataset(tmp_path, [RECORDING | metadata, *[RECORDING] * 4]).entries.values())
    assert [finding[:2] for finding in check_health(entries)[entries[0].recording_id]] == expected


def test_chart_frequencies_sum_to_totals(tmp_path):
    word_histogram, duration_histogram = build_turn_length_histograms(
        create_dataset(tmp_path, [{"texts": ["あいう"] * 120 + ["あ" * 1500]}])
    )
    assert {bar.label: bar.frequency for bar in word_histogram.bars if bar.frequency} == {"3": 120, "9 or more": 1}
    assert (
        word_histogram.median,
        duration_histogram.median,
        sum(bar.frequency for bar in duration_histogram.bars),
    ) == (3, 2, 121)
    bars = build_bar_chart({str(count): count for count in range(1, 21)})
    assert (bars[0].label, bars[-1].label, sum(bar.frequency for bar in bars)) == ("20", "12 others", 210)


@pytest.mark.parametrize("recordings", [[], [RECORDING]])
def test_report_renders_without_recordings_or_thumbnails(tmp_path, open_page, recordings):
    dataset = create_dataset(tmp_path, recordings, settings=DatasetSettings(thumbnails=False))
    page = open_page(report.write_report(dataset).as_uri())
    assert (page.locator(".pair").count(), page.locator("img").count()) == (len(dataset), 0)


def test_corrupt_shard_error_suggests_verify(tmp_path):
    dataset = create_dataset(tmp_path, [RECORDING])
    next((tmp_path / "turns").iterdir()).write_bytes(b"not Parquet")
    with pytest.raises(RensouError, match="rensou verify"):
        report.write_report(dataset)


@pytest.fixture(scope="module")
def sampled_report(tmp_path_factory):
    """The URL of a report on 21 of 406 pairs. Recording 1 has three programmes, and recording 2 has a warning."""
    programmes = Programme("朝", genre="news"), Programme("空", genre="weather", start=4.0), Programme(start=8.0)
    recordings = [
        {"texts": [f"台詞{index}" for index in range(401)], "genre": "drama"},
        {"texts": list("あいうえお"), "programmes": programmes},
        {"texts": ["壊れた", "録画", "です"], "genre": "drama", "damage": {"lost_packets": 9}},
    ]
    dataset = create_dataset(path := tmp_path_factory.mktemp("report"), recordings)
    pairs = dataset.read_shard("pairs", f"{1:016x}").to_pydict() | {
        "programme": [0, 0, 0, 1],
        "genre": ["news", "news", "news", "weather"],
        "speaker_changed": [True, False, None, None],
        "speaker_change_probability": [1, 0, 0.3, 0.85],
    }
    relevance = pa.table({"turn": range(5), "visual_relevance": pa.array([0.2, 0.4, None, 0.9, 0], pa.float32())})
    replace_shards(dataset, f"{1:016x}", {"pairs": pa.table(pairs, PAIRS), "relevance/siglip": relevance})
    return report.write_report(open_dataset(path), pairs=21).as_uri()


def test_report_shows_programmes_speaker_changes_and_relevance(sampled_report, open_page):
    page = open_page(sampled_report)
    assert page.inner_text(".relevance .bars").split() == [
        "weather",
        "0.90",
        "1",
        "pairs",
        "news",
        "0.30",
        "2",
        "pairs",
    ]
    chart = page.locator(".chart", has_text="Speaker change")
    assert chart.locator("dt").all_inner_texts() == [
        *("captions: changed", "0.8 or more", "0.2 to 0.5", "captions: same", "not estimated")
    ]
    assert chart.locator(".track + dd").all_inner_texts() == ["1", "1", "1", "1", "402"]
    assert page.locator(".programmes span").all_inner_texts() == [
        *("朝 · news · relevance 0.30", "空 · weather · relevance 0.90", "Untitled · unknown")
    ]
    page.get_by_label("Genre").select_option("weather")  # one pair in 406, in a recording of another genre
    page.get_by_label("Speaker change").select_option("likely")
    assert re.match(r"空\s+weather .* speaker change 0.85 · relevance 0.90", page.inner_text(".pair header"))
    page.get_by_label("Speaker change").select_option("unlikely")
    assert "among the 21 sampled pairs. The dataset's other 385" in page.inner_text("#pairs .more")


def test_warned_recording_links_to_pairs_and_back_restores_filters(sampled_report, open_page, tmp_path):
    def read_filter_state():
        return page.input_value("#pairs input"), page.get_by_label("Genre").input_value(), page.locator(".pair").count()

    page = open_page(sampled_report)
    page.get_by_label("Genre").select_option("weather")
    warned_row = page.locator("#recordings tbody tr").first
    warned_row.get_by_text("Clip", exact=True).click()
    assert re.fullmatch(rf"rensou clip report\d+ --recording {2:016x}", warned_row.locator("code").inner_text())
    warned_row.get_by_text("2 pairs below").click()
    assert read_filter_state() == (f"{2:016x}", "", 2)
    (tmp_path / "other.html").write_text("another page")
    page.goto((tmp_path / "other.html").as_uri())
    page.go_back()
    assert read_filter_state() == (f"{2:016x}", "", 2)
    page.go_back()
    page.wait_for_function("() => !document.querySelector('#pairs input').value")
    assert read_filter_state() == ("", "weather", 1)


@pytest.mark.parametrize("section", ["#recordings", "#pairs"])
@pytest.mark.parametrize("width", [360, 1280])
def test_search_box_stays_in_position_as_results_shrink(sampled_report, open_page, section, width):
    page = open_page(sampled_report, viewport={"width": width, "height": 740})
    search_box = page.locator(f"{section} input")
    search_box.evaluate("input => { input.scrollIntoView(); input.focus(); }")
    position = search_box.bounding_box()
    page.keyboard.insert_text("no such text")
    assert page.locator(f"{section} .list > *").count() == 0 and search_box.bounding_box() == position


def test_report_has_no_directory_and_names_flags(tmp_path, cli):
    causes = {
        "/home/mori/my videos/a.ts": "A copy of /recordings/0.ts.",
        "/home/mori/my videos/b.ts": "/home/mori/my videos/subs/b.srt and/or s3://lab/b.ts failed: set `service`.",
    }
    skipped = [SkippedInput(RecordingSource(FileStat(path, 0, 0)), None, "failed", causes[path]) for path in causes]
    write_dataset(tmp_path / "dataset", [RECORDING], skipped=skipped)
    html = Path(cli("report", tmp_path / "dataset").out.strip()).read_text()
    assert not re.search("|".join(["mori", "videos", "/recordings", "s3:", tmp_path.name]), html)
    assert '"A copy of 0.ts."' in html and '"b.srt and/or b.ts failed: set --service."' in html
