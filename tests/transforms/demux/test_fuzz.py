"""Fuzz test: a mutated file must yield a valid result or an InputError. Run as a module with a seed count for more."""

import random
import resource
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from rensou.schemas.errors import InputError
from rensou.transforms.demux import demux_recording
from rensou.transforms.frames import decode_span, plan_span, select_candidates
from tests.support.media.videos import (
    PMT_PID,
    build_arib_descriptors,
    build_descriptor,
    build_descriptor_loop,
    build_pes_packet,
    build_pmt,
    build_section,
    build_short_section,
    encode_video,
    mux_broadcast,
    mux_captioned_broadcast,
    write_file,
)
from tests.transforms.demux.mpegts.test_service_information import DRAMA, build_eit, encode_mjd_time
from tests.transforms.demux.test_bitstream import mux_with_cc_data, remux_to_mp4

MEMORY_LIMIT_BYTES = 2 << 30
STREAMS = [
    (6, 0x130, build_arib_descriptors()),
    (6, 0x134, build_descriptor(0x56, b"swe\x11\x99")),
    (6, 0x133, build_descriptor(0x59, b"deu")),
]


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 3, 20, 200])):
        if not data:
            break
        offset = rng.randrange(len(data))
        mutation_type = rng.randrange(20)
        if mutation_type < 8:  # target headers: after a start code, or at the start of the file or a packet
            anchor_offset = rng.choice([data.find(b"\0\0\1", offset), rng.randrange(600), offset - offset % 188])
            data[(anchor_offset + rng.randrange(24)) % len(data)] = rng.choice([0, 1, 0xFF, rng.randrange(256)])
        elif mutation_type < 17:
            data[offset] ^= 1 << rng.randrange(8)
        else:
            data[offset : offset + rng.choice([0, 5, 188, 3000])] = rng.randbytes(rng.choice([0, 0, 7, 188]))
    return bytes(data[: rng.choice([None, None, None, rng.randrange(len(data) + 1)])])


def mux_with_mutated_tables(rng):
    """Mutate PSI/SI sections and recompute their CRCs, so that the mutations reach the parsers."""
    tables = [
        (PMT_PID, build_pmt(1, (2, 0x100, b""), *STREAMS)),
        (
            0x11,
            build_section(0x42, 1, b"\0\4\xff\0\1\xfc" + build_descriptor_loop(build_descriptor(0x48, b"\1\0\3abc"))),
        ),
        (0x12, build_eit(1, 0, b"\1\0\0", DRAMA, network_id=rng.choice([1, 4]))),
        (0x14, build_short_section(0x73, encode_mjd_time(0) + build_descriptor_loop(b""))),
        (0x1F, build_section(0x7F, 0, build_descriptor_loop(b"") + b"\0\1" + build_descriptor_loop(DRAMA))),
    ]

    def write_mutated_table(muxer, _decode_index, pts):
        pid, table = rng.choice(tables)
        muxer.write_sections(pid, build_short_section(table[0], mutate_bytes(table[3:-4], rng)[:1000]))
        muxer.write_unit(
            rng.choice([0x130, 0x134]), build_pes_packet(pts, b"\x10\x02" + rng.randbytes(rng.randrange(100)))
        )

    return mux_broadcast(encode_video(frames=range(45)), STREAMS, write_mutated_table)


def assert_demux_invariants(path):
    demuxed = demux_recording(path)
    assert 0 <= demuxed.duration < np.inf and list(demuxed.breaks) == sorted(demuxed.breaks)
    for stream in demuxed.captions:
        assert (np.diff([0] + [packet.time for packet in stream.packets]) >= 0).all()
    candidates = select_candidates(demuxed.index, 3)
    assert candidates.times[0] >= 0 and (np.diff(candidates.times) > 0).all()
    for frame in decode_span(path, plan_span(demuxed.index, candidates, range(len(candidates.times))[:6]), False):
        assert frame.pixels.shape == (224, 224, 3)


def run_fuzzer(seeds):
    streams = [mux_with_cc_data(codec, lambda _: b"\xfc\x41\x42") for codec in ("mpeg2video", "h264", "hevc")]
    sources = [data[: 188 * 300] for data in (mux_captioned_broadcast(), *streams)]
    sources += [remux_to_mp4(data) for data in sources[2:]] + [encode_video("libx264", "matroska", range(45))]
    with tempfile.TemporaryDirectory() as directory:
        for seed in seeds:
            print(seed, flush=True)
            rng = random.Random(seed)
            data = mux_with_mutated_tables(rng) if seed % 5 == 0 else mutate_bytes(rng.choice(sources), rng)
            with suppress(InputError):
                assert_demux_invariants(write_file(Path(directory), data))


def test_mutated_files_neither_crash_nor_hang():
    command = [sys.executable, "-m", "tests.transforms.demux.test_fuzz", "200"]
    process = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, f"seed {process.stdout.split()[-1:]}: {process.stderr}"


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    run_fuzzer(range(*map(int, sys.argv[1:])))
