import io
import pickle
import random
import subprocess
import sys

import av
import numpy as np
import pytest

from rensou.schemas.errors import InputError
from rensou.storage.io.files import open_input
from rensou.transforms.demux import demux_recording
from rensou.transforms.frames import decode_span, plan_span, select_candidates, sources
from rensou.transforms.frames.scaling import FrameScaler
from tests.support.media.videos import (
    build_span,
    encode_video,
    find_unit_starts,
    mux_pes_packets,
    read_frame_number,
    read_frame_numbers,
    split_pes_packets,
    split_ts_packets,
    write_file,
)

VIDEO_FORMATS = [
    ("mpeg2video", "mpegts", ""),
    ("mpeg2video", "vob", ""),
    ("mpeg2video", "matroska", ""),
    ("libx264", "mpegts", ""),
    ("libx264", "mpegts", "open-gop=1"),
    ("libx264", "mpegts", "intra-refresh=1:bframes=0"),
    ("libx264", "mpegts", "interlaced=1"),
    ("libx264", "mp4", "open-gop=1"),
    ("libx264", "matroska", ""),
    ("libx264", "flv", ""),
    ("libx265", "mpegts", "open-gop=1"),
    ("libx265", "mp4", "temporal-layers=3"),
    ("libvpx-vp9", "webm", ""),
    ("mpeg4", "avi", ""),
    ("mpeg4", "mpegts", ""),
]


@pytest.mark.parametrize(("codec", "container", "encoder_params"), VIDEO_FORMATS)
def test_frames_match_full_decode_for_any_span_partition(tmp_path, codec, container, encoder_params):
    path = write_file(tmp_path, encode_video(codec, container, range(75), encoder_params=encoder_params))
    scaler = FrameScaler("area")
    with av.open(path) as input_container:
        expected = [scaler.scale_frame(frame, (224, 224)) for frame in input_container.decode(video=0)]
    index = demux_recording(path).index
    candidates = select_candidates(index, 11)
    frames = list(range(len(candidates.times)))
    assert len(frames) == pytest.approx(2.5 * 11, abs=2)
    for spans in ([frames], [[frame] for frame in frames], [frames[0::7], frames[3::11]]):
        for frame_indices in spans:
            span = pickle.loads(pickle.dumps(plan_span(index, candidates, frame_indices)))
            pictures = list(decode_span(path, span))
            assert tuple(picture.frame_index for picture in pictures) == span.frames == tuple(frame_indices)
            for picture in pictures:
                assert picture.time == candidates.times[picture.frame_index] and picture.thumbnail is None
                assert read_frame_number(picture.pixels) == round(picture.time * 30)
                assert np.array_equal(picture.pixels, expected[round(picture.time * 30)])


def test_parameter_sets_sent_once_apply_to_later_spans(tmp_path):
    pes_units = split_pes_packets(encode_video("libx264"))
    stripped_units = [
        (header, data[data.find(b"\0\0\1\x65") :] if b"\0\0\1\x65" in data else data) for header, data in pes_units
    ]
    path = write_file(tmp_path, mux_pes_packets(pes_units[:1] + stripped_units[1:], 0x1B))
    span = build_span(path, 2, [6])
    assert len(span.chains[0].pictures) == 1
    assert [read_frame_number(picture.pixels) for picture in decode_span(path, span)] == [90]


@pytest.mark.parametrize("codec", ["mpeg2video", "libx264"])
def test_slice_corruption_drops_dependent_frames(tmp_path, codec):
    ts_packets = split_ts_packets(encode_video(codec))
    packet_index = find_unit_starts(ts_packets)[58 if codec == "mpeg2video" else 60] + 3
    ts_packets[packet_index] = ts_packets[packet_index][:4] + (b"\0\0\1\x0c" if codec == "libx264" else b"").ljust(
        184, b"\0"
    )  # truncates a slice
    path = write_file(tmp_path, b"".join(ts_packets))
    assert not demux_recording(path).damage
    first_dropped = 58 if codec == "mpeg2video" else 60
    assert read_frame_numbers(path, 30) == [(n, n) for n in range(180) if not first_dropped <= n < 75]
    assert list(decode_span(path, build_span(path, 30, [70]))) == []


@pytest.mark.parametrize("is_remote", [False, True])
def test_reads_are_minimal_for_local_files_and_coalesced_for_remote_files(tmp_path, monkeypatch, is_remote):
    path, read_sizes = write_file(tmp_path, encode_video()), []

    class RecordingReader(io.BytesIO):
        def read(self, size):
            read_sizes.append(size)
            return super().read(size)

    monkeypatch.setattr(sources, "open_input", lambda path: RecordingReader(open_input(path).read()))
    monkeypatch.setattr(sources, "is_remote", lambda path: is_remote)
    assert len(list(decode_span(path, build_span(path, 2, [2, 9])))) == 2
    assert len(read_sizes) == (1 if is_remote else 2)
    assert sum(read_sizes) < len(encode_video()) * (0.7 if is_remote else 0.1)


def test_empty_span_does_not_open_file(tmp_path):
    assert list(decode_span("missing.ts", build_span(write_file(tmp_path, encode_video()), 2, []), 192)) == []


@pytest.mark.parametrize("container", ["mpegts", "mp4"])
def test_missing_or_modified_file_raises_or_yields_no_frames(tmp_path, container):
    path = write_file(tmp_path, encode_video("libx264", container))
    span = build_span(path, 2)
    with pytest.raises(InputError, match="cannot be read"):
        list(decode_span(path + ".missing", span))
    write_file(tmp_path, random.Random(0).randbytes(200_000))
    if container == "mp4":
        with pytest.raises(InputError, match="changed"):
            list(decode_span(path, span))
    else:
        assert list(decode_span(path, span)) == []


def test_decoding_imports_neither_torch_nor_beam(tmp_path):
    script = (
        "import sys; from tests.support.media.videos import decode_frames; decode_frames(sys.argv[1]); "
        "print({'torch', 'apache_beam'} & {*sys.modules})"
    )
    command = [sys.executable, "-c", script, write_file(tmp_path, encode_video())]
    assert subprocess.check_output(command, cwd=__file__.rpartition("/tests/")[0], text=True).strip() == "set()"
