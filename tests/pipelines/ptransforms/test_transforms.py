"""The exported transforms in a user's pipeline, without the launcher."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.metrics import MetricsFilter
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.typehints import TypeCheckError

from rensou.pipelines import DatasetSettings, ExtractFeatures, MatchRecordings, ReadTurns, WriteDataset
from rensou.pipelines.ptransforms import read_turns, write_dataset
from rensou.pipelines.ptransforms.parsing import split_frame_indices
from rensou.pipelines.workers.features import FeatureWorker
from rensou.schemas.errors import InputError, NoCaptionsError, RensouError, UsageError
from rensou.storage.io.cpu import get_cpu_count
from tests.support.media.recordings import (
    generate_lines,
    read_all_tables,
    read_table_rows,
    write_recording,
    write_subtitles,
)
from tests.support.pipelines.builds import USER_PIPELINE, write_distinct_recordings

LONG_SETTINGS = DatasetSettings(fps=30, thumbnails=False)  # 600 frames, in three spans, of `long_recording`


@pytest.fixture(scope="module")
def long_recording(tmp_path_factory):
    return write_recording(tmp_path_factory.mktemp("long") / "long.ts", caption_duration=5)


def create_pipeline(**options):
    return beam.Pipeline("FnApiRunner", PipelineOptions([], **options))


def run_pipeline(source, output_directory, settings=None, **options):
    with create_pipeline(**options) as pipeline:
        _ = (
            pipeline
            | MatchRecordings(source)
            | ReadTurns(settings)
            | ExtractFeatures()
            | WriteDataset(output_directory)
        )
    return query_metrics(pipeline)


def query_metrics(pipeline, kind="counters"):
    results = pipeline.result.metrics().query(MetricsFilter().with_namespace("rensou"))[kind]
    return {result.key.metric.name: result.result for result in results}


def convert_summary_to_counters(summary):
    counters = {name: summary[name] for name in ("done", "failed", "turns", "pairs", "frames") if summary[name]}
    counters |= {f"skipped_{reason}": count for reason, count in summary["skipped_because"].items()}
    return counters | {f"dropped_{reason}": count for reason, count in summary["dropped"].items()}


def test_example_on_default_runner_matches_build(reference_build, namespace_prefix, cli, tmp_path):
    """The namespace stops the default runner from downloading Prism. RENSOU_PRISM names a local copy."""
    input_directory = shutil.copytree(reference_build[0], tmp_path / "in")
    shutil.copy2(input_directory / "1.ts", input_directory / "copy.ts")
    write_recording(input_directory / "silent.ts", texts=[])
    summary = cli("build", input_directory, "-o", tmp_path / "expected", "--json").json
    assert summary["skipped_because"] == {"copy": 1, "no_captions": 1, "rebroadcast": 1}

    (tmp_path / "temp").mkdir()
    flags = [f"--prism_location={path}", "--runner=PrismRunner"] if (path := os.environ.get("RENSOU_PRISM")) else []
    command = [*namespace_prefix, sys.executable, "-c", USER_PIPELINE, input_directory, tmp_path / "out", *flags]
    counters = dict(json.loads(subprocess.check_output(command, env=os.environ | {"TMPDIR": str(tmp_path / "temp")})))
    assert read_all_tables(tmp_path / "out") == read_all_tables(tmp_path / "expected")
    assert counters.pop("bytes_read") > 0
    assert counters.pop("frames_extracted") >= summary["frames"]
    assert counters == convert_summary_to_counters(summary)
    assert not list((tmp_path / "temp").glob("rensou-*"))
    cli("verify", tmp_path / "out")
    assert cli("build", input_directory, "-o", tmp_path / "out", "--json").json["done"] == 0


def test_elements_are_filtered_before_extraction_and_steps_are_timed(fake_vgg16, tmp_path):
    write_recording(tmp_path / "in" / "short.ts", 1, generate_lines(1, 2))
    kept_path = str(write_recording(tmp_path / "in" / "kept.ts", 2, genre="drama"))
    with create_pipeline() as pipeline:
        parsed = pipeline | MatchRecordings(tmp_path / "in", split="test") | ReadTurns()
        kept = parsed | beam.Filter(lambda recording: len(recording.pairs) == 3)
        fields = kept | beam.Map(lambda recording: (recording.path, recording.metadata.programme.genre))
        assert_that(fields, equal_to([(kept_path, "drama")]), label="Fields")
        results = kept | ExtractFeatures() | WriteDataset(tmp_path / "out")
        assert_that(results | beam.Map(lambda result: (result.path, result.status)), equal_to([(kept_path, "built")]))
    assert [(row["path"], row["split"]) for row in read_table_rows(tmp_path / "out", "recordings")] == [
        (kept_path, "test")
    ]
    timer_counts = {name: timer.count for name, timer in query_metrics(pipeline, "distributions").items()}
    expected = {"read_turns": 2, "extract_span": 1, "extract_features": 1, "write_dataset": 1}
    assert timer_counts == {f"{name}_msecs": count for name, count in expected.items()}


def test_bad_input_fails_pipeline_unless_it_goes_to_dead_letters(fake_vgg16, tmp_path):
    write_recording(tmp_path / "in" / "good.ts")
    write_recording(tmp_path / "in" / "silent.ts", texts=[])
    (tmp_path / "in" / "notes.mp4").write_text("not a video " * 100)
    with pytest.raises(InputError, match=r"notes\.mp4: .*not a video"):
        run_pipeline(tmp_path / "in" / "notes.mp4", tmp_path / "failed")

    with create_pipeline() as pipeline:
        tasks, unmatched = pipeline | MatchRecordings(tmp_path / "in", tmp_path / "typo.ts").with_exception_handling()
        parsed, unparsed = tasks | ReadTurns().with_exception_handling()
        written = parsed | ExtractFeatures() | WriteDataset(tmp_path / "out").with_exception_handling()
        assert_that(unmatched | beam.MapTuple(lambda _, error: "typo.ts" in error[1]), equal_to([True]), label="Match")
        assert_that(
            unparsed | beam.MapTuple(lambda task, error: (task.source.path.rpartition("/")[2], error[0])),
            equal_to([("notes.mp4", InputError), ("silent.ts", NoCaptionsError)]),
            label="Read",
        )
        assert_that(written.good | beam.Map(lambda result: result.status), equal_to(["built"]), label="Write")


def test_missing_step_is_a_type_error_at_construction(tmp_path):
    parsed = create_pipeline() | MatchRecordings(tmp_path) | ReadTurns()
    with pytest.raises(TypeCheckError, match="ExtractedRecording"):
        _ = parsed | WriteDataset(tmp_path / "out")


def test_other_settings_or_foreign_directory_are_rejected(fake_vgg16, tmp_path):
    run_pipeline(write_recording(tmp_path / "a.ts"), tmp_path / "out")
    source = write_recording(tmp_path / "b.ts", 1)
    with pytest.raises(UsageError, match="fps"):
        run_pipeline(source, tmp_path / "out", DatasetSettings(fps=1))
    with pytest.raises(UsageError, match="not a dataset"):
        run_pipeline(source, tmp_path)
    assert len(read_table_rows(tmp_path / "out", "recordings")) == 1


def test_stored_recordings_skip_extraction(fake_vgg16, tmp_path):
    counters = []
    for seed in range(2):
        write_recording(tmp_path / "in" / f"{seed}.ts", seed)
        with create_pipeline() as pipeline:
            write = WriteDataset(tmp_path / "out")
            parsed = pipeline | MatchRecordings(tmp_path / "in") | ReadTurns()
            _ = parsed | write.skip_stored_recordings() | ExtractFeatures() | write
        counters.append(query_metrics(pipeline))
    assert (counters[1]["done"], counters[1]["skipped_unchanged"]) == (1, 1)
    assert counters[1]["frames_extracted"] == counters[0]["frames_extracted"]


@pytest.mark.skipif(get_cpu_count() < 2, reason="requires two cores")
def test_spans_of_one_recording_run_concurrently(fake_vgg16, long_recording, tmp_path, monkeypatch):
    barrier, write_span = threading.Barrier(2, timeout=60), FeatureWorker.write_span

    def wait_and_write(worker, path, span, *arguments):
        if span.frames[0] < 300:  # the first two spans
            barrier.wait()
        return write_span(worker, path, span, *arguments)

    monkeypatch.setattr(FeatureWorker, "write_span", wait_and_write)
    assert run_pipeline(long_recording, tmp_path, LONG_SETTINGS)["frames"] > 480


@pytest.mark.parametrize("distribute_spans", [False, True])
def test_failed_run_loses_one_span(fake_vgg16, long_recording, tmp_path, monkeypatch, distribute_spans):
    options = {"temp_location": str(tmp_path / "temp"), "rensou_distribute_spans": distribute_spans}
    write_span, failed_spans = FeatureWorker.write_span, []

    def fail_last_span(worker, path, span, *arguments):
        if span.frames[0] > 300:
            failed_spans.append(span)
            raise RensouError("The GPU failed.")
        return write_span(worker, path, span, *arguments)

    with monkeypatch.context() as patch, pytest.raises(RensouError, match="GPU failed"):
        patch.setattr(FeatureWorker, "write_span", fail_last_span)
        run_pipeline(long_recording, tmp_path / "out", LONG_SETTINGS, **options)
    counters = run_pipeline(long_recording, tmp_path / "out", LONG_SETTINGS, **options)
    assert counters["frames_extracted"] == len(failed_spans[0].frames)
    assert "bytes_read" not in counters
    frames = read_table_rows(tmp_path / "out", "frames")
    assert [row["frame"] for row in frames] == list(range(frames[0]["frame"], frames[0]["frame"] + counters["frames"]))
    grey_levels = [np.frombuffer(row["pool5"], np.float16)[0] for row in frames]
    assert grey_levels == pytest.approx([row["time"] * 10 for row in frames], abs=4)
    assert not list((tmp_path / "temp").iterdir())


def test_shard_staged_by_next_commit_is_not_deleted(fake_vgg16, tmp_path, monkeypatch):
    commit, staged_paths = write_dataset.commit_extracted_recording, []

    def commit_and_stage(layout, writer, recording):
        result = commit(layout, writer, recording)
        staged_paths.append(layout.get_staged_path(recording.recording_id, "checksum"))
        layout.write_file(staged_paths[0], b"pairs")  # as a commit that takes one of its passages does
        return result

    monkeypatch.setattr(write_dataset, "commit_extracted_recording", commit_and_stage)
    run_pipeline(write_recording(tmp_path / "a.ts"), tmp_path / "out", temp_location=str(tmp_path / "out" / "_work"))
    assert [path.name for path in tmp_path.glob("out/_work/*/staged-*")] == ["staged-checksum"]


def test_distributed_span_failure_goes_to_dead_letters_once(fake_vgg16, long_recording, tmp_path, monkeypatch):
    def reject_span(*_):
        raise InputError("The file crashed the decoder.")

    monkeypatch.setattr(FeatureWorker, "write_span", reject_span)
    extract = ExtractFeatures(distribute_spans=True).with_exception_handling()
    with pytest.raises(UsageError, match="requires --temp_location"):
        _ = create_pipeline() | MatchRecordings(long_recording) | ReadTurns() | extract
    with create_pipeline(temp_location=str(tmp_path)) as pipeline:
        _, failed = pipeline | MatchRecordings(long_recording) | ReadTurns(LONG_SETTINGS) | extract
        assert_that(failed | beam.MapTuple(lambda recording, _: recording.path), equal_to([str(long_recording)]))
    assert query_metrics(pipeline)["failed"] == 1


@pytest.mark.parametrize("frame_count", [0, 1, 240, 241, 481, 7200, 7201])
def test_spans_are_balanced_whole_row_groups(frame_count):
    spans = split_frame_indices(np.arange(frame_count))
    sizes = [len(span) for span in spans]
    assert [frame for span in spans for frame in span] == list(range(frame_count))
    assert len(spans) == -(-frame_count // 240)
    assert all(max(sizes) - 32 < size <= 240 for size in sizes)
    assert not any(size % 16 for size in sizes[:-1])


@pytest.mark.parametrize("uses_launcher", [False, True])
def test_first_of_200_recordings_is_committed_before_half_are_demuxed(
    fake_vgg16, cli, tmp_path, monkeypatch, uses_launcher
):
    write_distinct_recordings(tmp_path / "in", 200)
    started_paths, started_counts = [], []
    commit = write_dataset.commit_extracted_recording

    def commit_and_stop(*arguments):
        commit(*arguments)
        started_counts.append(len(started_paths))
        raise RensouError("Stopped by the test.")

    def record_start(path):
        if started_counts:
            raise RensouError("Stopped by the test.")
        started_paths.append(path)

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(read_turns, "check_source_exists", record_start)
    monkeypatch.setattr(write_dataset, "commit_extracted_recording", commit_and_stop)
    if uses_launcher:
        assert (
            "Stopped" in cli("build", tmp_path / "in", "-o", tmp_path / "out", "--direct_num_workers=4", status=1).err
        )
    else:
        with pytest.raises(RensouError, match="Stopped"):
            run_pipeline(tmp_path / "in", tmp_path / "out")
    assert 1 <= started_counts[0] <= 4
    assert read_table_rows(tmp_path / "out", "recordings")


def test_sidecar_of_earlier_recording_is_refused(fake_vgg16, tmp_path):
    path, output_directory = write_recording(tmp_path / "in" / "news.ts"), tmp_path / "out"
    write_subtitles(sidecar := path.with_suffix(".ja.vtt"), generate_lines(5))
    run_pipeline(path, output_directory)
    tables = read_all_tables(output_directory)
    write_recording(path, seed=1)
    with create_pipeline() as pipeline:
        write = WriteDataset(output_directory).with_exception_handling()
        parsed = pipeline | MatchRecordings(path) | ReadTurns()
        _, refused = parsed | write.skip_stored_recordings() | ExtractFeatures() | write
        expected = f"{sidecar} belongs to an earlier recording"
        assert_that(refused | beam.MapTuple(lambda _, error: expected in error[1]), equal_to([True]))
    assert read_all_tables(output_directory) == tables

    sidecar.unlink()
    run_pipeline(path, output_directory)
    texts = [row["text"] for row in read_table_rows(output_directory, "turns")]
    assert sorted(texts) == sorted(generate_lines(5) + generate_lines(1))
