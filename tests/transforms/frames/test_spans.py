import pytest

from rensou.schemas.errors import InputError
from rensou.transforms.demux import demux_recording
from rensou.transforms.frames import decode_span, plan_stored_frames
from tests.support.media.videos import build_span, decode_frames, encode_video, write_file


@pytest.mark.parametrize(("codec", "fps"), [("mpeg2video", 2), ("libx264", 7)])
def test_stored_times_select_the_stored_pictures(tmp_path, codec, fps):
    path = write_file(tmp_path, encode_video(codec))
    frames = decode_frames(path, fps)[1::3]
    frame_indices, times = [frame.frame_index for frame in frames], [frame.time for frame in frames]
    assert plan_stored_frames(demux_recording(path).index, frame_indices, times) == build_span(path, fps, frame_indices)


@pytest.mark.parametrize("times", [[0.5, 1.01], [99.0]])
def test_time_without_picture_raises(tmp_path, times):
    index = demux_recording(write_file(tmp_path, encode_video())).index
    with pytest.raises(InputError, match="changed"):
        plan_stored_frames(index, range(len(times)), times)


def test_no_times_give_an_empty_span(tmp_path):
    path = write_file(tmp_path, encode_video())
    assert list(decode_span(path, plan_stored_frames(demux_recording(path).index, [], []))) == []
