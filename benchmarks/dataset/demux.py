"""Throughput of `rensou turns` on a transport stream, compared with a loop that only reads packets from PyAV.

    python benchmarks/dataset/demux.py RECORDING [--rounds 3]

Each command runs in a separate process, including start-up. Throughput is based on CPU time, so it is per core.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

DEMUX_SCRIPT = "import sys; from rensou.transforms.demux import demux_recording; demux_recording(sys.argv[1])"
PYAV_SCRIPT = "import sys, av; c = av.open(sys.argv[1]); sum(packet.is_keyframe for packet in c.demux())"


def measure_command(command):
    """Run `command`. Return its CPU seconds and peak RSS in megabytes, including child processes."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    stderr = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(stderr)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recording", type=Path)
    parser.add_argument(
        "--rounds", type=int, default=3, help="the fastest round is reported; the first warms the page cache"
    )
    args = parser.parse_args()
    commands = {
        "PyAV demux loop": [sys.executable, "-c", PYAV_SCRIPT],
        "demux alone": [sys.executable, "-c", DEMUX_SCRIPT],
        "rensou turns": [Path(sys.executable).with_name("rensou"), "turns"],
    }
    results = {
        name: min(measure_command([*command, args.recording]) for _ in range(args.rounds))
        for name, command in commands.items()
    }
    megabytes = args.recording.stat().st_size / 1e6
    for name, (seconds, peak_megabytes) in results.items():
        ratio = results["PyAV demux loop"][0] / seconds
        throughput = megabytes / seconds
        print(f"{name:16}{seconds:6.2f} s {throughput:6.0f} MB/s {ratio:5.2f}x the loop, peak {peak_megabytes:4.0f} MB")


if __name__ == "__main__":
    main()
