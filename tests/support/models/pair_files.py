"""Small pair files, and a progress reporter that records its events."""

import json

from rensou.training.interfaces import ProgressReporter

GUIDANCE_PAIRS = [
    ("トイレはどこですか", "階段の左です！"),
    ("駅まで何分ですか", "歩いて十分です。"),
    ("さようなら", "またどうぞ。"),
]


def write_tsv(path, rows, header=("utterance", "response")):
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in [header, *rows]), encoding="utf-8")
    return path


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


class RecordingReporter(ProgressReporter):
    def __init__(self):
        self.log, self.trained_stages = "", []

    def log_message(self, message):
        self.log += message + "\n"

    def report_stage_result(self, stage, seconds, metrics):
        self.trained_stages.append(stage)
