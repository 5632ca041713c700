"""Progress display: a live bar on a terminal, and periodic log lines otherwise."""

import sys
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from rensou.cli.console import get_stderr_console, log_message, sanitise_text
from rensou.cli.formatting import format_duration, format_size
from rensou.training.interfaces import ProgressReporter

if TYPE_CHECKING:
    from rich.progress import Progress

    from rensou.pipelines.launcher.progress import JobProgress
    from rensou.pipelines.planning.incremental import InputOutcome

_LOG_INTERVAL_SECONDS = 10.0
_FIRST_LOG_DELAY_SECONDS = 1.0  # long enough to measure a rate for the remaining-time estimate
_STATUS_STYLES = {"failed": "red", "moved": None, "copy": None, "rebroadcast": None}


class ProgressDisplay(ProgressReporter):
    """Displays one stage at a time. Nothing is drawn before the first progress report."""

    def __init__(self) -> None:
        self._bar: Progress | None = None
        self._stage = ""
        self._first_sample: tuple[float, float] | None = None  # (time, completed) at the stage's first progress
        self._next_log_time = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear_bar()

    def report_progress(self, stage: str, completed: float, total: float, detail: str) -> None:
        now, completed = time.monotonic(), min(completed, total)
        if stage != self._stage:
            self._stage, self._first_sample = stage, None
        self._next_log_time = self._next_log_time or now + _FIRST_LOG_DELAY_SECONDS
        if completed and not self._first_sample:
            self._first_sample = now, completed
        if self._first_sample and completed > self._first_sample[1]:
            rate = (completed - self._first_sample[1]) / (now - self._first_sample[0])
            detail += f", {format_duration((total - completed) / rate)} left"
        if sys.stderr.isatty():
            self._bar = self._bar or _start_bar()
            task_id = self._bar.task_ids[0]
            self._bar.update(task_id, description=stage, completed=completed, total=total or 1, detail=detail)
        elif now >= self._next_log_time:
            self._next_log_time = now + _LOG_INTERVAL_SECONDS
            log_message(f"{stage}: {completed / (total or 1):.0%}, {detail}")

    def log_message(self, message: str) -> None:
        log_message(message)

    def clear_bar(self) -> None:
        """Remove the bar from the terminal, so that a result can be printed."""
        if self._bar:
            self._bar.stop()
            self._bar = None


def _start_bar() -> "Progress":
    from rich.progress import BarColumn, Progress, TaskProgressColumn

    columns = ("{task.description}", BarColumn(24), TaskProgressColumn(), "{task.fields[detail]}")
    bar = Progress(*columns, console=get_stderr_console(), transient=True, refresh_per_second=4, redirect_stdout=False)
    bar.add_task("", detail="")
    bar.start()
    return bar


class JobProgressDisplay(ProgressDisplay):
    """Displays a Beam job as `stage`. `task_noun` is the plural name of its tasks."""

    def __init__(self, stage: str, task_noun: str = "recordings") -> None:
        super().__init__()
        self._job_stage, self._task_noun = stage, task_noun

    def on_message(self, message: str) -> None:
        log_message(message)

    def on_progress(self, progress: "JobProgress") -> None:
        details = [f"{progress.finished_task_count:,}/{progress.task_count:,} {self._task_noun}"]
        if byte_count := progress.completed["bytes"]:
            details.append(f"{format_size(byte_count)} read")
        if frame_count := progress.completed["frames"]:
            details.append(f"{frame_count:,} frames")
        self.report_progress(self._job_stage, progress.finished_size, progress.total_size, ", ".join(details))


class BuildProgressDisplay(JobProgressDisplay):
    def on_outcome(self, outcome: "InputOutcome") -> None:
        if outcome.detail:
            log_message(f"{outcome.path}: {outcome.detail}", _STATUS_STYLES.get(outcome.status, "yellow"))


class TrainingProgressDisplay(ProgressDisplay):
    def report_stage_result(self, stage: str, seconds: float, metrics: Mapping[str, Any]) -> None:
        self.clear_bar()
        summary = ", ".join(
            f"{name.replace('_', ' ')} {_format_metric(value)}" for name, value in metrics.items() if value is not None
        )
        print(f"{stage:<11}{format_duration(seconds)}  {sanitise_text(summary)}", flush=True)


def _format_metric(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float) and abs(value) < 1000:
        return f"{value:.4g}"
    return f"{value:,.0f}" if isinstance(value, int | float) else str(value)
