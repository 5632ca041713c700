"""Builds of text files that stand in for videos, through the real planner and writer but without Beam or VGG16.

A "video" or a sidecar has one caption per line. A last line without a newline is incomplete, and is ignored.
"""

import functools
import io
import itertools
import os
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from rensou.pipelines.planning.execution import apply_plan
from rensou.pipelines.planning.incremental import InputOptions, InputOutcome, plan_build
from rensou.schemas.captions import CaptionRow, Screen, TextRun
from rensou.schemas.recording import RecordingMetadata
from rensou.schemas.tables import POOL5_SIZE
from rensou.storage.dataset.catalogue import Shard, SkippedInput
from rensou.storage.dataset.frame_writer import write_frame_file
from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.dataset.writing import create_run_id, get_writer, lock_dataset, prepare_dataset, resolve_settings
from rensou.storage.io import files
from rensou.transforms.dialogue import build_recording_dialogue

_CAPTION_SECONDS = 0.002  # so that the one stored frame is near every turn
_MTIME_COUNTER = itertools.count(10**9)
WRITE_OPERATIONS = ("open_output", "move_file", "delete_file", "delete_directory")


class SimulatedKill(BaseException):
    pass


def write_text_video(path, lines):
    """Write `lines` with an mtime that is unique, and old enough that the planner does not wait for it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    os.utime(path, (mtime := next(_MTIME_COUNTER), mtime))
    return path


def build_draft(task, settings, **metadata_fields):
    """Return the draft of `task`, or None if it has no captions."""
    lines = files.read_bytes((*task.source.sidecars, task.source.video)[0].path).decode().split("\n")[:-1]
    screens = [
        Screen(index * _CAPTION_SECONDS, (index + 1) * _CAPTION_SECONDS, (CaptionRow((TextRun(label + line),)),))
        for index, (label, line) in enumerate(zip(itertools.cycle(["（佐藤）", "（鈴木）"]), lines))
    ]
    metadata = RecordingMetadata(10.0, "sidecar" if task.source.sidecars else "arib", "ja", **metadata_fields)
    dialogue = build_recording_dialogue(screens, metadata, settings)
    checksum = files.compute_checksum(task.source.path)
    return task.build_draft(checksum, metadata, screens, dialogue.turns, dialogue.pairs, {}) if lines else None


def commit_draft(writer, draft):
    if result := writer.commit_without_frames(draft):
        return result
    data = _encode_frames()
    shard = Shard(1, len(data), files.compute_data_checksum(data))
    writer.layout.write_file(writer.layout.get_staged_path(draft.recording_id, shard.checksum), data)
    return writer.commit_recording(draft, shard, [range(1)] * len(draft.turns), "float32")


@functools.cache
def _encode_frames():
    write_frame_file(buffer := io.BytesIO(), [0], [0.0], np.ones((1, POOL5_SIZE), np.float16), [b"jpeg"])
    return buffer.getvalue()


def build_text_dataset(inputs, output, overrides=None, order=list, **options):
    """Do what `rensou build` does. `order` permutes the tasks. Return the final outcome of each file, by name."""
    layout, input_options, outcomes = DatasetLayout.from_path(output), InputOptions(**options), []
    with lock_dataset(layout):
        settings = resolve_settings(layout, overrides, input_options.reuse)
        prepare_dataset(layout, settings)
        writer = get_writer(layout, create_run_id())
        plan = plan_build([str(path) for path in inputs], layout, settings, input_options)
        for task in order(apply_plan(plan, writer, settings, outcomes.append)):
            if draft := build_draft(task, settings):
                outcomes.append(commit_draft(writer, draft))
            else:
                writer.record_skipped(SkippedInput(task.source, task.recording_id, "no_captions", "No captions."))
                outcomes.append(InputOutcome(task.source.path, "no_captions"))
        outcomes += writer.finish_run(delete_work_directory=True)
    return {outcome.path.rpartition("/")[2]: outcome for outcome in outcomes}


def inject_kill(monkeypatch, operation_index):
    """Make the write operation number `operation_index`, and every later one, raise SimulatedKill."""
    counter = itertools.count()

    def run_or_raise(operation, *arguments):
        if next(counter) >= operation_index:
            raise SimulatedKill
        return operation(*arguments)

    for name in WRITE_OPERATIONS:
        monkeypatch.setattr(files, name, functools.partial(run_or_raise, getattr(files, name)))


def read_plain_pairs(dataset):
    """Return (utterance, response, split) of each pair on disk, as a Parquet reader without Rensou sees them."""
    return [pair for path in sorted(Path(dataset, "pairs").glob("*")) for pair in decode_pairs(path.read_bytes())]


@functools.lru_cache(256)
def decode_pairs(data):
    table = pq.ParquetFile(io.BytesIO(data)).read(["utterance", "response", "split"], use_threads=False)
    return list(zip(*table.to_pydict().values(), strict=True))
