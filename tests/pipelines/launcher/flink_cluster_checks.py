"""Tests that need a running cluster. test_runners.py runs this file under deploy/flink_cluster.py.

They share the cluster, and the last one kills a TaskManager.
"""

import json
import os
import re
import signal
import subprocess
import sys
import time

import psutil
import pytest
import requests

from rensou.pipelines.launcher.flink_client import FlinkClient
from rensou.pipelines.launcher.profiles import load_profile
from rensou.schemas.errors import RensouError
from tests.support.commands import run_build
from tests.support.media.recordings import read_all_tables
from tests.support.pipelines.builds import (
    USER_PIPELINE,
    assert_all_exit,
    start_build,
    wait_until,
    write_distinct_recordings,
)
from tests.support.pipelines.sample_jobs import read_job_logs, run_sample_job

CLIENT = FlinkClient("http://localhost:8081")
JAR_FLAG = f"--flink_job_server_jar={os.environ.get('RENSOU_FLINK_JAR')}"
FLAGS = ["--profile=flink", JAR_FLAG]


def find_cluster_processes(argument):
    """Return the descendants of flink_cluster.py, which is this process's parent, that have `argument`."""
    processes = psutil.Process().parent().children(recursive=True)
    return [process for process in processes if argument in " ".join(process.as_dict(["cmdline"], [])["cmdline"])]


def get_json(path):
    return requests.get(f"{CLIENT.url}/v1/{path}", timeout=60).json()


def find_job_ids(text):
    return re.findall(r"Flink job (\w+), parallelism", text)


@pytest.fixture(autouse=True)
def check_cluster_is_clean():
    yield
    assert not get_json("jars")["files"]
    assert not CLIENT.get_overview().jobs_running
    assert_all_exit(find_cluster_processes("rensou.pipelines.worker_pool")[0].children(recursive=True))


def test_fault_free_build_uses_both_task_managers_once(reference_build, tmp_path):
    input_directory, expected = reference_build
    summary = run_build(input_directory, "-o", tmp_path, *FLAGS)
    exit_time = time.time()
    assert read_all_tables(tmp_path) == expected
    [job_id] = find_job_ids(summary["stderr"])
    job = get_json(f"jobs/{job_id}")
    assert (job["name"], job["state"]) == (f"rensou build {tmp_path}", "FINISHED")
    assert max(vertex["parallelism"] for vertex in job["vertices"]) == CLIENT.get_overview().slots_total
    assert not CLIENT.get_stack_trace(job_id)
    assert len(set(re.findall(r"(\S+) rensou\S+ extract_span: ", read_job_logs(tmp_path)))) == 2
    print(f"The launcher exited {exit_time - job['end-time'] / 1000:.1f} s after the job.")


def test_first_of_200_recordings_is_committed_early_and_sigint_cancels_job(tmp_path):
    write_distinct_recordings(tmp_path / "in", 200)
    process = start_build(tmp_path / "in", tmp_path / "out", *FLAGS)
    wait_until(process, lambda: list(tmp_path.glob("out/recordings/*")))
    demuxed_count = len(list(tmp_path.glob("out/_work/*/parsed-*"))) + 1
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait() == 130
    [job_id] = find_job_ids(process.stderr.read())
    assert CLIENT.get_job_state(job_id) == "CANCELED"
    print(f"{demuxed_count} of 200 recordings were demuxed at the first commit.")
    assert demuxed_count < 100


def test_killed_launcher_leaves_no_job(reference_build, tmp_path):
    process = start_build(reference_build[0], tmp_path, *FLAGS)
    [job_id] = next(job_ids for line in process.stderr if (job_ids := find_job_ids(line)))
    children = process.children(recursive=True)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    assert_all_exit(children)
    assert CLIENT.get_job_state(job_id) == "CANCELED"


def test_user_pipeline_matches_build(reference_build, tmp_path):
    input_directory, expected = reference_build
    flags = [*load_profile("flink").flags, JAR_FLAG, "--runner=rensou.pipelines.FlinkRestRunner"]
    arguments = [input_directory, tmp_path / "out", *flags, f"--temp_location={tmp_path / 'temp'}"]
    counters = dict(json.loads(subprocess.check_output([sys.executable, "-c", USER_PIPELINE, *arguments])))
    assert read_all_tables(tmp_path / "out") == expected
    assert (counters["done"], counters["skipped_rebroadcast"], counters["frames"]) == (4, 1, len(expected["frames"]))


def test_worker_error_is_named_and_logged_with_traceback(tmp_path, monkeypatch):
    monkeypatch.setattr("rensou.pipelines.launcher.jobs.MAX_FAILED_ATTEMPTS", 1)
    monkeypatch.setattr("rensou.pipelines.launcher.jobs._JobMonitor.count_completed_work", lambda _: 0)
    profile = load_profile("flink", None, [JAR_FLAG, "--parallelism=1"])
    with pytest.raises(RensouError, match=r"KeyError: .列.*Log: "):
        run_sample_job(tmp_path, ["error"], profile)
    assert 'raise KeyError("列")' in read_job_logs(tmp_path)
    with pytest.raises(RensouError, match=r"^The 出力 is not writable\. Log: "):
        run_sample_job(tmp_path, ["fatal"], profile)


def test_missing_worker_pool_is_named(tmp_path):
    profile = load_profile("flink", None, [JAR_FLAG, "--environment_config=localhost:50001"])
    with pytest.raises(RensouError, match="cannot reach a worker pool at localhost:50001"):
        run_sample_job(tmp_path, ["a"], profile)


def test_killed_task_manager_gives_same_rows_and_totals(reference_build, tmp_path):
    input_directory, expected = reference_build
    process = start_build(input_directory, tmp_path, *FLAGS)
    wait_until(process, lambda: list(tmp_path.glob("_work/*/span-*")) or list(tmp_path.glob("frames/*")))
    find_cluster_processes("TaskManagerRunner")[-1].kill()
    assert process.wait() == 0
    messages = process.stderr.read()
    parallelisms = list(map(int, re.findall(r"parallelism (\d+)", messages)))
    assert parallelisms[-1] == parallelisms[0] // 2, messages
    assert read_all_tables(tmp_path) == expected
    frame_counts = list(map(int, re.findall(r"(\d+) frames", messages)))
    assert frame_counts == sorted(frame_counts)
    assert max(frame_counts) <= len(expected["frames"]) * 5 / 4  # one of the five inputs is a rebroadcast
