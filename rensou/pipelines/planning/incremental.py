"""Plans an incremental build by comparing the inputs with the committed state. This module writes no files."""

import functools
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from rensou.pipelines.planning.discovery import DiscoveryResult, discover_sources, matches_inputs
from rensou.pipelines.planning.tasks import (
    DAMAGE_REASON,
    FeatureCache,
    RecordingTask,
    compute_input_checksum,
    create_task,
)
from rensou.schemas.errors import InputError, TransientInputError
from rensou.schemas.settings import DatasetSettings, SplitPolicy
from rensou.schemas.sources import FileStat, RecordingSource
from rensou.schemas.tables import SIGNATURE_TABLE, TABLES
from rensou.storage.dataset.catalogue import Catalogue, CatalogueEntry, SkippedInput, Tombstone, read_catalogue
from rensou.storage.dataset.description import find_description
from rensou.storage.dataset.identity import has_changed, is_stale_sidecar, is_unmodified
from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.dataset.writing.splits import assign_new_splits
from rensou.storage.io import files
from rensou.transforms.turns import TURN_RULES_VERSION

# A recorder writes about 2 MB/s. A write after a longer pause than this is detected when the recording is committed.
STABLE_MTIME_SECONDS = 2.0

InputStatus = Literal[
    "built",
    "rebroadcast",
    "unchanged",
    "moved",
    "no_captions",
    "copy",
    "removed",
    "growing",
    "empty",
    "failed_before",
    "failed",
]

_STORED_CAPTIONS_REASON = "from its stored captions"
_GENRE_REASON = "another genre"


@dataclass(frozen=True)
class InputOutcome:
    path: str
    status: InputStatus
    detail: str = ""  # user-facing message, set only in the run that first detects the status


@dataclass(frozen=True)
class InputOptions:
    """Options that apply to the inputs of one run, not to the whole dataset."""

    service: int | None = None
    genre: str | None = None
    split: str | None = None
    retry_failed: bool = False
    restore: bool = False
    reuse: tuple[DatasetLayout, ...] = ()


@dataclass
class BuildPlan:
    tasks: list[RecordingTask] = field(default_factory=list)
    refresh_tasks: list[RecordingTask] = field(default_factory=list)  # built from the screens in `cache`
    outcomes: list[InputOutcome] = field(default_factory=list)
    moved_sources: dict[str, RecordingSource] = field(default_factory=dict)  # by id; only a path or mtime has changed
    skipped_inputs: dict[str, SkippedInput | None] = field(default_factory=dict)  # by path; None deletes the record
    reused_tombstones: list[tuple[DatasetLayout, Tombstone]] = field(default_factory=list)
    reused_split_policy: SplitPolicy | None = None


def plan_build(
    inputs: Sequence[str], layout: DatasetLayout, settings: DatasetSettings, options: InputOptions
) -> BuildPlan:
    """Plan the build of `inputs` or, if it is empty, of every recording in the datasets `options.reuse`."""
    return _BuildPlanner(layout, settings, options).create_plan(inputs)


class _BuildPlanner:
    def __init__(self, layout: DatasetLayout, settings: DatasetSettings, options: InputOptions) -> None:
        self.layout, self.options, self.plan = layout, options, BuildPlan()
        self.catalogue, description = read_catalogue(layout), find_description(layout)
        self.split_policy = description.split_policy if description else SplitPolicy()
        # New settings discard the recorded failures of a dataset that has no recordings.
        is_reset = not self.catalogue.recordings and description is not None and description.settings != settings
        self.retry_failed = options.retry_failed or is_reset
        self.entries_by_video = {entry.source.video: entry for entry in self.catalogue.recordings.values()}
        self.corrupt_ids = _find_corrupt_recordings(layout, self.catalogue)
        self.paths_by_id: dict[str, str] = {}  # the input path assigned to each recording ID in this run
        self.tombstones = dict(self.catalogue.removed)
        self.reusable: dict[str, FeatureCache] = {}
        for reused_layout in options.reuse:
            self._add_reusable(reused_layout)
        self.removed_videos = {tombstone.source.video for tombstone in self.tombstones.values()}

    def create_plan(self, inputs: Sequence[str]) -> BuildPlan:
        # A path in a reused dataset may now have other content, which was not asked for.
        reusable_videos = [cache.entry.source.video for cache in self.reusable.values()]
        discovery = discover_sources(inputs or [video.path for video in reusable_videos if _has_size(video)])
        pending_sources = [source for source in discovery.sources if not self._skip_unchanged_source(source)]
        _wait_for_stable_mtime(pending_sources)
        # Among identical files, prefer the path in the catalogue, then a file with sidecars.
        known_paths = {video.path for video in self.entries_by_video}
        pending_sources.sort(key=lambda source: (source.path not in known_paths, not source.sidecars))
        for source in pending_sources:
            self._plan_source(source)
        self._plan_refreshes()
        self._plan_reuse_without_sources(inputs)
        self._plan_discovery_errors(discovery)
        self._propose_splits()
        return self.plan

    def _add_reusable(self, layout: DatasetLayout) -> None:
        catalogue, description = read_catalogue(layout), find_description(layout)
        if description and not self.catalogue.recordings and self.plan.reused_split_policy is None:
            self.split_policy = self.plan.reused_split_policy = description.split_policy
        for recording_id, entry in catalogue.recordings.items():
            known = self.reusable.get(recording_id)
            if known is None or (known.entry.duplicate_of and not entry.duplicate_of):
                self.reusable[recording_id] = FeatureCache(layout, entry)
        for recording_id, tombstone in catalogue.removed.items():
            if recording_id not in self.tombstones and recording_id not in self.catalogue.recordings:
                self.tombstones[recording_id] = tombstone
                self.plan.reused_tombstones.append((layout, tombstone))

    def _add_outcome(self, path: str, status: InputStatus, detail: str = "") -> None:
        self.plan.outcomes.append(InputOutcome(path, status, detail))

    def _set_skipped(self, path: str, skipped: SkippedInput | None) -> None:
        if self.catalogue.skipped.get(path) == skipped:
            self.plan.skipped_inputs.pop(path, None)
        else:
            self.plan.skipped_inputs[path] = skipped

    def _skip_unchanged_source(self, source: RecordingSource) -> bool:
        """Add an outcome and return True if `source` needs no work. Compares only size and mtime, for fast reruns."""
        skipped, entry = self.catalogue.skipped.get(source.path), self.entries_by_video.get(source.video)
        if skipped and skipped.source == source and self._should_skip_again(skipped):
            self._add_outcome(source.path, "failed_before" if skipped.reason == "failed" else skipped.reason)
        elif entry and entry.source == source and not self._get_rebuild_reason(entry):
            self._add_outcome(source.path, "unchanged")
            self._set_skipped(source.path, None)
        elif source.video in self.removed_videos and not self.options.restore:
            self._add_outcome(source.path, "removed")
            self._set_skipped(source.path, None)
        else:
            return False
        if entry:
            self.paths_by_id[entry.recording_id] = source.path
        return True

    def _should_skip_again(self, skipped: SkippedInput) -> bool:
        if skipped.reason == "copy":
            original = self.catalogue.recordings.get(skipped.recording_id or "")
            return original is not None and is_unmodified(original.source.video)
        return not (skipped.is_transient or self.retry_failed) and self.options.service in (None, skipped.service)

    def _get_rebuild_reason(self, entry: CatalogueEntry) -> str | None:
        """Return the reason to read the source of `entry` again, if there is one."""
        if entry.recording_id in self.corrupt_ids:
            return DAMAGE_REASON
        if entry.is_stale and entry.duplicate_of:
            return "it may no longer be a rebroadcast"
        if entry.metadata.service is not None and self.options.service not in (None, entry.metadata.service):
            return "another service"
        if entry.metadata.programme.genre is None and self.options.genre not in (None, entry.given_genre):
            return _GENRE_REASON
        return None

    def _plan_source(self, source: RecordingSource) -> None:
        if has_changed(source):
            self._add_outcome(source.path, "growing", "The file is still being written; deferred to the next run.")
            return
        try:
            task = self._detach_stale_sidecars(create_task(source))
            if task.source == source or not self._skip_unchanged_source(task.source):
                self._set_skipped(source.path, None)
                self._plan_recording(task)
        except InputError as error:
            is_transient = isinstance(error, TransientInputError)
            skipped = SkippedInput(source, None, "failed", str(error), self.options.service, is_transient)
            self._set_skipped(source.path, skipped)
            self._add_outcome(source.path, "failed", str(error))

    @functools.cached_property
    def _records_by_sidecar(self) -> dict[str, list[CatalogueEntry | Tombstone]]:
        records: list[CatalogueEntry | Tombstone] = [*self.catalogue.recordings.values()]
        records += [cache.entry for cache in self.reusable.values()]
        records += [] if self.options.restore else self.tombstones.values()
        records_by_checksum = defaultdict(list)
        for record in records:
            for checksum in record.sidecar_checksums:
                records_by_checksum[checksum].append(record)
        return records_by_checksum

    def _detach_stale_sidecars(self, task: RecordingTask) -> RecordingTask:
        """Remove each sidecar that belongs to an earlier recording of the same name, whose file is gone."""
        video = task.source.video
        sidecars = dict(zip(task.source.sidecars, task.sidecar_checksums, strict=True))
        kept = {
            sidecar: checksum
            for sidecar, checksum in sidecars.items()
            if not is_stale_sidecar(video, task.recording_id, self._records_by_sidecar.get(checksum, []))
        }
        return replace(task, source=RecordingSource(video, tuple(kept)), sidecar_checksums=tuple(kept.values()))

    def _plan_recording(self, task: RecordingTask) -> None:
        recording_id, source = task.recording_id, task.source
        entry = self.catalogue.recordings.get(recording_id)
        if recording_id in self.tombstones and not self.options.restore:
            self._add_outcome(source.path, "removed")
        elif original_path := self.paths_by_id.get(recording_id) or _find_original_path(entry, source):
            message = f"The file is a copy of {original_path}."
            self._set_skipped(source.path, SkippedInput(source, recording_id, "copy", message))
            self._add_outcome(source.path, "copy", message)
        else:
            self.paths_by_id[recording_id] = source.path
            cache = self.reusable.get(recording_id)
            if entry:
                self._plan_existing_recording(entry, task)
            elif cache and set(task.sidecar_checksums) < set(cache.entry.sidecar_checksums):
                self.plan.refresh_tasks.append(self._build_refresh_task(cache.entry, source, _STORED_CAPTIONS_REASON))
            else:
                self.plan.tasks.append(self._complete_task(task))

    def _plan_existing_recording(self, entry: CatalogueEntry, task: RecordingTask) -> None:
        source, old_source = task.source, entry.source
        is_moved = source.path != old_source.path
        rebuild_reason = self._get_rebuild_reason(entry)
        if not set(task.sidecar_checksums) <= set(entry.sidecar_checksums):  # deleting a sidecar keeps its rows
            rebuild_reason = "new subtitles"
        # The ID hashes only samples of the file, so only the full checksum distinguishes an mtime change from an edit.
        is_touched = not is_moved and source.video != old_source.video and old_source.video.size > 0
        if is_touched and (
            entry.video_checksum is None or compute_input_checksum(source.video) != entry.video_checksum
        ):
            rebuild_reason = "changed"
        if rebuild_reason is None:
            self.plan.moved_sources[entry.recording_id] = source
            detail = f"Moved from {old_source.path}." if is_moved else ""
            self._add_outcome(source.path, "moved" if is_moved else "unchanged", detail)
            return
        if rebuild_reason in (DAMAGE_REASON, _GENRE_REASON) and entry.has_deleted_sidecar(task.sidecar_checksums):
            self.plan.refresh_tasks.append(self._build_refresh_task(entry, source, rebuild_reason))
            return
        if is_moved:
            self.plan.moved_sources[entry.recording_id] = RecordingSource(source.video, old_source.sidecars)
        self.plan.tasks.append(self._complete_task(replace(task, rebuild_reason=rebuild_reason)))

    def _complete_task(self, task: RecordingTask) -> RecordingTask:
        """Apply the options to `task`. A previous build supplies its cache, and the defaults of those options."""
        options, entry = self.options, self.catalogue.recordings.get(task.recording_id)
        task = replace(task, service=options.service, genre=options.genre, split=options.split, restore=options.restore)
        cache = FeatureCache(self.layout, entry) if entry else self.reusable.get(task.recording_id)
        if cache is None:
            return task
        return replace(
            task,
            service=cache.entry.metadata.service if task.service is None else task.service,
            genre=task.genre or cache.entry.given_genre,
            split=task.split or cache.entry.split,
            force=entry is not None,
            cache=cache,
        )

    def _build_refresh_task(self, entry: CatalogueEntry, source: RecordingSource, reason: str) -> RecordingTask:
        task = self._complete_task(RecordingTask(entry.recording_id, source, reason, entry.sidecar_checksums))
        return replace(task, service=entry.metadata.service)

    def _plan_refreshes(self) -> None:
        """Add a refresh task for each recording with outdated or damaged text, whether or not it is an input."""
        planned_ids = {task.recording_id for task in (*self.plan.tasks, *self.plan.refresh_tasks)}
        for recording_id, entry in self.catalogue.recordings.items():
            if recording_id in self.corrupt_ids:
                reason = DAMAGE_REASON
            elif entry.rules_version < TURN_RULES_VERSION or entry.is_stale:
                reason = "a passage is no longer held elsewhere" if entry.is_stale else "newer turn rules"
            else:
                continue
            has_input = entry.get_row_count("screens") or (entry.duplicate_of and reason == DAMAGE_REASON)
            if has_input and recording_id not in planned_ids:
                source = self.plan.moved_sources.get(recording_id, entry.source)
                task = self._build_refresh_task(entry, source, reason)
                self.plan.refresh_tasks.append(replace(task, genre=entry.given_genre))
        refreshed_paths = {self.paths_by_id.get(task.recording_id) for task in self.plan.refresh_tasks}
        self.plan.outcomes = [
            outcome
            for outcome in self.plan.outcomes
            if outcome.path not in refreshed_paths or outcome.status not in ("unchanged", "moved")
        ]

    def _plan_reuse_without_sources(self, inputs: Sequence[str]) -> None:
        """Add a refresh task for each reused recording that matches `inputs`, but whose file was not found."""
        resolved_ids = self.paths_by_id.keys() | self.catalogue.recordings.keys()
        resolved_ids |= set() if self.options.restore else self.tombstones.keys()
        for cache in sorted(self.reusable.values(), key=lambda cache: cache.entry.priority):
            entry = cache.entry
            if entry.recording_id not in resolved_ids and (not inputs or matches_inputs(entry.source.path, inputs)):
                self.plan.refresh_tasks.append(self._build_refresh_task(entry, entry.source, _STORED_CAPTIONS_REASON))

    def _plan_discovery_errors(self, discovery: DiscoveryResult) -> None:
        """Report missing, empty and unreadable inputs, and drop the skip records of files that are gone."""
        reusable_paths = [cache.entry.source.path for cache in self.reusable.values()]
        known_paths = [*(video.path for video in self.entries_by_video), *self.catalogue.skipped]
        unavailable_inputs = []
        for path in (*discovery.unmatched_inputs, *discovery.empty_inputs):
            if any(matches_inputs(reusable_path, [path]) for reusable_path in reusable_paths):
                continue
            is_known = any(matches_inputs(known_path, [path]) for known_path in known_paths)
            if path in discovery.empty_inputs and is_known:
                self._add_outcome(path, "empty", "It had recordings and has none now; check that it is mounted.")
            elif path in discovery.unmatched_inputs or not files.is_directory(path):
                self._add_outcome(path, "failed", "No file or directory matches this path; check the path.")
            if path in discovery.unmatched_inputs and path not in self.catalogue.skipped:
                unavailable_inputs.append(path)
        error_paths = set()
        for os_path, message in discovery.errors.items():
            error_paths.add(path := os_path.encode(errors="surrogateescape").decode(errors="backslashreplace"))
            source = RecordingSource(FileStat(path, 0, 0))
            self._set_skipped(path, SkippedInput(source, None, "failed", message, is_transient=True))
            self._add_outcome(path, "failed", message)
        found_paths = error_paths | {source.path for source in discovery.sources}
        for path in self.catalogue.skipped.keys() - found_paths:
            if not matches_inputs(path, unavailable_inputs) and not is_unmodified(
                self.catalogue.skipped[path].source.video
            ):
                self._set_skipped(path, None)

    def _propose_splits(self) -> None:
        """Give each new recording the split that `finish_run` assigns if all of them are built."""
        known_ids = self.catalogue.recordings.keys() | self.tombstones.keys()
        new_ids = {task.recording_id for task in self.plan.tasks if not task.split} - known_ids
        others = [*self.catalogue.recordings.values(), *(cache.entry for cache in self.reusable.values())]
        splits = assign_new_splits(self.split_policy, others, new_ids)
        self.plan.tasks = [replace(task, proposed_split=splits.get(task.recording_id)) for task in self.plan.tasks]


def _find_corrupt_recordings(layout: DatasetLayout, catalogue: Catalogue) -> set[str]:
    """Return the IDs that verification marked for rebuild, and those with a missing or wrongly sized shard."""
    corrupt_ids: set[str] = set()
    for table in (*TABLES, SIGNATURE_TABLE):
        sizes = files.list_file_sizes(layout.get_table_directory(table))
        corrupt_ids.update(
            recording_id
            for recording_id, entry in catalogue.recordings.items()
            if table in entry.shards and sizes.get(f"{recording_id}.parquet") != entry.shards[table].size
        )
    return corrupt_ids - catalogue.pending_ids | files.list_file_sizes(layout.rebuild_marker_directory).keys()


def _wait_for_stable_mtime(sources: Sequence[RecordingSource]) -> None:
    """Sleep until the newest mtime is STABLE_MTIME_SECONDS old, so that `has_changed` detects growing files."""
    mtimes = [file.mtime_ns / 1e9 for source in sources for file in (source.video, *source.sidecars)]
    time.sleep(min(max(max(mtimes, default=0) + STABLE_MTIME_SECONDS - time.time(), 0), STABLE_MTIME_SECONDS))


def _find_original_path(entry: CatalogueEntry | None, source: RecordingSource) -> str | None:
    """Return the path of `entry` if it differs from `source.path` and the file there is unmodified."""
    return (
        entry.source.path if entry and entry.source.path != source.path and is_unmodified(entry.source.video) else None
    )


def _has_size(video: FileStat) -> bool:
    current = files.stat_file(video.path)
    return current is not None and current.size == video.size
