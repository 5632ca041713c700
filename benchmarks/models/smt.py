"""English-to-Japanese SMT through the `rensou` command, compared with recorded results for Moses.

    python benchmarks/models/smt.py DIRECTORY

DIRECTORY contains {train,dev,test}.{en,ja} of odashi/small_parallel_enja. Moses is not run: its times were measured on
2 Zen 5 cores, and are scaled to this machine by the zlib compression time of train.ja. Both systems train on two cores.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import timeit
import zlib
from pathlib import Path

import sacrebleu

from rensou import open_run

RENSOU_COMMAND = [sys.executable, "-m", "rensou"]
MOSES_RESULTS = {"zlib": 0.456, "untuned": (43, 31.1), "tuned": (43 + 178, 33.0), "Moses2 sentences/s": 78}


def run_rensou(*arguments, lines=()):
    """Run the CLI with `lines` on stdin. Return its stdout lines and the elapsed seconds."""
    start = time.perf_counter()
    text = "".join(f"{line}\n" for line in lines)
    result = subprocess.run(
        [*RENSOU_COMMAND, *map(str, arguments)], input=text, stdout=subprocess.PIPE, encoding="utf-8"
    )
    result.check_returncode()
    return result.stdout.splitlines(), time.perf_counter() - start


def read_lines(directory, name):
    return (directory / name).read_text(encoding="utf-8").splitlines()


def write_pairs(directory, path, max_pairs=None):
    rows = ["utterance\tresponse\tsplit"]
    for split in ("train", "dev"):
        sources, targets = read_lines(directory, f"{split}.en"), read_lines(directory, f"{split}.ja")
        pairs = list(zip(sources, targets, strict=True))[:max_pairs]
        rows += [f"{utterance}\t{response}\t{split}" for utterance, response in pairs]
    path.write_text("\n".join(rows), encoding="utf-8")
    return path


def measure_decoding_speed(run_directory, sentences):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    run = open_run(run_directory)
    run.reply(sentences[0])
    return len(sentences) / min(timeit.repeat(lambda: run.replies(sentences), number=1, repeat=3))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    data = (directory / "train.ja").read_bytes()
    scale = min(timeit.repeat(lambda: zlib.compress(data, 9), number=1, repeat=5)) / MOSES_RESULTS["zlib"]
    print(f"This machine takes {scale:.2f} times as long as the one that ran Moses.")
    sentences, references = read_lines(directory, "test.en"), read_lines(directory, "test.ja")
    with tempfile.TemporaryDirectory() as name:
        temp_directory = Path(name)
        warmup_pairs = write_pairs(directory, temp_directory / "warmup.tsv", 50)
        run_rensou("train", "smt", warmup_pairs, "-o", temp_directory / "warmup", "--pretokenized")
        pairs = write_pairs(directory, temp_directory / "pairs.tsv")
        for variant, flag in (("untuned", "--no-tune"), ("tuned", "--tune")):
            output_lines, seconds = run_rensou(
                "train", "smt", pairs, "-o", temp_directory / variant, "--pretokenized", flag
            )
            replies, _ = run_rensou("reply", temp_directory / variant, "--model", "smt", lines=sentences)
            bleu = sacrebleu.corpus_bleu(replies, [references], tokenize="none", force=True).score
            moses_seconds, moses_bleu = MOSES_RESULTS[variant][0] * scale, MOSES_RESULTS[variant][1]
            print(*output_lines, sep="\n")
            print(f"{variant}: BLEU {bleu:.1f} against Moses's {moses_bleu}")
            speedup = moses_seconds / seconds
            print(f"{variant}: trains in {seconds:.1f} s against {moses_seconds:.0f}: {speedup:.1f} times")
        _, latency = run_rensou("reply", temp_directory / "tuned", "--model", "smt", sentences[0])
        print(f"first reply: {latency:.2f} s")
        speed = measure_decoding_speed(temp_directory / "tuned", sentences)
        moses_speed = MOSES_RESULTS["Moses2 sentences/s"] / scale
        speedup = speed / moses_speed
        print(f"one thread: {speed:.0f} sentences/s against Moses2's {moses_speed:.0f}: {speedup:.1f} times")


if __name__ == "__main__":
    main()
