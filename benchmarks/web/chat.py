"""Latency of a chat reply from `rensou serve`, compared with a cold start of `rensou reply --associations`.

    python benchmarks/web/chat.py [RUN]

A reply is timed from the request until all replies and all thumbnails of associated frames have arrived.
Without RUN, step3 is trained briefly on a synthetic dataset with more frames than one index search scans.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
from http.client import HTTPConnection

from report import measure_seconds, write_synthetic_dataset

from rensou.evaluation.api import Run, train

RENSOU_COMMAND = [sys.executable, "-m", "rensou"]
UTTERANCE_COUNT = 40


def train_synthetic_run(directory):
    write_synthetic_dataset(f"{directory}/dataset", recording_count=12, pairs_per_recording=500)
    config = {stage: {"max_updates": 40, "hidden_size": 256} for stage in ("step1", "step2")}
    config["step3"] = {"max_updates": 40}
    for stage in config:
        run = train(stage, f"{directory}/dataset", f"{directory}/run", config=config)
    return run


def request_reply(connection, query, utterance, counts):
    body = json.dumps({"utterance": utterance})
    connection.request("POST", f"/api/reply{query}", body, {"Content-Type": "application/json"})
    replies = json.load(connection.getresponse())["replies"]
    associations = [association for reply in replies for association in reply["associations"]]
    urls = {frame["thumbnail_url"] for association in associations for frame in association["frames"]}
    for url in urls:
        connection.request("GET", f"/{url}{query}")
        if not connection.getresponse().read().startswith(b"\xff\xd8"):
            sys.exit(f"{url} is not a JPEG: check that the run's dataset is at its original path.")
    counts.append((len(associations), len(urls)))


def run_benchmark(run):
    utterances = run.dataset.pairs.head(UTTERANCE_COUNT, columns=["utterance"])["utterance"].to_pylist()
    command, counts = [*RENSOU_COMMAND, "serve", run.path, "--port", "0"], []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address, query = re.search(r"http://([^/]+)/(\S*)", server.stdout.readline()).groups()
            connection = HTTPConnection(address)
            latencies = [
                measure_seconds(lambda text=text: request_reply(connection, query, text, counts)) for text in utterances
            ]
        finally:
            server.terminate()
    command = [*RENSOU_COMMAND, "reply", run.path, "--model", "step3", "--associations", utterances[0]]
    cold_start_seconds = measure_seconds(lambda: subprocess.run(command, check=True, capture_output=True))
    word_count, thumbnail_count = map(statistics.mean, zip(*counts, strict=True))
    median_seconds = statistics.median(latencies)
    print(f"{', '.join(run.models)}; {word_count:.1f} words of step3 and {thumbnail_count:.1f} thumbnails per reply")
    print(f"rensou reply, step3 alone: {cold_start_seconds:.3f} s")
    print(
        f"chat: median {median_seconds:.3f} s, {cold_start_seconds / median_seconds:.0f} times as fast; "
        f"slowest of {len(latencies)} {max(latencies):.3f} s"
    )
    if max(latencies) >= 0.3:
        sys.exit("A reply exceeded the target of 0.3 s.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", nargs="?", help="a run that has step3, such as the demo's")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        run_benchmark(Run(options.run) if options.run else train_synthetic_run(directory))


if __name__ == "__main__":
    main()
