"""Accuracy on synthetic corpora with planted signals, built and trained by the CLI with default settings.

    python benchmarks/models/planted.py DIRECTORY [KIND...] [--recordings 5] [--exchanges 24] [--footage VIDEO...]

In `words`, the utterance mentions the topic of the video. In every other kind, only the video determines the response.
Exchanges follow each other without a pause, so half of the training pairs (a response and the next utterance)
cannot be predicted. The held-out exchanges are other recordings, built as a separate dataset.
"""

import argparse
import random
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np

import rensou
from rensou.demo.broadcasts import write_broadcast
from rensou.demo.model import Broadcast, Caption, Scene
from rensou.training.interfaces import Prompt, ReplyOptions
from rensou.training.stage_registry import import_stage

IMAGE_SIZE = 224
OPENINGS = ["ねえ", "あの", "さて", "では", "ほら", "ところで", "それで", "ええと"]
QUESTIONS = ["これは何ですか？", "何が見えますか？", "どう思いますか？", "答えを教えてください。"]
MENTIONS = ["{}の話をしましょう。", "今日は{}について聞きたいです。", "{}はどうですか？", "次の話題は{}です。"]
TOPICS = {"snow": "雪", "sumo": "相撲", "train": "電車", "cat": "猫", "sea": "海", "fireworks": "花火"}
RESPONSES = [
    "寒くなりますね。",
    "横綱が勝ちました。",
    "駅で待ちましょう。",
    "かわいいですね。",
    "船が見えます。",
    "夏の夜ですね。",
]
COLOURS = [(220, 40, 40), (40, 180, 60), (40, 70, 220), (230, 220, 50)]


def draw_solid_colour(colour, rng):
    return np.full(
        (IMAGE_SIZE, IMAGE_SIZE, 3), np.clip([channel + rng.randint(-25, 25) for channel in colour], 0, 255), np.uint8
    )


def draw_shape(vertex_count, x, y, rng):
    """Draw a polygon of random colour and size on a dark background."""
    radius, angles = rng.randint(30, 48), np.arange(vertex_count) * 2 * np.pi / vertex_count + np.pi / vertex_count
    radii = radius * (1 - 0.6 * (np.arange(vertex_count) % 2) * (vertex_count == 10))  # 10 vertices form a star
    points = np.stack([x + radii * np.sin(angles), y + radii * np.cos(angles)], 1).astype(np.int32)
    return cv2.fillPoly(draw_solid_colour((40, 40, 40), rng), [points], [rng.randint(130, 255) for _ in range(3)])


def sample_video_frame(video, rng):
    capture = cv2.VideoCapture(str(video))
    capture.set(cv2.CAP_PROP_POS_FRAMES, rng.randrange(int(capture.get(cv2.CAP_PROP_FRAME_COUNT) * 0.9)))
    return np.ascontiguousarray(
        cv2.resize(capture.read()[1], (IMAGE_SIZE, IMAGE_SIZE), interpolation=cv2.INTER_AREA)[..., ::-1]
    )


def create_scene_contents(kind, label, rng, footage):
    """Return the scene contents for the first and the second half of the utterance."""
    if kind == "words":
        return [list(TOPICS)[label]] * 2
    if kind == "order":  # red and green, or blue and yellow, in either order
        images = [draw_solid_colour(COLOURS[label], rng), draw_solid_colour(COLOURS[label ^ 1], rng)]
    elif kind == "colours":
        images = [draw_solid_colour(COLOURS[label], rng)] * 2
    elif kind == "shapes":
        images = [draw_shape((3, 4, 10, 40)[label], rng.randint(50, 174), rng.randint(50, 174), rng)] * 2
    elif kind == "places":
        x, y = (60 + 104 * cell + rng.randint(-12, 12) for cell in divmod(label, 2))
        images = [draw_shape(rng.choice((3, 4, 10, 40)), x, y, rng)] * 2
    else:
        images = [sample_video_frame(footage[label], rng)] * 2
    return [lambda _, image=image: image for image in images]


def write_recording(path, kind, exchange_count, footage):
    rng = random.Random(f"{kind} {path.stem}")
    label_count = {"words": len(TOPICS), "footage": min(len(footage), len(RESPONSES))}.get(kind, 4)
    captions, scenes = [], []
    for index in range(exchange_count):
        label, start = rng.randrange(label_count), 2.0 * index
        question = rng.choice(MENTIONS if kind == "words" else QUESTIONS).format(list(TOPICS.values())[label])
        captions += [
            Caption(start, start + 0.95, f"{rng.choice(OPENINGS)} {question}", "yellow"),
            Caption(start + 1, start + 1.95, RESPONSES[label], "cyan"),
        ]
        scenes += map(Scene, (start, start + 0.4), create_scene_contents(kind, label, rng, footage))
    broadcast = Broadcast(
        2.0 * exchange_count, captions, scenes, path.stem, size=(IMAGE_SIZE, IMAGE_SIZE), frame_rate=Fraction(24)
    )
    write_broadcast(path, broadcast)


def run_rensou(*arguments):
    subprocess.run([sys.executable, "-m", "rensou", *map(str, arguments)], check=True, stdout=sys.stderr)


def build_dataset(directory, name, kind, recording_count, exchange_count, footage):
    if not (directory / name).exists():
        source_directory = directory / f"{name}-recordings"
        source_directory.mkdir(parents=True, exist_ok=True)
        for index in range(recording_count):
            write_recording(source_directory / f"{name}-{index}.ts", kind, exchange_count, footage)
        run_rensou("build", source_directory, "-o", directory / name)
    return rensou.open_dataset(directory / name)


def select_planted_pairs(dataset):
    return [example for example in dataset if example.response.replace(" ", "") in RESPONSES]


def evaluate_model(run_path, name, train_dataset, test_dataset):
    """Format the reply accuracy and, for step3, the fraction of reply tokens whose nearest frame has the topic."""
    examples = select_planted_pairs(test_dataset)
    prompts = [
        Prompt([example.row["utterance_tokens"]], example.features if name == "step1" else None) for example in examples
    ]
    responder = import_stage(name).load(run_path / name, "cpu")
    replies = [nbest[0] for nbest in responder.generate_replies(prompts, ReplyOptions(associations=1))]
    reply_matches = [
        list(reply.tokens) == example.row["response_tokens"] for reply, example in zip(replies, examples, strict=True)
    ]
    result = f"{name} {sum(reply_matches)}/{len(reply_matches)}"
    if name != "step3":
        return result
    responses_by_exchange = {
        (example.row["recording_id"], int(example.row["start"] / 2)): example.response
        for example in select_planted_pairs(train_dataset)
    }
    frame_matches = [
        responses_by_exchange.get((association.frames[0].recording_id, int(association.frames[0].time / 2)))
        == example.response
        for reply, example in zip(replies, examples, strict=True)
        for association in reply.associations
    ]
    return f"{result}, nearest frames {sum(frame_matches)}/{len(frame_matches)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("kinds", nargs="*", default=["colours", "shapes", "places", "order", "words"])
    parser.add_argument("--recordings", type=int, default=5)
    parser.add_argument("--exchanges", type=int, default=24, help="in each recording")
    parser.add_argument(
        "--footage", type=Path, nargs="+", default=[], help="for the kind `footage`: one video per class"
    )
    options = parser.parse_args()
    for kind in options.kinds:
        directory = options.directory / kind
        dataset = build_dataset(directory, "dataset", kind, options.recordings, options.exchanges, options.footage)
        test_dataset = build_dataset(directory, "held-out", kind, 1, 50, options.footage)
        stages = ["step1", "step2", "step3"] if kind == "words" else ["seq2seq", "step1"]
        for stage in stages:
            run_rensou("train", stage, directory / "dataset", "-o", directory / "run")
        results = [
            evaluate_model(directory / "run", stage, dataset, test_dataset) for stage in stages if stage != "step2"
        ]
        print(f"{kind}, {len(dataset)} pairs: {'; '.join(results)}", flush=True)


if __name__ == "__main__":
    main()
