"""`rensou report` and `rensou clip` on a dataset and a recording in S3."""

import shutil

import pytest
from pyarrow import fs

from tests.pipelines.test_s3 import s3  # noqa: F401
from tests.support.commands import run_build, run_rensou
from tests.support.media.recordings import generate_lines, write_recording
from tests.transforms.test_clip import read_subtitles

pytestmark = pytest.mark.skipif(not all(map(shutil.which, ["weed", "ffmpeg"])), reason="needs weed and ffmpeg")


def test_report_and_clip_read_from_s3(s3, tmp_path, open_page):  # noqa: F811
    lines = generate_lines(0, 3)
    write_recording(tmp_path / "in/朝.ts", 0, lines, caption_duration=0.75)
    fs.copy_files(str(tmp_path / "in"), "broadcasts/録画", destination_filesystem=s3)
    run_build("s3://broadcasts/録画", "-o", "s3://broadcasts/news")

    report_path = tmp_path / run_rensou("report", "s3://broadcasts/news", cwd=tmp_path).stdout.strip()
    assert report_path.name == "news-report.html" and "broadcasts/" not in report_path.read_text()
    page = open_page(report_path.as_uri())
    assert (page.locator(".pair").count(), page.locator(".pair .thumbnails").count()) == (2, 4)
    pair = page.locator(".pair").first
    selection_arguments = pair.locator("code").text_content().split()[3:]
    run_rensou("clip", "s3://broadcasts/news", *selection_arguments, "-o", tmp_path / "clip.mp4")
    cue_texts = [text.rpartition(": ")[2] for _, text in read_subtitles(tmp_path / "clip.mp4")]
    assert cue_texts == pair.locator(".speech").all_text_contents()
