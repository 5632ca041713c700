"""Write synthetic broadcasts as valid transport streams, with MPEG-2 video, ARIB captions and PSI/SI tables."""

import bisect
import itertools
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import cast

import av
import av.filter
import cv2

from rensou.demo.model import Broadcast, Caption, Scene
from rensou.demo.muxer import EncodedPicture, mux_broadcast
from rensou.demo.pictures import draw_picture
from rensou.demo.script import SAMPLES

__all__ = ["Broadcast", "Caption", "Scene", "write_broadcast", "write_samples"]

_ANIMATION_FPS = 6  # below the frame rate, because drawing an image costs more than encoding a repeated frame


def write_samples(output_directory: Path) -> list[Path]:
    """Write the sample broadcasts.

    Args:
        output_directory: Receives one NAME.ts file per sample. It is created if necessary.

    Returns:
        The paths of the written files.

    Raises:
        OSError: `output_directory` is not writable.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    return [write_broadcast(output_directory / f"{name}.ts", broadcast) for name, broadcast in SAMPLES.items()]


def write_broadcast(path: Path, broadcast: Broadcast) -> Path:
    """Encode a broadcast as a transport stream without audio.

    Args:
        path: The output file. An existing file is overwritten.
        broadcast: The content and the encoding parameters.

    Returns:
        `path`.

    Raises:
        ValueError: A caption, the title or the channel contains a character that ARIB STD-B24 cannot encode.
        OSError: `path` is not writable.
    """
    with path.open("wb") as file:
        file.writelines(mux_broadcast(broadcast, _encode_video(broadcast)))
    return path


def _encode_video(broadcast: Broadcast) -> Iterator[EncodedPicture]:
    encoder = av.CodecContext.create("mpeg2video", "w")
    encoder.width, encoder.height = broadcast.size
    encoder.pix_fmt, encoder.thread_count = "yuv420p", 1
    encoder.framerate, encoder.time_base = broadcast.frame_rate, 1 / broadcast.frame_rate
    encoder.gop_size, encoder.max_b_frames = round(broadcast.frame_rate / 2), 2
    encoder.options = {
        "qmin": "4",
        "qmax": "4",
        "motion_est": "zero",
        "sc_threshold": "1000000000",  # disables scene change detection, so the keyframe interval is constant
        "colorspace": "smpte170m",  # matches OpenCV's RGB to YUV conversion
        **({"flags": "+ilme+ildct"} if broadcast.interlaced else {}),
    }
    frame_duration = float(1 / broadcast.frame_rate)
    for frame in itertools.chain(_render_frames(broadcast), [None]):
        for packet in encoder.encode(frame):
            pts, dts = cast(int, packet.pts), cast(int, packet.dts)
            yield EncodedPicture(bytes(packet), pts * frame_duration, dts * frame_duration, packet.is_keyframe)


def _render_frames(broadcast: Broadcast) -> Iterator[av.VideoFrame]:
    scenes = sorted(broadcast.scenes, key=lambda scene: scene.start)
    scene_starts, cache_key = [scene.start for scene in scenes], None
    for frame_index in range(round(broadcast.duration * broadcast.frame_rate)):
        time = float(frame_index / broadcast.frame_rate)
        picture = scenes[max(bisect.bisect_right(scene_starts, time) - 1, 0)].picture
        render_time = int(time * _ANIMATION_FPS) / _ANIMATION_FPS if isinstance(picture, str) else time
        if (picture, render_time) != cache_key:
            cache_key = picture, render_time
            image = draw_picture(picture, render_time) if isinstance(picture, str) else picture(render_time)
            planes = cv2.cvtColor(cv2.resize(image, broadcast.size), cv2.COLOR_RGB2YUV_I420)
            frame = av.VideoFrame.from_ndarray(planes.astype("uint8", copy=False), format="yuv420p")
            frame = _set_top_field_first(frame) if broadcast.interlaced else frame
        frame.pts, frame.time_base = frame_index, 1 / broadcast.frame_rate
        yield frame


def _set_top_field_first(frame: av.VideoFrame) -> av.VideoFrame:
    """The encoder reads the field order from each frame's flags, which PyAV can set only through a filter."""
    graph = av.filter.Graph()
    source = graph.add_buffer(width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1))
    graph.link_nodes(source, graph.add("setfield", "tff"), graph.add("buffersink")).configure()
    graph.push(frame)
    return cast(av.VideoFrame, graph.pull())
