import shutil
import subprocess

import av
import numpy as np
import pytest

from rensou import open_dataset
from rensou.schemas.errors import InputError, RensouError
from rensou.schemas.recording import RecordingMetadata
from rensou.schemas.sources import RecordingSource
from rensou.storage.dataset.catalogue import CatalogueEntry
from rensou.storage.dataset.identity import compute_recording_id
from rensou.storage.io import files
from rensou.transforms.clip import cut_clip
from tests.support.commands import run_rensou

pytestmark = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not on the PATH")

FRAME_RATE, DURATION_SECONDS = 10, 8


def build_lavfi_sources(first_frame=0):
    """Frame n has luma 16 + 2 * (first_frame + n), and the audio frequency rises by 100 Hz every ten frames."""
    return [
        f"color=size=96x64:rate={FRAME_RATE}:duration={DURATION_SECONDS},geq=lum=16+2*(N+{first_frame}):cb=128:cr=128",
        f"aevalsrc='0.3*sin(2*PI*({300 + 10 * first_frame}+100*floor(t))*t)':s=48000:d={DURATION_SECONDS}",
    ]


def write_recording(path, options="", inputs=None):
    sources = [argument for source in inputs or build_lavfi_sources() for argument in ("-f", "lavfi", "-i", source)]
    command = ["ffmpeg", "-v", "error", *sources, "-q:v", "1", "-g", "6", "-bf", "2", *options.split(), path]
    subprocess.run(command, check=True)
    return path


def build_entry(path, service=None):
    file_stat = files.stat_file(str(path))
    metadata = RecordingMetadata(DURATION_SECONDS, "arib", service=service)
    return CatalogueEntry(
        compute_recording_id(file_stat.path, file_stat.size),
        RecordingSource(file_stat),
        None,
        (),
        metadata,
        "train",
    )


def build_pair(start, utterance="おはよう。", **overrides):
    return {
        "start": start,
        "end": start + 1,
        "speaker": "母",
        "utterance": utterance,
        "response_start": start + 1,
        "response_end": start + 2,
        "response_speaker": None,
        "response": "はい。",
        **overrides,
    }


def measure_clip(path):
    """Return the source frame number of each frame, and the peak frequency in two windows of each second."""
    with av.open(path) as clip:
        luma_means = [frame.to_ndarray()[: frame.height].mean() for frame in clip.decode(video=0)]
    with av.open(path) as clip:
        sample_rate = clip.streams.audio[0].codec_context.sample_rate
        samples = np.concatenate([frame.to_ndarray()[0] for frame in clip.decode(audio=0)])
    windows = samples[: len(samples) // sample_rate * sample_rate].reshape(-1, 10, sample_rate // 10)[:, [1, 8]]
    return (np.array(luma_means) - 16) / 2, (np.abs(np.fft.rfft(windows)).argmax(axis=2) * 10).tolist()


def assert_clip_content(path, seconds):
    frames, frequencies = measure_clip(path)
    expected = np.array([FRAME_RATE * second + n for second in seconds for n in range(FRAME_RATE)])
    # RGB conversion and two lossy codecs change luma by up to two levels.
    assert np.abs(frames - expected).max() < 1.6 and abs((frames - expected).mean()) < 0.8
    assert frequencies == [[300 + 100 * second] * 2 for second in seconds]


def read_subtitles(path):
    with av.open(path) as clip:
        cues = [(packet, bytes(packet)) for packet in clip.demux(subtitles=0) if packet.size > 2]
        return [
            (float(packet.pts * packet.time_base), data[2 : 2 + int.from_bytes(data[:2])].decode())
            for packet, data in cues
        ]


@pytest.mark.parametrize(
    ("name", "options"), [("wraps.ts", "-output_ts_offset 95438.5"), ("late.mkv", "-c:a flac -output_ts_offset 30")]
)
def test_video_audio_and_subtitles_are_synchronised(tmp_path, name, options):
    clip = tmp_path / "clip.mp4"
    assert cut_clip(build_entry(write_recording(tmp_path / name, options)), build_pair(3), clip) == (2, 6)
    assert_clip_content(clip, [2, 3, 4, 5])
    assert read_subtitles(clip) == [(1, "母: おはよう。"), (2, "はい。")]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["clip.mp4", name]


def test_clip_spans_backward_timestamp_discontinuity(tmp_path):
    path = write_recording(tmp_path / "jumps.ts")
    path.write_bytes(path.read_bytes() * 2)
    cut_clip(build_entry(path), build_pair(DURATION_SECONDS - 1), tmp_path / "clip.mp4")
    assert_clip_content(tmp_path / "clip.mp4", [6, 7, 0, 1])


def test_clip_uses_service_of_catalogue_entry(tmp_path):
    options = "-map 0 -map 1 -map 2 -map 3 -program program_num=7:st=0:st=1 -program program_num=9:st=2:st=3"
    path = write_recording(tmp_path / "two.ts", options, build_lavfi_sources() + build_lavfi_sources(first_frame=30))
    for service, seconds in [(7, [1, 2]), (9, [4, 5])]:
        cut_clip(build_entry(path, service), build_pair(1), tmp_path / "clip.mp4", margin=0)
        assert_clip_content(tmp_path / "clip.mp4", seconds)


def test_special_characters_in_paths_and_captions_are_literal_without_audio(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write_recording(tmp_path / "a.ts", "-vf setdar=16/9", build_lavfi_sources()[:1]).rename(
        tmp_path / "-i pipe:'%d; [a].ts"
    )
    clip, utterance = type(tmp_path)("-y 'a:%d'.mp4"), r"<b>&amp; --> {\an8}\N"
    assert cut_clip(build_entry(path), build_pair(0, utterance, end=1.5), clip) == (0, 3)
    expected_cue = "母: <b>&amp; --> ｛＼an8｝＼N"
    assert read_subtitles(clip.absolute()) == [(0, expected_cue), (1, expected_cue + "\nはい。"), (1.5, "はい。")]
    with av.open(clip.absolute()) as video:
        assert next(video.decode(video=0)).to_ndarray(format="gray").shape == (64, 114)


def test_burned_in_subtitles_are_rendered_during_their_turn(tmp_path):
    pair = build_pair(3, "HELLO HELLO", speaker=None)
    cut_clip(build_entry(write_recording(tmp_path / "a.ts", "-s 320x180")), pair, tmp_path / "clip.mp4", burn=True)
    with av.open(tmp_path / "clip.mp4") as clip:
        contrast = [np.ptp(frame.to_ndarray(format="gray")) for frame in clip.decode(video=0)]
    assert max(contrast[: FRAME_RATE - 1]) < 40 < min(contrast[FRAME_RATE : 2 * FRAME_RATE])


def test_moved_source_modified_source_and_missing_ffmpeg_raise_errors(tmp_path, monkeypatch):
    entry, clip = build_entry(write_recording(tmp_path / "a.ts")), tmp_path / "clip.mp4"
    moved_path = (tmp_path / "a.ts").rename(tmp_path / "b.ts")
    with pytest.raises(InputError, match=r"does not exist.*`source`"):
        cut_clip(entry, build_pair(3), clip)
    (tmp_path / "a.ts").write_bytes(moved_path.read_bytes()[188:])
    with pytest.raises(InputError, match="not the recording"):
        cut_clip(entry, build_pair(3), clip)
    cut_clip(entry, build_pair(3), clip, source=str(moved_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RensouError, match="apt install ffmpeg"):
        cut_clip(entry, build_pair(3), clip, source=str(moved_path))


def test_clip_command_selects_pair_by_index_or_turn(demo_dataset, tmp_path):
    dataset = open_dataset(demo_dataset)
    row = dataset[-1].row
    filename = run_rensou("clip", demo_dataset, len(dataset) - 1, "--margin", 0, cwd=tmp_path).stdout.strip()
    run_rensou(
        "clip", demo_dataset, "--recording", row["recording_id"], "--turn", row["turn"], "-o", tmp_path / "b.mp4"
    )
    for path in (tmp_path / filename, tmp_path / "b.mp4"):
        utterance_cue, response_cue = (text for _, text in read_subtitles(path))
        assert utterance_cue.endswith(row["utterance"]) and response_cue.endswith(row["response"])
    assert f"0 to {len(dataset) - 1}" in run_rensou("clip", demo_dataset, len(dataset), status=2).stderr
    assert "does not end in .mp4" in run_rensou("clip", demo_dataset, "-o", tmp_path / "news.ts", status=2).stderr
