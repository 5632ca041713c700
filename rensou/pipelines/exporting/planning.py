"""Selects the pairs of an export, and checks that the recordings that it needs exist."""

from collections import Counter
from dataclasses import dataclass, field

from rensou.schemas.errors import RensouError, UsageError
from rensou.storage.dataset.reader import Dataset
from rensou.transforms.export.recording import ExportTask
from rensou.transforms.export.settings import ExportSettings
from rensou.transforms.export.tar_shards import count_shards
from rensou.transforms.media.source import find_source_problem
from rensou.transforms.selection import select_pairs, validate_selection

_MAX_LISTED_PROBLEMS = 5


@dataclass
class ExportPlan:
    tasks: list[ExportTask] = field(default_factory=list)
    omitted_pairs: Counter[str] = field(default_factory=Counter)  # by reason
    missing_sources: list[str] = field(default_factory=list)  # "PATH: problem" for each recording left out


def plan_export(dataset: Dataset, settings: ExportSettings, skip_missing: bool) -> ExportPlan:
    """Return a task for each recording with selected pairs.

    Raises:
        UsageError: The selection is invalid or empty.
        RensouError: A recording that `settings` requires is missing, and `skip_missing` is False.
    """
    validate_selection(dataset, settings.selection)
    plan, shard_counts = ExportPlan(), Counter[str]()
    stored_size = dataset.settings.image_size if dataset.settings.thumbnails else 0
    requires_source = settings.audio or (settings.image_size or 0) > stored_size
    for recording_id, entry in dataset.entries.items():
        if settings.splits and entry.split not in settings.splits:
            plan.omitted_pairs["in_another_split"] += entry.get_row_count("pairs")
            continue
        pair_turns = select_pairs(dataset, recording_id, settings.selection, plan.omitted_pairs)["turn"].to_pylist()
        if not pair_turns:
            continue
        problem = find_source_problem(entry) if settings.audio or settings.image_size else None
        if problem and requires_source:
            plan.missing_sources.append(f"{entry.source.path}: {problem}.")
            plan.omitted_pairs["without_recording"] += len(pair_turns)
        else:
            plan.tasks.append(ExportTask(recording_id, tuple(pair_turns), shard_counts[entry.split], not problem))
            shard_counts[entry.split] += count_shards(len(pair_turns))
    if plan.missing_sources and not skip_missing:
        raise RensouError(
            f"{'`audio`' if settings.audio else '`image_size`'} needs the recordings, and {len(plan.missing_sources)} "
            "cannot be used: restore them, run `rensou build` on their new location, or leave them out with "
            f"`skip_missing=True`. {' '.join(plan.missing_sources[:_MAX_LISTED_PROBLEMS])}"
        )
    if not plan.tasks:
        raise build_empty_export_error(dataset, plan.omitted_pairs)
    return plan


def build_empty_export_error(dataset: Dataset, omitted_pairs: Counter[str]) -> UsageError:
    reasons = ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in (+omitted_pairs).items())
    hint = f" ({reasons}): relax the selection" if reasons else ""
    return UsageError(f"{dataset.layout.root} has no pairs to export{hint}.")
