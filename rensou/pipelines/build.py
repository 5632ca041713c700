"""The graph of `rensou build`: the exported transforms, with the planner's tasks in place of MatchRecordings."""

import apache_beam as beam

from rensou.pipelines.planning.incremental import InputStatus
from rensou.pipelines.planning.tasks import RecordingTask
from rensou.pipelines.ptransforms.elements import BuildGraphConfig, ParsedRecording, TaskOutcome
from rensou.pipelines.ptransforms.extract_features import ExtractFeatures
from rensou.pipelines.ptransforms.read_turns import ReadTurns
from rensou.pipelines.ptransforms.write_dataset import WriteDataset
from rensou.schemas.errors import NoCaptionsError, TransientInputError
from rensou.storage.dataset.writing import CommitResult


def add_build_steps(tasks: beam.PCollection, config: BuildGraphConfig) -> list[beam.PCollection]:
    """Return a (recording ID, TaskOutcome) pair for each task. No step waits for all recordings."""
    write_dataset = WriteDataset(config.dataset_path, run_id=config.run_id)
    parsed, unparsed = tasks | ReadTurns(config.settings).with_exception_handling()
    extracted, unextracted = (
        parsed
        | write_dataset.skip_stored_recordings()
        | ExtractFeatures(config.device, config.weights).with_exception_handling()
    )
    committed, uncommitted = extracted | write_dataset.with_exception_handling()
    return [
        committed | "DescribeCommits" >> beam.Map(_describe_commit),
        unparsed | "DescribeReadFailures" >> beam.MapTuple(_describe_failure),
        unextracted | "DescribeExtractFailures" >> beam.MapTuple(_describe_failure),
        uncommitted | "DescribeWriteFailures" >> beam.MapTuple(_describe_failure),
    ]


def _describe_commit(result: CommitResult) -> tuple[str, TaskOutcome]:
    return result.recording_id, TaskOutcome(result.status, result.detail)


def _describe_failure(
    element: RecordingTask | ParsedRecording, error: tuple[type, str, list[str]]
) -> tuple[str, TaskOutcome]:
    task = element.task if isinstance(element, ParsedRecording) else element
    error_class, _, traceback_lines = error
    message = traceback_lines[-1].partition(f": {task.source.path}: ")[2].strip()
    status: InputStatus = "no_captions" if issubclass(error_class, NoCaptionsError) else "failed"
    return task.recording_id, TaskOutcome(status, message, issubclass(error_class, TransientInputError))
