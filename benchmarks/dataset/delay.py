"""Error and run time of caption delay estimation, on synthesised Japanese speech with known delays.

    pip install pyopenjtalk-plus
    python benchmarks/dataset/delay.py

Each recording is an MPEG-TS file with random sentence order, voice, noise and jitter, and a WebVTT sidecar. A mixed
recording alternates between prepared captions and live ones, and is read with default settings, as `rensou turns` does.
A turn's error is the time between its start and that of its first spoken character.
"""

import argparse
import functools
import re
import tempfile
import time
from pathlib import Path

import ffmpeg
import numpy as np
import pyopenjtalk

from rensou.pipelines.inspection import read_turns
from rensou.schemas.captions import CaptionRow, Screen, TextRun
from rensou.schemas.settings import DatasetSettings
from rensou.transforms.captions.subtitles.webvtt_writer import format_webvtt

SAMPLE_RATE = 48_000
# name -> (duration in seconds, `caption_delay` setting)
TRIALS = {"mixed": (600, "live"), "live": (240, "live"), "prepared": (120, "auto"), "unrelated": (120, "auto")}
SENTENCES = [
    "北の海では明け方から波が高くなり、漁船の多くが港にとどまりました。",
    "市内の動物園で、先月生まれた子象の名前が決まりました。",
    "駅前の商店街に、古い銭湯を改装した図書館が開かれました。",
    "県は来年度から、山あいの集落を回る小型バスを増やす方針です。",
    "けさ早く、国道のトンネルでトラック二台がぶつかる事故がありました。",
    "警察によりますと、けがをした人はいないということです。",
    "夏の長雨の影響で、野菜の値段が去年より二割ほど上がっています。",
    "地元の高校生が育てたいちごが、初めて海外へ出荷されました。",
    "専門家は、寝る前に水を一杯飲むよう呼びかけています。",
    "会場には朝から家族連れが訪れ、長い列ができていました。",
    "続いて、あすの天気をお伝えします。",
    "午後は大気の状態が不安定になり、雷を伴って激しく降る所があるでしょう。",
    "決勝は延長戦にもつれ込み、最後は一年生の一振りで決着しました。",
    "監督は試合のあと、選手たちを誇りに思うと話しました。",
    "工場の跡地から、およそ千年前のものとみられる井戸が見つかりました。",
    "調査は今月いっぱい続けられ、週末には一般にも公開されます。",
    "新しい橋が完成すれば、島から病院までの時間は半分になります。",
    "住民からは、工事の音を心配する声も上がっています。",
    "円相場は小幅に値上がりし、株価は三日続けて下がりました。",
    "この店では、売れ残ったパンを夕方から安く販売しています。",
    "現場から中継でお伝えします。",
    "こちらでは先ほどから風が強まり、立っているのがやっとです。",
    "川の水位が上がっていますので、決して近づかないでください。",
    "大学の研究チームが、暗い所で光る新種のきのこを発見しました。",
    "町では空き家を借りて移り住む若い夫婦が増えています。",
    "祭りの最後には三千発の花火が打ち上げられ、夜空を彩りました。",
    "鉄道会社は、始発から通常どおり運転する予定だとしています。",
    "ありがとうございました。",
    "議会では、給食を無料にする条例案をめぐって議論が交わされました。",
    "渡り鳥の群れが、ことしも湖に姿を見せ始めています。",
    "職人の数は年々減っていて、技をどう受け継ぐかが課題です。",
    "詳しい情報が入りしだい、改めてお伝えします。",
]


@functools.cache
def synthesise_sentence(sentence, voice):
    speed, half_tone = [(1.0, 0), (1.2, -5), (1.35, 2)][voice]
    samples = pyopenjtalk.tts(sentence, speed=speed, half_tone=half_tone)[0] / 32768
    nonsilent_indices = np.flatnonzero(np.abs(samples) > 0.01)
    return samples[nonsilent_indices[0] : nonsilent_indices[-1]].astype(np.float32)


def synthesise_speech(sentences, seconds, rng):
    """Return `seconds` of audio, and the (text, start, end) of each sentence in it."""
    samples, script, start, voice = np.zeros(seconds * SAMPLE_RATE, np.float32), [], 1.0, rng.integers(3)
    while True:
        for sentence in rng.permutation(sentences).tolist():
            speech = synthesise_sentence(sentence, voice)
            if int(start * SAMPLE_RATE) + len(speech) > len(samples):
                return samples, script
            samples[int(start * SAMPLE_RATE) :][: len(speech)] = speech
            script.append((sentence, start, start + len(speech) / SAMPLE_RATE))
            start = script[-1][2] + (rng.uniform(0.3, 1.5) if rng.random() < 0.93 else rng.uniform(5, 20))


def add_noise(samples, snr_db, rng):
    """Add white noise and a sustained chord, with a combined signal-to-noise ratio of `snr_db`."""
    times = np.arange(10 * SAMPLE_RATE) / SAMPLE_RATE
    noise = rng.normal(size=len(times)) + sum(np.sin(2 * np.pi * pitch * times) for pitch in (220, 277, 330))
    noise *= samples[samples != 0].std() / noise.std() / 10 ** (snr_db / 20)
    return samples + np.resize(noise.astype(np.float32), len(samples))


def plan_delays(script, trial, rng):
    """Return each sentence's delay. A mixed recording has stretches of 30 to 120 s, of which every other is live."""
    delays, stretch_end, delay = [], 0.0, rng.choice([0, 1])
    for _, start, _ in script:
        if start >= stretch_end:
            is_live = trial == "live" or (trial == "mixed" and not delay)
            delay = rng.uniform(3, 12) if is_live else 0.0
            stretch_end = start + rng.uniform(30, 120) if trial == "mixed" else np.inf
        delays.append(delay)
    return delays


def generate_captions(script, delays, seconds, rng):
    """Return screens, each displayed until the next one, and the sentences that they contain.

    A non-zero delay simulates live captions: speaker marks, arbitrary line breaks, more jitter and omitted sentences,
    among them those that prepared captions would overtake.
    """
    cues, captioned, jitter = [], [], 0.0
    for index, ((sentence, start, end), delay) in enumerate(zip(script, delays, strict=True)):
        prepared_starts = (script[later][1] for later in range(index, len(script)) if not delays[later])
        if delay and (rng.random() < 0.1 or end + delay > next(prepared_starts, seconds - 2)):
            continue
        captioned.append((sentence, start, bool(delay)))
        width = int(rng.integers(12, 25)) if delay else len(sentence)
        for offset in range(0, len(sentence), width):
            jitter = 0.5 * jitter * bool(delay) + rng.normal(0, min(0.7, 0.15 + delay / 8))
            display_time = start + (end - start) * offset / len(sentence) + delay + jitter
            mark = "≫" if delay and not offset and rng.random() < 0.3 else ""
            cues.append((max(display_time, cues[-1][0] + 0.3 if cues else 0), mark + sentence[offset : offset + width]))
    ends = [start for start, _ in cues[1:]] + [seconds]
    screens = [
        Screen(start, end, (CaptionRow((TextRun(text),)),)) for (start, text), end in zip(cues, ends, strict=True)
    ]
    return screens, captioned


def encode_recording(samples, path):
    audio = ffmpeg.input("pipe:", f="f32le", ar=SAMPLE_RATE)
    video = ffmpeg.input(f"testsrc=size=64x48:rate=5:duration={len(samples) / SAMPLE_RATE}", f="lavfi")
    output = ffmpeg.output(video, audio, str(path), vcodec="mpeg2video", acodec="mp2", audio_bitrate="96k", threads=1)
    output.run(input=samples.tobytes(), quiet=True, overwrite_output=True)


def compute_errors(rows, captioned):
    """Return (error in seconds, whether its caption is live) for each turn that starts a sentence."""
    errors, sentences = [], iter(captioned)
    for row in rows:
        if sentence_starts := [next(sentences) for _ in re.findall("。", row["text"])]:
            sentence, start, is_live = sentence_starts[0]
            if row["text"].startswith(sentence):
                errors.append((abs(row["start"] - start), is_live))
    return errors


def run_trial(trial, rng, path):
    (seconds, setting), half = TRIALS[trial], len(SENTENCES) // 2
    samples, script = synthesise_speech(SENTENCES[:half] if trial == "unrelated" else SENTENCES, seconds, rng)
    if trial == "unrelated":
        script = synthesise_speech(SENTENCES[half:], seconds, rng)[1]
    encode_recording(add_noise(samples, snr_db := rng.uniform(8, 20), rng), path)
    screens, captioned = generate_captions(script, plan_delays(script, trial, rng), seconds, rng)
    path.with_suffix(".vtt").write_text(format_webvtt(screens), encoding="utf-8")
    cpu_start = time.process_time()
    rows, metadata, _ = read_turns(str(path), DatasetSettings(caption_delay=setting), None)
    cpu_seconds = time.process_time() - cpu_start
    errors = compute_errors(rows, captioned)
    print(f"{trial}, {seconds} s, noise {-snr_db:.0f} dB: {metadata.caption_delay_status}, {len(rows)} turns,")
    for label, flag in [("prepared", False), ("live", True)]:
        if values := [error for error, is_live in errors if is_live == flag]:
            within_count = sum(value <= 1 for value in values)
            print(f"  {label}: {within_count} of {len(values)} within 1 s, median {np.median(values):.2f} s")
    print(f"  {cpu_seconds:.0f} s of CPU time, {cpu_seconds / seconds:.1%} of the duration", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("trials", nargs="*", choices=TRIALS, default=list(TRIALS))
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    with tempfile.TemporaryDirectory() as directory:
        for trial in arguments.trials:
            run_trial(trial, rng, Path(directory) / "recording.ts")


if __name__ == "__main__":
    main()
