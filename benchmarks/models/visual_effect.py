"""How often `experiment` supports a visual effect, on synthetic corpora where the answer is known.

    python -m benchmarks.models.visual_effect DIRECTORY KIND SEED... [--seeds 5] [--config FILE]

Each utterance names one word of a topic. A topic has 2 common words and 30 rare ones, and a rare word occurs about
twice in training. 40% of the responses name the topic, and the rest are generic, so the text alone leaves the topic of
many rare words unknown. All splits have the same distribution. KIND selects the frames of each pair:

    related     they show the topic, so rare words share pictures with common ones
    unrelated   they show a random topic
    scenes      they show a random topic that changes every 8 pairs, so they are correlated within a recording
    constant    they are all identical
"""

import argparse
import time
from pathlib import Path

import numpy as np

import rensou
from tests.support.datasets.planted_datasets import write_dataset

KINDS = ("related", "unrelated", "scenes", "constant")
TOPIC_COUNT, COMMON_WORD_COUNT, RARE_WORD_COUNT = 6, 2, 30
RARE_WORD_PROBABILITY, TOPIC_RESPONSE_PROBABILITY = 0.6, 0.4
SPLITS = ["train"] * 15 + ["dev"] * 4 + ["test"] * 10
PAIRS_PER_RECORDING, PAIRS_PER_SCENE = 40, 8
OPENINGS = ["well", "look", "so", "now"]
GENERIC_RESPONSES = ["i see", "oh really", "tell me"]
SMALL_MODEL_CONFIG = {
    "hidden_size": 32,
    "batch_size": 64,
    "learning_rate": 0.01,
    "frame_grid": 1,
    "epochs": 15,
    "check_every": 10,
}


def generate_recording(kind, channel_masks, rng):
    """Return the turns of one recording as (text, features), with one frame per turn."""
    turns = []
    scene_topics = rng.integers(TOPIC_COUNT, size=PAIRS_PER_RECORDING)
    for index, topic in enumerate(rng.integers(TOPIC_COUNT, size=PAIRS_PER_RECORDING)):
        is_rare = rng.random() < RARE_WORD_PROBABILITY
        word = f"rare{rng.integers(RARE_WORD_COUNT)}" if is_rare else f"common{rng.integers(COMMON_WORD_COUNT)}"
        names_topic = rng.random() < TOPIC_RESPONSE_PROBABILITY
        response = f"topic{topic} again" if names_topic else str(rng.choice(GENERIC_RESPONSES))
        shown_topic = {"related": topic, "scenes": scene_topics[index // PAIRS_PER_SCENE]}.get(
            kind, scene_topics[index]
        )
        channels = (channel_masks[shown_topic] | (rng.random(512) < 0.1)) * rng.uniform(2, 6, 512)
        features = np.repeat(channel_masks[0] if kind == "constant" else channels, 49).astype(np.float16)[None]
        turns += [(f"{rng.choice(OPENINGS)} {word}{'abcdef'[topic]}", features), (response, features)]
    return turns


def write_corpus(path, kind, seed):
    rng = np.random.default_rng([KINDS.index(kind), seed])
    channel_masks = rng.random((TOPIC_COUNT, 512)) < 0.2
    return write_dataset(path, [(split, generate_recording(kind, channel_masks, rng)) for split in SPLITS])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("corpus_seeds", type=int, nargs="+", metavar="SEED", help="one corpus for each")
    parser.add_argument("--seeds", type=int, default=5, help="training seeds for each corpus")
    parser.add_argument("--config", type=Path, default=SMALL_MODEL_CONFIG, help="replaces the small model's settings")
    options = parser.parse_args()
    supported_count = 0
    for corpus_seed in options.corpus_seeds:
        directory, start_time = options.directory / f"{options.kind}-{corpus_seed}", time.process_time()
        if not (directory / "dataset").exists():
            write_corpus(directory / "dataset", options.kind, corpus_seed)
        results = rensou.run_experiment(
            directory / "dataset", directory / "experiment", seeds=options.seeds, config=options.config, device="cpu"
        )
        group = results.groups["all"]
        supported_count += group.visual_effect == "supported"
        perplexities = ", ".join(f"{arm} {metrics['perplexity'].value:.3f}" for arm, metrics in group.arms.items())
        gain = group.differences["step3 - control"]["cross_entropy"]
        print(
            f"{directory.name}: {group.visual_effect}; perplexity {perplexities}; step3 - control "
            f"{gain.value:+.4f} [{gain.low:+.4f}, {gain.high:+.4f}] nats, p={gain.p:.2g}; "
            f"{time.process_time() - start_time:.0f} CPU s",
            flush=True,
        )
    print(f"{options.kind}: supported in {supported_count} of {len(options.corpus_seeds)}")


if __name__ == "__main__":
    main()
