import re
from pathlib import Path

import pytest

from rensou.pipelines.launcher import job_log
from rensou.pipelines.launcher.profiles import load_profile
from rensou.pipelines.launcher.progress import ProgressTracker
from rensou.pipelines.status import ProgressMessage, StatusReporter
from rensou.schemas.errors import RensouError, UsageError
from tests.support.pipelines.sample_jobs import FRAMES_PER_TASK, RecordingObserver, read_job_logs, run_sample_job

SERIAL_PROFILE = load_profile(extra_flags=["--direct_num_workers=1"])


def test_killed_driver_is_resubmitted_without_finished_tasks(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[3]))
    observer = RecordingObserver()
    results = run_sample_job(tmp_path, ["a", "kill", "b"], SERIAL_PROFILE, observer)
    assert results["a"] != results["kill"] == results["b"]
    [message] = observer.messages
    assert "terminated with SIGKILL" in message
    assert observer.finished_sizes == sorted(observer.finished_sizes)
    assert observer.finished_sizes[-1] == pytest.approx(3)
    assert observer.frame_counts[-1] == 3 * FRAMES_PER_TASK
    assert re.findall(r"Running (\w+)", read_job_logs(tmp_path)) == ["a", "kill", "kill", "b"]


def test_repeated_failure_names_cause_and_log_with_traceback(in_process_driver, tmp_path):
    with pytest.raises(RensouError, match=r"failed 3 times without progress \(KeyError: .列") as error_info:
        run_sample_job(tmp_path, ["error"], SERIAL_PROFILE)
    log_text = Path(str(error_info.value).rpartition("Log: ")[2]).read_text()
    assert 'raise KeyError("列")' in log_text
    assert "WARNING" in next(line for line in log_text.splitlines() if "Warning from error" in line)


@pytest.mark.parametrize(
    ("task_id", "error_class", "pattern"),
    [
        ("fatal", RensouError, r"^The 出力 is not writable\. Log: \S+\.log$"),
        ("usage", UsageError, r"^`device=cuda:9` does not exist\.$"),
    ],
)
def test_rensou_error_is_raised_without_resubmission(in_process_driver, tmp_path, task_id, error_class, pattern):
    observer = RecordingObserver()
    with pytest.raises(error_class, match=pattern):
        run_sample_job(tmp_path, [task_id], SERIAL_PROFILE, observer)
    assert not observer.messages


def test_repeated_progress_is_counted_once():
    tracker = ProgressTracker({"long": 300, "short": 100})
    for _ in range(2):
        for part, completed in [("first", 0), ("second", 0), ("first", 40), ("first", 60)]:
            tracker.update_counts(ProgressMessage("long", "frames", part, completed, 60))
    assert (tracker.progress.completed["frames"], tracker.progress.finished_size) == (60, 150)
    tracker.finish_task("long")
    tracker.update_counts(ProgressMessage("long", "frames", "second", 60, 60))
    assert (tracker.progress.finished_task_count, tracker.progress.finished_size) == (1, 300)


def test_worker_without_access_to_status_queue_fails(tmp_path):
    with pytest.raises(RensouError, match="mount the output"), StatusReporter(f"{tmp_path}/x").track_task("a", "A"):
        pass


def test_oldest_logs_of_same_command_are_deleted(tmp_path, monkeypatch):
    monkeypatch.setattr(job_log, "MAX_LOG_COUNT", 2)
    for name in ("build-2020.log", "build-2021.log", "embed-2019.log"):
        (tmp_path / name).touch()
    with job_log.open_job_log(str(tmp_path), "build") as log:
        assert {path.name for path in tmp_path.iterdir()} == {"build-2021.log", "embed-2019.log", Path(log.path).name}
