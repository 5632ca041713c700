import base64

import pytest

from rensou.demo.encoder import build_caption_packets
from rensou.demo.model import Caption
from rensou.transforms.captions.arib import decode_arib
from rensou.transforms.demux import demux_recording
from tests.support.media.videos import build_pes_packet, mux_broadcast, write_file

TEXT = "あしたは朝から雪になるでしょう。" * 5  # over 127 bytes, so that the size field has two significant bytes


def encode_synchsafe(size):
    return bytes(size >> shift & 0x7F for shift in (21, 14, 7, 0))


def build_tag(*frames):
    body = b"".join(frame_id + encode_synchsafe(len(data)) + b"\0\0" + data for frame_id, data in frames)
    return b"ID3\4\0\0" + encode_synchsafe(len(body)) + body


WRAPPERS = {
    "priv": lambda payload: build_tag((b"TIT2", b"\3title"), (b"PRIV", b"aribb24.js\0" + payload)),
    "access_unit_header": lambda payload: bytes(5) + build_tag((b"PRIV", b"aribb24.js\0" + payload)),
    "txxx": lambda payload: build_tag((b"TXXX", b"\3aribb24.js\0" + base64.b64encode(payload) + b"\0")),
}


def demux_metadata(tmp_path, tags):
    def write_tags(muxer, decode_index, pts):
        for tag in tags if decode_index == 0 else ():
            muxer.write_unit(0x130, build_pes_packet(pts, tag))

    return demux_recording(write_file(tmp_path, mux_broadcast(None, [(0x15, 0x130, b"")], write_tags)))


@pytest.mark.parametrize("profile", ["A", "C"])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_arib_captions_are_unwrapped(tmp_path, wrapper, profile):
    packets = build_caption_packets([Caption(0, 9, TEXT)], 0, profile)[:2]
    (stream,) = demux_metadata(tmp_path, [WRAPPERS[wrapper](packet.data) for packet in packets]).captions
    assert decode_arib(stream, 5, None, {}).screens[0].text.replace("\n", "") == TEXT


def test_other_metadata_and_alerts_are_not_captions(tmp_path):
    tags = [build_tag((b"PRIV", b"com.example\0\x80\xff\xf0")), WRAPPERS["priv"](b"\x81\xff\xf0"), b"ID3", b"\0"]
    assert demux_metadata(tmp_path, tags).captions == []


def test_tsreadex_output_has_the_packets_of_its_source(shared_data_directory):
    (converted,), (source,) = (
        demux_recording(str(shared_data_directory / "recordings" / name)).captions
        for name in ("isdb-captions-as-id3.ts", "isdb-drama.ts")
    )
    assert len(converted.packets) > 2
    assert converted.packets == source.packets[: len(converted.packets)]
