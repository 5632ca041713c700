import av
import pytest

from rensou.schemas.errors import InputError
from rensou.transforms.demux import demux_recording


@pytest.mark.parametrize(
    ("filename", "duration", "break_count", "formats"),
    [
        ("cea608.ts", 10, 0, ["cea608"]),
        ("clock-gap.ts", 28, 1, []),
        ("clock-jumps-back.ts", 8.5, 1, []),
        ("clock-wrap.ts", 20, 0, []),
        ("embedded-ass.mkv", 1, 0, ["ass"]),
        ("embedded-srt.mkv", 4.9, 0, ["webvtt"]),
        ("isdb-drama.ts", 60, 0, ["arib"]),
        ("nasa_13013.mp4", 13, 0, ["ass", "ass"]),
        ("starts-mid-gop.ts", 3.6, 0, ["bitmap"] * 3),
        ("two-programmes-bitmap-subs.ts", 1.2, 0, ["bitmap"] * 2),
        ("variable-frame-rate.mp4", 8.7, 0, []),
    ],
)
def test_real_recording_has_expected_duration_breaks_and_caption_formats(
    shared_data_directory, filename, duration, break_count, formats
):
    demuxed = demux_recording(str(shared_data_directory / "recordings" / filename))
    assert demuxed.duration == pytest.approx(duration, abs=0.1)
    assert (len(demuxed.breaks), [stream.format for stream in demuxed.captions]) == (break_count, formats)


def test_real_scrambled_multiplex_is_rejected(shared_data_directory):
    with pytest.raises(InputError, match="scrambled"):
        demux_recording(str(shared_data_directory / "recordings" / "isdb-scrambled.ts"))


def test_cea608_data_matches_ffmpeg_side_data(shared_data_directory):
    def filter_cea608_triplets(data):
        triplets = (data[offset : offset + 3] for offset in range(0, len(data), 3))
        return [triplet for triplet in triplets if triplet[0] & 6 == 4 and triplet[1:] != b"\x80\x80"]

    path = str(shared_data_directory / "recordings" / "cea608.ts")
    with av.open(path) as container:
        expected = [
            triplet
            for frame in container.decode(video=0)
            for triplet in filter_cea608_triplets(bytes(frame.side_data.get("A53_CC") or b""))
        ]
    assert (
        [
            triplet
            for packet in demux_recording(path).captions[0].packets
            for triplet in filter_cea608_triplets(packet.data)
        ]
        == expected
        != []
    )
