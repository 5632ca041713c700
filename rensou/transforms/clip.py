"""Exports one pair as an MP4 clip with audio and subtitles.

Broadcast timestamps wrap and have discontinuities, and a file may contain several services, so the ffmpeg executable
is not used for seeking. Video and audio are extracted with the dataset's picture index, and ffmpeg only encodes them.
"""

import contextlib
import itertools
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import av
import ffmpeg
import numpy as np

from rensou.schemas.captions import CaptionRow, Screen, TextRun
from rensou.schemas.errors import InputError, RensouError, format_os_error
from rensou.schemas.video import CandidateFrames, VideoIndex
from rensou.storage.dataset.catalogue import CatalogueEntry
from rensou.transforms.captions.subtitles.webvtt_writer import format_webvtt
from rensou.transforms.demux.errors import wrap_read_errors
from rensou.transforms.frames import plan_span
from rensou.transforms.frames.scaling import FrameScaler, Image, Size, get_display_size
from rensou.transforms.frames.sources import open_packet_source
from rensou.transforms.media.source import open_source
from rensou.transforms.speech.whisper import SAMPLE_RATE

_MAX_SHORT_SIDE, _MAX_LONG_SIDE = 540, 960
_MIN_FRAME_RATE, _MAX_FRAME_RATE = 5.0, 60.0
# FFmpeg converts subtitles through ASS, which has no reliable escape for these characters.
_FULL_WIDTH_ESCAPES = str.maketrans("{}\\", "｛｝＼")


class _TimedFrame(NamedTuple):
    time: float
    frame: av.VideoFrame
    pixel_aspect: float


def cut_clip(
    entry: CatalogueEntry,
    pair: Mapping[str, Any],
    output: Path,
    *,
    source: str | None = None,
    margin: float = 1.0,
    burn: bool = False,
    on_progress: Callable[[int], None] = lambda _: None,
) -> tuple[float, float]:
    """Write the clip of one pair.

    Args:
        entry: Catalogue entry of the pair's recording.
        pair: A row of the `pairs` table.
        output: Path of the MP4 file to write.
        source: Current path of the recording, if it differs from `entry.source.path`.
        margin: Seconds to include before and after the pair.
        burn: Whether to render the subtitles into the video instead of adding a subtitle track.
        on_progress: Called with the number of bytes demuxed so far.

    Returns:
        The clip's start and end, in seconds on the recording's timeline.

    Raises:
        InputError: The recording is missing, does not match `entry` or is undecodable in this interval.
        RensouError: ffmpeg is missing or fails, or `output` cannot be written.
    """
    executable, recording = _find_ffmpeg(), open_source(entry, source, on_progress)
    demuxed = recording.demuxed
    start = max(0.0, pair["start"] - margin)
    end = min(demuxed.duration, max(pair["end"], pair["response_end"]) + margin)
    samples = recording.read_audio(start, end)
    picture_indices = _select_pictures(demuxed.index, start, end)
    frame_rate = _estimate_frame_rate(demuxed.index.time[picture_indices])
    output_times = start + np.arange(max(1, round((end - start) * frame_rate))) / float(frame_rate)
    source_frames = _decode_pictures(recording.path, demuxed.index, picture_indices)
    frames = _resample_frames(source_frames, output_times + 0.5 / float(frame_rate))
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        # ffmpeg sees only fixed file names, so a user-supplied path cannot be parsed as an option or a protocol.
        with tempfile.TemporaryDirectory(prefix=".rensou-clip-", dir=output.parent) as directory_name:
            work_directory = Path(directory_name)
            (work_directory / "audio.f32").write_bytes(samples.astype("<f4").tobytes())
            (work_directory / "turns.vtt").write_text(_format_subtitles(pair, start), encoding="utf-8")
            _encode_clip(executable, work_directory, frames, frame_rate, burn)
            (work_directory / "clip.mp4").replace(output)
    except OSError as error:
        message = f"{output} cannot be written ({format_os_error(error)}): set `output` to another path."
        raise RensouError(message) from error
    return start, end


def _find_ffmpeg() -> Path:
    if executable := shutil.which("ffmpeg"):
        return Path(executable).absolute()
    raise RensouError(
        "Clips require the ffmpeg executable, which is not on the PATH: install it with `apt install ffmpeg`, "
        "`brew install ffmpeg` or `conda install -c conda-forge ffmpeg`."
    )


def _format_subtitles(pair: Mapping[str, Any], origin: float) -> str:
    """Return the two turns of `pair` as WebVTT, with times relative to `origin`."""

    def build_screen(column_prefix: str, text: str) -> Screen:
        line = f"{speaker}: {text}" if (speaker := pair[f"{column_prefix}speaker"]) else text
        rows = (CaptionRow((TextRun(line.translate(_FULL_WIDTH_ESCAPES)),)),)
        return Screen(pair[f"{column_prefix}start"] - origin, pair[f"{column_prefix}end"] - origin, rows)

    screens = build_screen("", pair["utterance"]), build_screen("response_", pair["response"])
    # An MP4 subtitle track displays one cue at a time, so overlapping turns are merged into one cue.
    boundaries = sorted({time for screen in screens for time in (screen.start, screen.end)})
    return format_webvtt(
        Screen(
            start, end, tuple(row for screen in screens if screen.start <= start < screen.end for row in screen.rows)
        )
        for start, end in itertools.pairwise(boundaries)
    )


def _select_pictures(index: VideoIndex, start: float, end: float) -> np.ndarray:
    """Return the indices of the pictures displayed between `start` and `end`, in presentation order."""
    indices = np.flatnonzero(~np.isnan(index.time))
    indices = indices[np.argsort(index.time[indices], kind="stable")]
    after_start, after_end = index.time[indices].searchsorted([start, end], side="right")
    return indices[max(after_start - 1, 0) : max(after_end, 1)]


def _estimate_frame_rate(times: np.ndarray) -> Fraction:
    steps = np.diff(np.unique(times))
    frame_rate = np.clip(1 / np.median(steps), _MIN_FRAME_RATE, _MAX_FRAME_RATE) if len(steps) else _MIN_FRAME_RATE
    return Fraction(round(float(frame_rate) * 100), 100)


def _decode_pictures(path: str, index: VideoIndex, picture_indices: np.ndarray) -> Iterator[_TimedFrame]:
    candidates = CandidateFrames(index.time[picture_indices], picture_indices)
    chains = plan_span(index, candidates, range(len(picture_indices))).chains
    with wrap_read_errors(), contextlib.ExitStack() as stack:
        source = open_packet_source(path, chains, None, stack)
        for chain in chains:
            decoder = source.get_decoder(chain)
            pending_times = {
                picture.picture_index: picture.time for picture in chain.pictures if picture.frame_index is not None
            }
            packets = (
                _set_packet_pts(packet, picture.picture_index)
                for picture, picture_packets in source.read_chain(chain)
                for packet in picture_packets
            )
            for packet in itertools.chain(packets, [None]):
                with contextlib.suppress(av.FFmpegError):  # the previous frame is repeated instead
                    for frame in decoder.decode(packet):
                        if frame.pts is not None and frame.pts in pending_times:
                            yield _TimedFrame(pending_times.pop(frame.pts), frame, source.get_pixel_aspect())
            decoder.flush_buffers()


def _set_packet_pts(packet: "av.Packet[Any]", pts: int) -> "av.Packet[Any]":
    packet.pts, packet.dts = pts, None
    return packet


def _resample_frames(frames: Iterator[_TimedFrame], output_times: np.ndarray) -> Iterator[Image]:
    """Yield the frame displayed at each of `output_times`, scaled to the size of the first frame."""
    current_frame, next_frame = next(frames, None), next(frames, None)
    if current_frame is None:
        raise InputError("The video of this pair is too damaged to decode: select another pair.")
    scaler, size = FrameScaler("area"), _get_clip_size(current_frame)
    pixels, rendered_frame = scaler.scale_frame(current_frame.frame, size), current_frame
    for output_time in output_times:
        while next_frame is not None and next_frame.time <= output_time:
            current_frame, next_frame = next_frame, next(frames, None)
        if current_frame is not rendered_frame:
            pixels, rendered_frame = scaler.scale_frame(current_frame.frame, size), current_frame
        yield pixels


def _get_clip_size(timed_frame: _TimedFrame) -> Size:
    frame = timed_frame.frame
    width, height = get_display_size(frame, timed_frame.pixel_aspect)
    aspect = width / height
    short_side = min(frame.width, frame.height, _MAX_SHORT_SIDE, _MAX_LONG_SIDE * min(aspect, 1 / aspect))
    return _round_to_even(short_side * max(aspect, 1)), _round_to_even(short_side / min(aspect, 1))


def _round_to_even(length: float) -> int:
    return max(2, 2 * round(length / 2))


def _encode_clip(
    executable: Path, work_directory: Path, frames: Iterator[Image], frame_rate: Fraction, burn: bool
) -> None:
    first_frame = next(frames)
    size = first_frame.shape[1], first_frame.shape[0]
    command = _build_ffmpeg_command(size, frame_rate, burn).compile(str(executable))
    with (
        (work_directory / "log").open("wb") as log,
        contextlib.suppress(BrokenPipeError),  # ffmpeg exited early; the cause is read from its log below
        subprocess.Popen(command, cwd=work_directory, stdin=subprocess.PIPE, stdout=log, stderr=log) as process,
    ):
        for pixels in itertools.chain([first_frame], frames):
            cast(IO[bytes], process.stdin).write(pixels.tobytes())
    if process.wait():
        cause = (work_directory / "log").read_text(errors="replace").strip().partition("\n")[0]
        hint = "omit `burn`, or install an ffmpeg built with libass" if burn else "check the ffmpeg installation"
        raise RensouError(f"ffmpeg failed to encode the clip ({cause}): {hint}.")


def _build_ffmpeg_command(size: tuple[int, int], frame_rate: Fraction, burn: bool) -> Any:
    video = ffmpeg.input("pipe:", format="rawvideo", pix_fmt="rgb24", video_size=size, framerate=str(frame_rate)).video
    if burn:
        video = video.filter("subtitles", "turns.vtt")
    streams = [
        video.filter("scale", out_color_matrix="bt709").filter("format", "yuv420p"),
        ffmpeg.input("audio.f32", format="f32le", ar=SAMPLE_RATE).audio,
        *([] if burn else [ffmpeg.input("turns.vtt")["s"]]),
    ]
    # ffmpeg selects the video codec: H.264 if available, otherwise MPEG-4, which needs an explicit quality (q:v).
    options = {"q:v": 3, "colorspace": "bt709", "c:a": "aac", "movflags": "+faststart"}
    options |= {} if burn else {"c:s": "mov_text", "disposition:s:0": "default"}
    return ffmpeg.output(*streams, "clip.mp4", **options).global_args("-loglevel", "error")
