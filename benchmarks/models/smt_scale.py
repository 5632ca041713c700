"""Time, memory and reply metrics of `rensou train smt` at full size, with default settings.

    python benchmarks/models/smt_scale.py [DATA]

Without DATA it generates a corpus of the paper's largest size: 18,000 utterances, 50 candidates each, 276 responses.
With DATA, such as a TSV file of conversation, it also reports how often test replies are near copies of the input.
"""

import argparse
import itertools
import json
import random
import resource
import tempfile
from pathlib import Path

from smt import run_rensou

from rensou import open_run

SPLIT_SIZES = {"train": 18_000, "dev": 872, "test": 100}
RESPONSE_COUNT, CANDIDATE_COUNT, ERROR_RATE = 276, 50, 0.25
NEAR_COPY_THRESHOLD = 0.8  # Jaccard similarity between an utterance and its reply


class GuidanceGenerator:
    """Generates guidance dialogue: questions of 3 to 12 words, and responses of 4 to 25 words with shared suffixes."""

    def __init__(self):
        self.rng = rng = random.Random(0)
        self.words = [f"w{index}" for index in range(10_000)]
        self.cumulative_weights = list(itertools.accumulate(1 / rank for rank in range(1, len(self.words) + 1)))
        suffixes = [self.sample_zipf_words(rng.randint(2, 6)) for _ in range(20)]
        keywords = [rng.sample(self.words[100:], 3) for _ in range(RESPONSE_COUNT)]
        self.responses = [
            [topic_keywords[0], *self.sample_zipf_words(rng.randint(1, 18)), *rng.choice(suffixes)]
            for topic_keywords in keywords
        ]
        self.questions = [[self.generate_question(topic_keywords) for _ in range(12)] for topic_keywords in keywords]

    def sample_zipf_words(self, count):
        return self.rng.choices(self.words, cum_weights=self.cumulative_weights, k=count)

    def generate_question(self, keywords):
        words = self.rng.sample(keywords, 2) + self.rng.choices(self.words[:100], k=self.rng.randint(1, 10))
        return self.rng.sample(words, len(words))

    def add_recognition_errors(self, words):
        """Yield `words`, replacing each with 0 to 2 random words with probability ERROR_RATE."""
        for word in words:
            yield from (
                self.sample_zipf_words(self.rng.choice((0, 1, 1, 2))) if self.rng.random() < ERROR_RATE else [word]
            )

    def generate_row(self, split):
        topic = self.rng.randrange(RESPONSE_COUNT)
        tokens = self.rng.choice(self.questions[topic])
        candidates = [" ".join(self.add_recognition_errors(tokens)) or tokens[0] for _ in range(CANDIDATE_COUNT)]
        return {"candidates": candidates, "response": " ".join(self.responses[topic]), "split": split}


def write_guidance_corpus(path):
    generator = GuidanceGenerator()
    with path.open("w") as file:
        file.writelines(
            f"{json.dumps(generator.generate_row(split))}\n" for split in SPLIT_SIZES for _ in range(SPLIT_SIZES[split])
        )
    return path


def print_reply_metrics(run):
    items = run.read_test_items()
    replies = [kbest[0] for kbest in run.replies(items, "smt")]
    near_copy_count = exact_count = 0
    for item, reply in zip(items, replies, strict=True):
        source_words, target_words = set(run.tokenize(item.input_texts[reply.candidate])), set(reply.tokens)
        near_copy_count += len(source_words & target_words) >= NEAR_COPY_THRESHOLD * len(source_words | target_words)
        exact_count += reply.tokens == run.tokenize(item.response)
    counts = {
        "near copy": near_copy_count,
        "distinct": len({reply.text for reply in replies}),
        "exact match": exact_count,
    }
    print(f"{len(items):,} test replies:", ", ".join(f"{name} {n / len(items):.1%}" for name, n in counts.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="?")
    parser.add_argument("--run", type=Path, help="keep the model in this directory")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        run = options.run or Path(name) / "run"
        data = (
            [options.data] if options.data else [write_guidance_corpus(Path(name) / "guidance.jsonl"), "--pretokenized"]
        )
        output_lines, seconds = run_rensou("train", "smt", *data, "-o", run)
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        print(*output_lines, sep="\n")
        print(f"{seconds:.0f} s, {usage.ru_utime + usage.ru_stime:.0f} s of CPU, {usage.ru_maxrss * 1024e-9:.2f} GB")
        print_reply_metrics(open_run(run))


if __name__ == "__main__":
    main()
