"""Fault injection with real processes. RENSOU_KILLS sets the kill count of the first test; use 50 for a long run."""

import contextlib
import itertools
import os
import random
import resource
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from rensou.pipelines.workers import pools, span_tasks
from tests.support.commands import COMMAND, run_build
from tests.support.media.recordings import (
    assert_referential_integrity,
    read_all_tables,
    read_table_rows,
    write_recording,
)
from tests.support.pipelines import decoder_faults
from tests.support.pipelines.builds import assert_all_exit, start_build, wait_until


def has_parsed_recordings(output_directory):
    return any(name.startswith("parsed-") for _, _, names in os.walk(output_directory) for name in names)


def test_build_resumes_after_sigkill_without_data_loss(reference_build, tmp_path):
    input_directory, expected = reference_build
    rng, remaining_kills = random.Random(7), int(os.environ.get("RENSOU_KILLS", "3"))
    for iteration in itertools.count():
        output_directory = tmp_path / str(iteration)
        while remaining_kills:
            process = start_build(input_directory, output_directory)
            if rng.random() < 0.8:  # usually skip start-up, which dominates a small build and writes little
                while process.poll() is None and not any(output_directory.glob("_work/*/*/messages/*")):
                    time.sleep(0.01)
            with contextlib.suppress(psutil.TimeoutExpired):
                assert process.wait(rng.uniform(0, 2.5)) == 0
                break
            children = process.children(recursive=True)
            os.killpg(process.pid, signal.SIGKILL) if rng.random() < 0.5 else process.kill()
            process.wait()
            assert_all_exit(children)
            assert_referential_integrity(output_directory)
            remaining_kills -= 1
        run_build(input_directory, "-o", output_directory)
        assert read_all_tables(output_directory) == expected
        if not remaining_kills:
            break


def test_sigint_keeps_finished_spans_and_build_opens_no_port(reference_build, cli, tmp_path, extracted_batch_sizes):
    input_directory, expected = reference_build
    process = start_build(input_directory, tmp_path)
    wait_until(process, lambda: has_parsed_recordings(tmp_path))
    children = process.children(recursive=True)
    assert not [connection for member in [process, *children] for connection in member.net_connections("inet")]
    wait_until(process, lambda: list(tmp_path.glob("_work/*/span-*")) or list(tmp_path.glob("frames/*")))
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait() == 130
    assert "Traceback" not in process.stderr.read()
    assert_all_exit(children)

    cli("build", input_directory, "-o", tmp_path)
    assert sum(extracted_batch_sizes) < len(expected["frames"])
    assert read_all_tables(tmp_path) == expected


def test_killed_driver_process_is_restarted(reference_build, tmp_path):
    input_directory, expected = reference_build
    process = start_build(input_directory, tmp_path)
    wait_until(process, lambda: has_parsed_recordings(tmp_path))
    process.children()[0].kill()
    assert process.wait() == 0
    assert "terminated with SIGKILL" in process.stderr.read()
    assert read_all_tables(tmp_path) == expected


def test_full_disk_is_reported_without_marking_inputs_failed(reference_build, cli, tmp_path):
    input_directory, expected = reference_build

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    result = subprocess.run(
        [*COMMAND, "build", input_directory, "-o", tmp_path], capture_output=True, preexec_fn=limit_file_size
    )
    assert result.returncode == 1
    assert b"free space" in result.stderr
    assert b"Traceback" not in result.stderr
    assert_referential_integrity(tmp_path)
    cli("build", input_directory, "-o", tmp_path)
    assert read_all_tables(tmp_path) == expected


def test_decoder_crash_or_timeout_fails_only_that_file(fake_vgg16, cli, tmp_path, monkeypatch):
    for seed, name in enumerate(["crash-on-any", "hang-on-any", "valid"]):
        write_recording(tmp_path / "in" / f"{name}.ts", seed, caption_duration=2)
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
        patch.setattr(span_tasks, "decode_to_memory", decoder_faults.fail_midway)
        patch.setattr(pools, "_DECODER_POOL", pools.DecoderPool())
        messages = cli("build", tmp_path / "in", "-o", tmp_path / "out", "--timeout", "10", status=1).err
    assert "crash-on-any.ts: The file crashed the decoder (SIGSEGV)" in messages
    assert "hang-on-any.ts: The decoder timed out after 10 s; remux the file, or increase --timeout." in messages
    assert [row["path"] for row in read_table_rows(tmp_path / "out", "recordings")] == [
        str(tmp_path / "in" / "valid.ts")
    ]

    cli("build", tmp_path / "in", "-o", tmp_path / "out", "--retry-failed")
    cli("build", tmp_path / "in", "-o", tmp_path / "reference")
    assert read_all_tables(tmp_path / "out") == read_all_tables(tmp_path / "reference")


@pytest.mark.parametrize("change", ["modified", "moved"])
def test_file_changed_during_build_is_deferred_to_next_run(cli, tmp_path, monkeypatch, change):
    from rensou.pipelines.ptransforms import extract_features

    source, check_source = write_recording(tmp_path / "in" / "a.ts"), extract_features.check_source_exists
    moved_path = tmp_path / "moved.ts"

    def modify_and_check_source(path):
        source.rename(moved_path) if change == "moved" else os.utime(source, (0, 0))
        check_source(path)

    with monkeypatch.context() as patch:
        patch.setattr(extract_features, "check_source_exists", modify_and_check_source)
        cli("build", source, "-o", tmp_path / "out", status=int(change == "moved"))
    assert not read_table_rows(tmp_path / "out", "recordings")
    if change == "moved":
        moved_path.rename(source)
    assert cli("build", source, "-o", tmp_path / "out", "--json").json["done"] == 1
