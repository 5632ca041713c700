"""The dead-letter output, metrics and error handling that all of Rensou's transforms share."""

import contextlib
import copy
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import apache_beam as beam
from apache_beam.metrics import Metrics

from rensou.pipelines.planning.tasks import RecordingTask
from rensou.pipelines.status import StatusReporter, TaskProgress
from rensou.schemas.errors import InputError, NoCaptionsError, RensouError, TransientInputError
from rensou.storage.io import files

METRICS_NAMESPACE = "rensou"


class DeadLetterOutputs(NamedTuple):
    good: beam.PCollection
    bad: beam.PCollection  # (element, (exception class, repr of the exception, traceback lines)), as in Beam


class RecordingTransform(beam.PTransform):  # type: ignore[misc]
    """A transform in which an unusable input fails the pipeline, unless `with_exception_handling` is called."""

    exception_handling: dict[str, Any] | None = None

    def with_exception_handling(self, exc_class: Any = InputError, **options: Any) -> Self:
        """Return a transform with the outputs (good, bad), as `ParDo.with_exception_handling` does.

        Args:
            exc_class: The exceptions that go to `bad`. By default these are the errors of a single input, so that a
                full disk or a failed GPU still fails the pipeline.
            **options: Other arguments of `ParDo.with_exception_handling`, such as `threshold` and `error_handler`.
        """
        transform = copy.copy(self)
        transform.exception_handling = {"exc_class": exc_class, **options}
        return transform

    def apply_fallible_step(
        self,
        pcollection: beam.PCollection,
        dofn: beam.DoFn,
        add_next_steps: Callable[[beam.PCollection], beam.PCollection] = lambda output: output,
    ) -> beam.PCollection | DeadLetterOutputs:
        """Apply `dofn` with any exception handling, and then `add_next_steps` to its main output."""
        step = beam.ParDo(dofn)
        if self.exception_handling is not None:
            step = step.with_exception_handling(**self.exception_handling)
        output = pcollection | step
        if isinstance(output, beam.PCollection):
            return add_next_steps(output)
        good, bad = output
        return DeadLetterOutputs(add_next_steps(good), bad)


def increment_counter(name: str, count: int = 1) -> None:
    Metrics.counter(METRICS_NAMESPACE, name).inc(count)


def record_duration(name: str, seconds: float) -> None:
    Metrics.distribution(METRICS_NAMESPACE, f"{name}_msecs").update(round(seconds * 1000))


@contextlib.contextmanager
def count_input_errors(path: str) -> Iterator[None]:
    """Count an InputError, and prefix its message with `path`."""
    try:
        yield
    except InputError as error:
        increment_counter("skipped_no_captions" if isinstance(error, NoCaptionsError) else "failed")
        raise type(error)(f"{path}: {error}") from error


@contextlib.contextmanager
def track_step(reporter: StatusReporter, task: RecordingTask, step_name: str) -> Iterator[TaskProgress]:
    """Log, time and count the errors of one step on one recording."""
    start_time = time.monotonic()
    with (
        count_input_errors(task.source.path),
        reporter.track_task(task.recording_id, f"{step_name}: {task.source.path}") as progress,
    ):
        yield progress
    record_duration(step_name, time.monotonic() - start_time)


def check_source_exists(path: str) -> None:
    if files.stat_file(path):
        return
    directory = path.rpartition("/")[0]
    if not files.is_directory(directory):
        raise RensouError(f"A worker cannot access {directory}: mount the inputs at the same path on every worker.")
    raise TransientInputError("The file was moved or deleted during the run.")
