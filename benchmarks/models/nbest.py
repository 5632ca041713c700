"""The SMT paper's grid: 1, 10 and 50 recognition candidates in training and in input.

    python benchmarks/models/nbest.py [--responses N] [--split dev] [--whisper NAME] [--cache DIRECTORY]

The data imitates a kiosk's log at the paper's density. In data/guidance.tsv, each response has 11 `train` questions,
which recur with Zipf frequencies: 67 utterances for training, 3 for dev and 4 for the test. Its `dev` and `test`
questions are unseen wordings. Every utterance is synthesised by pyopenjtalk-plus with its own speed, pitch and noise.
Recognition takes about 3 CPU-seconds per utterance, and is cached. A reply is correct if it equals the expected
response, ignoring punctuation. Develop with `--split dev`.
"""

import argparse
import csv
import functools
import hashlib
import json
import sys
import tempfile
import wave
from pathlib import Path

import numpy as np

from rensou import train
from rensou.training.data.tokenization import split_words
from rensou.training.run_directory import write_json
from rensou.transforms.speech.whisper import DEFAULT_MODEL, SAMPLE_RATE
from rensou.transforms.text import normalise_for_matching

QUESTIONS_PATH = Path(__file__).parent / "data" / "guidance.tsv"
NBEST_SIZES = (1, 10, 50)
SPEED, SEMITONES, SIGNAL_TO_NOISE_DB = (0.85, 1.25), (-4, 3), (15, 35)
TRAIN_COUNT, DEV_RECURRING_COUNT, TEST_RECURRING_COUNT = 67, 3, 4  # utterances per response
MODELS = {
    "SMT as in the paper": ("smt", {"smt": {"closed_set": False}}),
    "SMT": ("smt", None),
    "retrieval": ("retrieval", None),
}


def compute_key(*parts):
    return hashlib.sha256("\t".join(map(str, parts)).encode()).hexdigest()[:16]


def plan_utterances(response_count):
    """Yield a row for each utterance of the first `response_count` responses. Its `key` seeds the synthesis."""
    questions_by_response = {}
    with QUESTIONS_PATH.open(encoding="utf-8") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            questions_by_response.setdefault(row["response"], {}).setdefault(row["split"], []).append(row["utterance"])
    for response, questions in list(questions_by_response.items())[:response_count]:
        rng, known = np.random.default_rng(int(compute_key(response), 16)), questions.pop("train")
        zipf = 1 / np.arange(1, len(known) + 1)
        counts = {"train": TRAIN_COUNT - len(known), "dev": DEV_RECURRING_COUNT, "test": TEST_RECURRING_COUNT}
        for split, count in counts.items():
            sampled = [known[index] for index in rng.choice(len(known), count, p=zipf / zipf.sum())]
            for index, text in enumerate(known + sampled if split == "train" else sampled + questions[split]):
                key = compute_key(text, split, index)
                yield {"utterance": text, "response": response, "split": split, "recurring": text in known, "key": key}


def synthesise_samples(text, key):
    import pyopenjtalk
    from scipy.signal import resample_poly

    rng = np.random.default_rng(int(key, 16))
    samples, rate = pyopenjtalk.tts(text, speed=rng.uniform(*SPEED), half_tone=rng.uniform(*SEMITONES))
    samples += rng.normal(size=len(samples)) * samples.std() * 10 ** (-rng.uniform(*SIGNAL_TO_NOISE_DB) / 20)
    return resample_poly(samples / abs(samples).max() * 0.6, SAMPLE_RATE, rate).astype(np.float32)


def synthesise_utterance(text, path):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes((synthesise_samples(text, compute_key(text)) * 32_767).astype("<i2").tobytes())


@functools.cache
def load_transcriber(model):
    from rensou.transforms.speech.nbest import NbestTranscriber

    return NbestTranscriber(model)


def recognise_cached(row, model, cache):
    cache_path = cache / model.replace("/", "--") / f"{row['key']}.json"
    if not cache_path.exists():
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        samples = synthesise_samples(row["utterance"], row["key"])
        write_json(cache_path, load_transcriber(model).transcribe_nbest(samples, max(NBEST_SIZES), "ja"))
        print(f"Recognised {row['utterance']}", file=sys.stderr)
    return json.loads(cache_path.read_bytes())


def compute_word_accuracy(rows):
    """Return 1 - WER of the 1-best candidates, ignoring punctuation."""
    error_count = word_count = 0
    for row in rows:
        reference, hypothesis = (
            [word for word in split_words(text, False) if normalise_for_matching(word)]
            for text in (row["utterance"], get_best_candidate(row))
        )
        distances = list(range(len(hypothesis) + 1))
        for reference_length, word in enumerate(reference, 1):
            previous_row, distances = distances, [reference_length]
            for index, hypothesis_word in enumerate(hypothesis):
                substitution_cost = previous_row[index] + (word != hypothesis_word)
                distances.append(min(substitution_cost, previous_row[index + 1] + 1, distances[-1] + 1))
        error_count, word_count = error_count + distances[-1], word_count + len(reference)
    return 1 - error_count / word_count


def get_best_candidate(row):
    return row["candidates"][0] if row["candidates"] else ""


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def format_accuracy(run, model, rows, size):
    """Return the accuracy on all, recurring and unseen questions, with `size` input candidates or the transcript."""
    replies = run.replies([row["candidates"][:size] if size else row["utterance"] for row in rows], model)
    is_correct = np.array(
        [
            bool(kbest) and normalise_for_matching(kbest[0].text) == normalise_for_matching(row["response"])
            for kbest, row in zip(replies, rows, strict=True)
        ]
    )
    is_recurring = np.array([row["recurring"] for row in rows])
    recurring_rate, unseen_rate = is_correct[is_recurring].mean(), is_correct[~is_recurring].mean()
    return f"{100 * is_correct.mean():.1f} ({100 * recurring_rate:.0f}, {100 * unseen_rate:.0f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--responses", type=int, help="use only the first N of the 30 responses")
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--whisper", default=DEFAULT_MODEL)
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache" / "rensou" / "nbest")
    arguments = parser.parse_args()
    rows = [
        {**row, "candidates": recognise_cached(row, arguments.whisper, arguments.cache)}
        for row in plan_utterances(arguments.responses)
    ]
    scored_rows = [row for row in rows if row["split"] == arguments.split]
    print(f"{len(rows)} utterances, {len({row['response'] for row in rows})} responses, {len(scored_rows)} scored")
    accuracy, scored_accuracy = compute_word_accuracy(rows), compute_word_accuracy(scored_rows)
    print(f"Word accuracy of {arguments.whisper}: {accuracy:.1%}; on the scored split, {scored_accuracy:.1%}")
    print("Cells are percent correct: all (recurring, unseen)\n")
    print("| model | trained on | input: transcript |", *(f"{size}-best |" for size in NBEST_SIZES))
    print("|---" * (len(NBEST_SIZES) + 3) + "|")
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        transcripts = write_rows(directory / "transcripts.jsonl", [{**row, "candidates": []} for row in rows])
        # The transcript is cleared, so that questions without candidates are dropped.
        recognised = write_rows(directory / "recognised.jsonl", [{**row, "utterance": ""} for row in rows])
        for label, (model, config) in MODELS.items():
            for size in (None, *NBEST_SIZES):
                data, name = (recognised, f"{size}-best") if size else (transcripts, "transcripts")
                run = train(model, data, directory / f"{label} {name}", train_nbest=size, config=config)
                cells = [format_accuracy(run, model, scored_rows, input_size) for input_size in (None, *NBEST_SIZES)]
                print(f"| {label} | {name} |", *(f"{cell} |" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
