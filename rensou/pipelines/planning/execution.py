"""Executes the parts of a plan that need no video: metadata updates, and text refreshes from stored screens."""

import dataclasses
from collections.abc import Callable

import msgspec

from rensou.pipelines.planning.incremental import BuildPlan, InputOutcome, InputStatus
from rensou.pipelines.planning.tasks import RecordingTask
from rensou.schemas.errors import InputError, NoCaptionsError
from rensou.schemas.settings import DatasetSettings
from rensou.storage.dataset.catalogue.records import Transaction
from rensou.storage.dataset.description import read_description
from rensou.storage.dataset.shards import stage_file
from rensou.storage.dataset.writing import DatasetWriter


def apply_plan(
    plan: BuildPlan, writer: DatasetWriter, settings: DatasetSettings, on_outcome: Callable[[InputOutcome], None]
) -> list[RecordingTask]:
    """Commit everything in `plan` but its tasks, and return the tasks that must read their source file."""
    _commit_metadata(plan, writer)
    for outcome in plan.outcomes:
        on_outcome(outcome)
    if not plan.refresh_tasks:
        return plan.tasks
    from rensou.pipelines.planning.refresh import TextRefresher  # deferred: a rerun with nothing new does not need it

    tasks, refresher = list(plan.tasks), TextRefresher(writer, settings)
    for task in plan.refresh_tasks:
        try:
            result = refresher.refresh_recording(task)
        except InputError as error:
            status: InputStatus = "no_captions" if isinstance(error, NoCaptionsError) else "failed"
            on_outcome(InputOutcome(task.source.path, status, str(error)))
            continue
        if result is None:
            tasks.append(task)
        else:
            on_outcome(InputOutcome(result.path, result.status, result.detail))
    return tasks


def _commit_metadata(plan: BuildPlan, writer: DatasetWriter) -> None:
    transaction = Transaction(skipped=plan.skipped_inputs)
    for layout, tombstone in plan.reused_tombstones:
        key = tombstone.recording_id
        shards = {
            table: stage_file(writer.layout, key, layout.get_shard_path(table, key), shard.rows, keep_source=True)
            for table, shard in tombstone.shards.items()
        }
        transaction.tombstones.append(msgspec.structs.replace(tombstone, shards=shards))
    if plan.reused_split_policy:
        description = read_description(writer.layout)
        transaction.description = dataclasses.replace(description, split_policy=plan.reused_split_policy)
    if transaction != Transaction():
        writer.commit_transaction(transaction)
    if plan.moved_sources:
        writer.commit_sources(plan.moved_sources)
