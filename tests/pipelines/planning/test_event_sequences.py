"""Random sequences of nightly events and kills. RENSOU_SEQUENCES sets their number."""

import contextlib
import os
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from rensou import open_dataset
from rensou.pipelines.planning import incremental, tasks
from rensou.schemas.errors import UsageError
from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.dataset.verify import verify_dataset
from rensou.storage.dataset.writing import reassign_splits, remove_recordings
from rensou.storage.io import atomic
from tests.support.media.recordings import generate_lines
from tests.support.pipelines.text_builds import (
    SimulatedKill,
    build_text_dataset,
    decode_pairs,
    inject_kill,
    read_plain_pairs,
    write_text_video,
)

# Each episode is a passage of its own, and so is the opening that some of them share.
EPISODES = [generate_lines(seed, 6) for seed in range(6)]
OPENING = generate_lines(99, 3)
PASSAGE_PAIRS = {pair for lines in (*EPISODES, OPENING) for pair in zip(lines, lines[1:], strict=False)}  # noqa: RUF007

names = st.sampled_from(["news.ts", "tmp.ts", "a.ts", "b.ts", "c.ts"])
contents = st.tuples(
    st.booleans(), st.lists(st.sampled_from(range(len(EPISODES))), min_size=1, max_size=3, unique=True)
)
kills = st.none() | st.integers(0, 90)  # the number of file operations before the kill; a commit takes about 30
splits = st.sampled_from([None, "train", "test"])
selectors = st.integers(0, 99)


class NightlyEvents(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.inputs, self.output = self.root / "in", self.root / "out"
        self.patch = pytest.MonkeyPatch()
        self.patch.setattr(atomic, "fsync_path", lambda path: None)  # an exception loses no written data
        self.entries, self.pair_splits = {}, {}  # of the last observed state
        self.recording_count = 0

    def teardown(self):
        self.patch.undo()
        shutil.rmtree(self.root)

    def generate_recording(self, content):
        """Return the lines of a new broadcast. Trailing spaces make its file differ from that of a rebroadcast."""
        has_opening, episodes = content
        lines = [line for episode in episodes for line in OPENING * has_opening + EPISODES[episode]]
        self.recording_count += 1
        return [lines[0] + " " * self.recording_count, *lines[1:]]

    def select_file(self, selector):
        paths = sorted(self.inputs.glob("*.ts"))
        return paths[selector % len(paths)] if paths else None

    def run_command(self, command, kill, removed_ids=(), is_split_requested=False):
        """Run `command` with a kill, and check the state that it leaves. Return True if it finished."""
        has_finished = False
        with pytest.MonkeyPatch.context() as patch, contextlib.suppress(SimulatedKill):
            if kill is not None:
                inject_kill(patch, kill)
            command()
            has_finished = True
        self.check_state(removed_ids, is_split_requested, has_finished)
        return has_finished

    def build(self, kill, **options):
        def permute_tasks(pending_tasks):
            return pending_tasks[:: -1 if self.recording_count % 2 else 1]

        return self.run_command(
            lambda: build_text_dataset([self.inputs], self.output, order=permute_tasks, **options), kill
        )

    def check_state(self, removed_ids=(), is_split_requested=False, has_finished=False):
        dataset = open_dataset(self.output)
        superseded_ids = {key for entry in dataset.entries.values() for key in entry.superseded_ids}
        for key, old in self.entries.items():
            if (new := dataset.entries.get(key)) is None:
                assert key in superseded_ids or {key, old.duplicate_of} & set(removed_ids), "a recording was lost"
            else:
                assert not new.duplicate_of or old.duplicate_of or key in superseded_ids, "a recording lost its rows"
                assert new.split == old.split or is_split_requested or new.duplicate_of, "a split changed"
        pairs = [
            (pair, key)
            for key, entry in dataset.entries.items()
            if entry.get_row_count("pairs")
            for pair in decode_pairs(Path(dataset.get_shard_path("pairs", key)).read_bytes())
        ]
        assert len(pairs) == len(dataset)
        holders = defaultdict(set)
        for (utterance, response, split), key in pairs:
            assert split == dataset.entries[key].split
            holders[utterance, response].add(key)
        assert all(len(holders[pair]) == 1 for pair in PASSAGE_PAIRS & holders.keys()), "a passage is stored twice"
        pair_splits = {pair[:2]: pair[2] for pair, _ in pairs if pair[:2] in PASSAGE_PAIRS}
        if not removed_ids:
            assert pair_splits.keys() >= self.pair_splits.keys(), "a pair was lost"
            assert is_split_requested or pair_splits.items() >= self.pair_splits.items(), "a passage changed its split"
        plain_pairs = read_plain_pairs(self.output)
        assert len({pair for pair in plain_pairs if pair[:2] in PASSAGE_PAIRS}) == len(
            {pair[:2] for pair in plain_pairs} & PASSAGE_PAIRS
        ), "plain Parquet readers see a passage in two splits"
        if has_finished:
            assert plain_pairs == [pair for pair, _ in pairs]
        self.entries, self.pair_splits = dataset.entries, pair_splits

    @initialize(content=contents, split=splits)
    def create_dataset(self, content, split):
        write_text_video(self.inputs / "a.ts", self.generate_recording(content))
        self.build(None, split=split)

    @rule(recordings=st.lists(st.tuples(names, contents), min_size=1, max_size=2), kill=kills, split=splits)
    def record_programmes(self, recordings, kill, split):
        """Covers reused file names, rebroadcasts, shared openings and marathons."""
        for name, content in recordings:
            write_text_video(self.inputs / name, self.generate_recording(content))
        self.build(kill, split=split)

    @rule(content=contents, fraction=st.sampled_from([0.5, 0.8]), name=names, first_kill=kills, second_kill=kills)
    def complete_stalled_recording(self, content, fraction, name, first_kill, second_kill):
        lines = self.generate_recording(content)
        # A passage of fewer than three lines is below the minimum length, so the cut does not leave one.
        line_count = max(count for count in range(int(len(lines) * fraction) + 1) if count % 3 == 0)
        write_text_video(self.inputs / "tmp.ts", lines[:line_count])
        self.build(first_kill, split="test")
        write_text_video(self.inputs / "tmp.ts", lines).rename(self.inputs / name)
        self.build(second_kill)

    @rule(selector=selectors, name=names, operation=st.sampled_from([shutil.copy2, os.rename, None]), kill=kills)
    def copy_move_or_delete_file(self, selector, name, operation, kill):
        if (path := self.select_file(selector)) and path.name != name:
            operation(path, self.inputs / name) if operation else path.unlink()
        self.build(kill)

    @rule(kill=kills)
    def move_input_directory(self, kill):
        self.inputs = self.inputs.rename(self.root / f"{self.inputs.name}x")
        self.build(kill)

    @rule(
        names=st.sets(st.sampled_from(["_catalogue.json", "dataset.json", "_index"]), min_size=1),
        is_truncated=st.booleans(),
        kill=kills,
    )
    def lose_metadata(self, names, is_truncated, kill):
        for path in (self.output / name for name in names):
            for file in path.glob("*") if path.name == "_index" else [path] * path.exists():
                data = file.read_bytes()
                file.unlink()
                if is_truncated:
                    file.write_bytes(data[: len(data) // 2])
        self.check_state()
        self.build(kill)

    @precondition(lambda self: self.entries)
    @rule(selector=selectors, kill=kills)
    def remove_recording(self, selector, kill):
        # A killed addition becomes visible when the next command completes it, so this one completes it first.
        self.build(None)
        key = sorted(self.entries)[selector % len(self.entries)]
        layout = DatasetLayout.from_path(self.output)
        self.run_command(lambda: remove_recordings(layout, [key]), kill, removed_ids=[key])
        if key not in self.entries:
            remaining_pairs = self.pair_splits.keys()
            self.build(None)
            assert key not in self.entries and self.pair_splits.keys() == remaining_pairs

    @rule(kill=kills)
    def release_new_turn_rules(self, kill):
        version = tasks.TURN_RULES_VERSION + 1
        for module in (incremental, tasks):
            self.patch.setattr(module, "TURN_RULES_VERSION", version)
        if self.build(kill):
            assert all(entry.rules_version == version for entry in self.entries.values() if not entry.duplicate_of)

    @rule(by=st.sampled_from(["recording", "series"]), kill=kills)
    def reassign_splits(self, by, kill):
        with contextlib.suppress(UsageError):  # too few groups
            layout = DatasetLayout.from_path(self.output)
            self.run_command(lambda: reassign_splits(layout, by, (1, 0, 1)), kill, is_split_requested=True)

    @precondition(lambda self: self.entries)
    @rule()
    def reuse_into_new_dataset(self):
        self.build(None)
        old_output, self.output = self.output, self.root / f"{self.output.name}x"
        build_text_dataset([], self.output, reuse=(DatasetLayout.from_path(old_output),))
        self.check_state(has_finished=True)

    @rule()
    def verify(self):
        assert verify_dataset(DatasetLayout.from_path(self.output)) == []


TestNightlyEvents = NightlyEvents.TestCase
TestNightlyEvents.settings = settings(
    max_examples=int(os.environ.get("RENSOU_SEQUENCES", "20")),
    stateful_step_count=7,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],  # shrinking takes minutes, and the sequences are short
    suppress_health_check=list(HealthCheck),
)
