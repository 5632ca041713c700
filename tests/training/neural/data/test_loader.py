from dataclasses import replace

import numpy as np
import pytest
import torch

from rensou.training.data.corpus import Corpus
from rensou.training.neural.data import loader as loader_module
from rensou.training.neural.data.batches import MAX_ATTENTION_CELLS, partition_into_batches
from rensou.training.neural.data.frames import WindowReader, pool_features
from rensou.training.neural.data.loader import BatchLoader, SplitView
from rensou.training.neural.data.vocabulary import UNKNOWN_ID, Vocabulary
from rensou.training.neural.settings import Step1Settings


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(loader_module, "_FRAMES_PER_CHUNK", 6)


def create_loader(corpus, settings=None, batch_size=4, **options):
    reader = settings and WindowReader(corpus.dataset, corpus.recording_ids, corpus.train.windows, settings)
    split = SplitView("train", corpus.train, range(len(corpus.train)))
    return BatchLoader(split, Vocabulary(corpus.words), batch_size, reader, **options)


def get_batch_rows(batches):
    return [batch.rows.tolist() for batch in batches if batch is not None]


@pytest.mark.parametrize("window", ["utterance", "response", "both"])
@pytest.mark.parametrize("prefetch", [False, True])
def test_epoch_yields_each_pair_once_with_its_frames(visual_only_corpus, window, prefetch):
    settings, seen_rows = Step1Settings(window=window, shuffle_frames=30), []
    for batch in create_loader(visual_only_corpus, settings, prefetch=prefetch).iter_epoch(0):
        seen_rows += batch.rows.tolist()
        examples = [visual_only_corpus.dataset[row] for row in batch.rows]
        turns = [{"utterance": [example.window], "response": [example.response_window]} for example in examples]
        windows = [
            turn_window for by_turn in turns for name, (turn_window,) in by_turn.items() if window in (name, "both")
        ]
        expected = pool_features(np.concatenate([turn_window.features for turn_window in windows]), 3)
        torch.testing.assert_close(batch.frames.features, expected)
        assert batch.frames.sources["time"].tolist() == [time for turn_window in windows for time in turn_window.times]
        tokens = Vocabulary(visual_only_corpus.words).decode_ids(
            batch.utterances[0, : batch.utterance_lengths[0]].tolist()
        )
        assert list(tokens) == examples[0].row["utterance_tokens"]
    assert sorted(seen_rows) == list(range(64)) != seen_rows


def test_frames_are_read_per_buffer_and_not_for_skipped_batches(visual_only_corpus, monkeypatch):
    read_sizes, read_windows = [], WindowReader.read_windows
    monkeypatch.setattr(
        WindowReader,
        "read_windows",
        lambda self, rows: read_sizes.append(self.get_window_lengths(rows).sum()) or read_windows(self, rows),
    )
    loader = create_loader(visual_only_corpus, Step1Settings(shuffle_frames=30))
    all_batches = get_batch_rows(loader.iter_epoch(2))
    assert len(read_sizes) > 3 and max(read_sizes) < 40
    read_sizes.clear()
    assert get_batch_rows(loader.iter_epoch(2, skip_count=len(all_batches) - 1)) == all_batches[-1:]
    assert len(read_sizes) == 1


def test_control_gives_each_pair_fixed_frames_of_another_pair_at_its_own_length(visual_only_corpus):
    windows, sources_by_epoch = visual_only_corpus.train.windows, []
    loader = create_loader(visual_only_corpus, Step1Settings(control=True, shuffle_frames=30))
    owners = {
        (recording, first_frame + offset): row
        for row, (recording, first_frame) in enumerate(zip(windows.recording, windows.first_frame, strict=True))
        for offset in range(windows.frame_count[row])
    }
    for epoch in range(2):
        sources_by_epoch.append({})
        for batch in loader.iter_epoch(epoch):
            assert batch.frames.lengths.tolist() == windows.frame_count[batch.rows].tolist()
            frame_rows = np.repeat(batch.rows, batch.frames.lengths)
            for row, (recording, frame, _), features in zip(
                frame_rows, batch.frames.sources, batch.frames.features, strict=True
            ):
                assert sources_by_epoch[-1].setdefault(row, owners[recording, frame]) == owners[recording, frame] != row
                stored = visual_only_corpus.dataset.read_window(visual_only_corpus.recording_ids[recording], frame, 1)
                torch.testing.assert_close(features, pool_features(stored.features, 3)[0])
    assert sources_by_epoch[0] == sources_by_epoch[1] and sorted(sources_by_epoch[0].values()) == list(range(64))


def test_long_windows_are_subsampled_evenly(visual_only_corpus):
    reader = WindowReader(
        visual_only_corpus.dataset,
        visual_only_corpus.recording_ids,
        replace(visual_only_corpus.train.windows, frame_count=np.full(64, 40, np.int32)),
        Step1Settings(max_frames=4),
    )
    assert reader.read_windows(np.array([0])).sources["frame"].tolist() == [5, 15, 25, 35]


def test_batch_order_is_determined_by_seed_and_epoch(visual_only_corpus):
    orders = [
        get_batch_rows(create_loader(visual_only_corpus, seed=seed).iter_epoch(epoch))
        for seed, epoch in [(1, 0), (1, 0), (1, 1), (2, 0)]
    ]
    assert orders[0] == orders[1] not in orders[2:]


@pytest.mark.parametrize("settings", [None, Step1Settings(shuffle_frames=30)])
@pytest.mark.parametrize("world_size", [3, 70])
def test_ranks_partition_pairs_and_have_equal_step_counts(visual_only_corpus, settings, world_size):
    loaders = [
        create_loader(visual_only_corpus, settings, rank=rank, world_size=world_size) for rank in range(world_size)
    ]
    shards = [list(loader.iter_epoch(0)) for loader in loaders]
    assert len({len(shard) for shard in shards}) == 1
    assert sorted(row for shard in shards for rows in get_batch_rows(shard) for row in rows) == list(range(64))


def test_bucketing_limits_padding():
    lengths = np.random.default_rng(0).integers(5, 60, (3000, 2))
    batches = list(
        create_loader(Corpus.from_tokens(([["a"] * n], ["b"] * m) for n, m in lengths), batch_size=32).iter_epoch(0)
    )
    assert sum(batch.responses.numel() for batch in batches) < 1.15 * (lengths[:, 1] + 1).sum()
    assert sum(batch.utterances.numel() for batch in batches) < 1.3 * lengths[:, 0].sum()


def test_long_pairs_get_smaller_batches():
    lengths = np.full(64, 200)
    batches = partition_into_batches(np.arange(64), 64, lengths, lengths)
    assert np.concatenate(batches).tolist() == list(range(64))
    assert max(map(len, batches)) * 200 * 200 <= MAX_ATTENTION_CELLS


def test_training_samples_candidates_and_evaluation_uses_first():
    loader = create_loader(Corpus.from_tokens([([["a"], ["b", "b"]], ["c"])] * 40), batch_size=40)
    assert set(next(loader.iter_epoch(0)).utterance_lengths.tolist()) == {1, 2}
    assert set(next(iter(loader)).utterance_lengths.tolist()) == {1}


def test_vocabulary_keeps_frequent_training_words_and_reserves_no_strings():
    corpus = Corpus.from_tokens([([["<unk>", "a"]], ["<unk>", "</s>", "</s>"])], [([["new"] * 9], ["new"])])
    vocabulary = Vocabulary.from_corpus(corpus, min_count=2, max_size=10)
    assert vocabulary.encode_sentences([["<unk>", "</s>", "a", "new"]]).ids.tolist() == [3, 2, UNKNOWN_ID, UNKNOWN_ID]
    assert vocabulary.map_corpus_ids(corpus.dev.responses).ids.tolist() == [UNKNOWN_ID]
