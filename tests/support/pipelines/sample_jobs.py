"""A job without video or models, for tests of the launcher. Workers import this module by name."""

import logging
import os
import signal
import time
from pathlib import Path

from rensou.pipelines.launcher.job_log import open_job_log
from rensou.pipelines.launcher.jobs import Job, run_job
from rensou.schemas.errors import RensouError, UsageError

FRAMES_PER_TASK = 10


def add_sample_steps(tasks, directory):
    import apache_beam as beam

    from rensou.pipelines.ptransforms.options import get_status_reporter

    return tasks | beam.Map(run_sample_task, directory, get_status_reporter(tasks.pipeline))


def run_sample_task(task_id, directory, reporter):
    """Return the worker's PID. The prefix of `task_id` selects a fault."""
    with reporter.track_task(task_id, f"Running {task_id}") as progress:
        for completed in range(FRAMES_PER_TASK + 1):
            progress.report("frames", completed, FRAMES_PER_TASK)
        marker = Path(directory, f"{task_id}.started")
        is_first_attempt = not marker.exists()
        marker.touch()
        logging.getLogger("library").warning("Warning from %s", task_id)
        match task_id.partition("-")[0]:
            case "error":
                raise KeyError("列")
            case "fatal":
                raise RensouError("The 出力 is not writable.")
            case "usage":
                raise UsageError("`device=cuda:9` does not exist.")
            case "kill" if is_first_attempt:
                os.kill(os.getpid(), signal.SIGKILL)
            case "block" if is_first_attempt:
                time.sleep(3600)
        return task_id, os.getpid()


class RecordingObserver:
    def __init__(self):
        self.messages, self.frame_counts, self.finished_sizes = [], [], []

    def on_progress(self, progress):
        self.frame_counts.append(progress.completed["frames"])
        self.finished_sizes.append(progress.finished_size)

    def on_message(self, message):
        self.messages.append(message)


def run_sample_job(directory, task_ids, profile, observer=None, **job_fields):
    tasks = {task_id: task_id for task_id in task_ids}
    graph = f"{__name__}:add_sample_steps"
    job = Job(f"rensou sample {directory}", graph, str(directory), tasks, int, f"{directory}/_work", **job_fields)
    with open_job_log(f"{directory}/_logs", "sample") as log:
        return run_job(job, profile, observer or RecordingObserver(), log)


def read_job_logs(directory):
    return "".join(path.read_text() for path in sorted(Path(directory, "_logs").iterdir()))
