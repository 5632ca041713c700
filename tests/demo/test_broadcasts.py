import itertools
from collections import Counter
from dataclasses import replace

import av
import numpy as np
import pytest

from rensou.demo import encoder, pictures, tables
from rensou.demo.broadcasts import Broadcast, Caption, Scene, write_broadcast
from rensou.demo.script import SAMPLES
from rensou.schemas.captions import CaptionPacket, CaptionStream
from rensou.transforms.captions.arib import decode_arib, decode_arib_string

SMALL_BROADCAST = Broadcast(
    4, [Caption(1, 2, "（{森|もり}）雪です。"), Caption(2.5, 3.5, "📱はい。", "cyan")], size=(96, 64)
)


@pytest.mark.parametrize("options", [{}, {"profile": "C"}, {"clock_start": 95442.0}, {"clock_start": 0}])
def test_ffmpeg_demuxes_captions_with_expected_timestamps(tmp_path, options):
    broadcast = replace(SMALL_BROADCAST, **options)
    with av.open(write_broadcast(tmp_path / "a.ts", broadcast)) as container:
        start_pts, (caption_stream,) = container.streams.video[0].start_time, container.streams.subtitles
        demuxed_packets = [packet for packet in container.demux(caption_stream) if packet.size]
        packets = [CaptionPacket((packet.pts - start_pts) / 90_000, bytes(packet)) for packet in demuxed_packets]
    track = decode_arib(CaptionStream("arib" if broadcast.profile == "A" else "arib-oneseg", packets), 4, None, {})
    assert [(screen.start, screen.end, screen.text) for screen in track.screens] == [
        (1, 2, "（森）雪です。"),
        (2.5, 3.5, "📱はい。"),
    ]


@pytest.mark.parametrize("interlaced", [False, True])
def test_video_matches_scenes_and_has_half_second_gops(tmp_path, interlaced):
    scenes = [Scene(0, lambda time: np.full((8, 8, 3), (200, 40, 50 * time), np.uint8)), Scene(2.2, "fireworks")]
    with av.open(
        write_broadcast(tmp_path / "a.ts", replace(SMALL_BROADCAST, scenes=scenes, interlaced=interlaced))
    ) as container:
        frames = list(container.decode(video=0))
    keyframe_indices = [index for index, frame in enumerate(frames) if frame.key_frame]
    assert len(frames) == 120
    assert {end - start for start, end in itertools.pairwise(keyframe_indices[:-1])} == {15}
    assert {frame.interlaced_frame for frame in frames} == {interlaced}
    assert frames[60].to_ndarray(format="rgb24").mean((0, 1)) == pytest.approx((200, 40, 100), abs=5)
    assert frames[70].to_ndarray(format="rgb24").mean() < 60


def test_sections_encode_programme_metadata_with_valid_crc():
    sections = dict(
        reversed(
            tables.build_static_sections(replace(SMALL_BROADCAST, title="窓の外 第1話", genre="drama", duration=3725))
        )
    )
    eit_section = sections[tables.EIT_PID]
    assert eit_section[16:24].hex() == "eba4190000010205"  # MJD 60324, start 19:00:00, duration 1:02:05
    assert decode_arib_string(eit_section[32 : 32 + eit_section[31]]) == "窓の外 第1話"
    assert eit_section[-8:-4].hex() == "540230ff"
    for section in sections.values():
        crc = 0xFFFFFFFF
        for bit in np.unpackbits(np.frombuffer(section, np.uint8)).tolist():
            crc = (crc << 1 ^ 0x04C11DB7 * (crc >> 31 ^ bit)) & 0xFFFFFFFF
        assert crc == 0


def test_unencodable_character_raises_value_error():
    with pytest.raises(ValueError, match="😀"):
        encoder.encode_text("😀")


@pytest.mark.parametrize("name", SAMPLES)
def test_sample_captions_round_trip_through_decoder(name):
    sample = SAMPLES[name]
    stream = CaptionStream("arib", encoder.build_caption_packets(sample.captions, sample.duration))
    track = decode_arib(stream, sample.duration, None, {})
    assert [len(screen.rows) for screen in track.screens] == [
        caption.text.count("\n") + 1 for caption in sample.captions
    ]
    assert set(track.dropped) <= {"ruby"}


def test_pictures_are_animated_and_shared_between_samples():
    programme_counts = Counter(
        name for sample in SAMPLES.values() for name in {scene.picture for scene in sample.scenes}
    )
    assert set(programme_counts) == set(pictures.PICTURES)
    assert [name for name, count in programme_counts.items() if count < 2] == ["room"]
    assert all((pictures.draw_picture(name, 0) != pictures.draw_picture(name, 0.5)).any() for name in programme_counts)
