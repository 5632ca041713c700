"""CPU time of `rensou turns`, start-up included, as a ratio to another checkout.

python -m benchmarks.turns.speed OTHER_CHECKOUT FILE...
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


def measure_cpu_seconds(checkout: Path, file: Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "rensou", "turns", str(file.resolve())]
    subprocess.run(command, cwd=checkout, env=os.environ | {"PYTHONPATH": ""}, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other_checkout", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--runs", type=int, default=7)
    arguments = parser.parse_args()
    checkouts = CHECKOUT, arguments.other_checkout
    for path in arguments.files:
        runs = [[measure_cpu_seconds(checkout, path) for checkout in checkouts] for _ in range(arguments.runs)]
        seconds, other_seconds = map(statistics.median, zip(*runs, strict=True))
        print(f"{path.name}: {seconds:.3f} s, other {other_seconds:.3f} s, ratio {seconds / other_seconds:.2f}")
