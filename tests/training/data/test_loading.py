import datetime
import random
import shutil
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import rensou
from rensou.schemas.errors import InputError, UsageError
from rensou.schemas.selection import PairSelection
from rensou.schemas.tables import PAIRS
from rensou.storage.dataset.reader import Dataset
from rensou.training.data.loading import load_data, load_for_training
from tests.support.datasets.edited_datasets import replace_shards
from tests.support.datasets.format_1_datasets import convert_to_format_1
from tests.support.datasets.written_datasets import write_dataset
from tests.support.media.recordings import generate_lines
from tests.support.models.pair_files import GUIDANCE_PAIRS, write_jsonl, write_tsv

FIRST_ID = f"{0:016x}"


def read_corpus(path, **selection):
    return load_for_training(str(path), PairSelection(**selection)).corpus


def get_utterances(corpus, split="train"):
    return [" ".join(words) for words in getattr(corpus, split).utterances.to_tokens(corpus.words)]


def read_splits(path):
    corpus = read_corpus(path, pretokenized=True)
    return {text: split for split in ("train", "dev", "test") for text in get_utterances(corpus, split)}


def test_text_is_normalised_unless_pretokenized(tmp_path):
    path = write_tsv(tmp_path / "p.tsv", [("ﾄｲﾚは  どこ？", "左")])
    assert get_utterances(read_corpus(path)) == ["トイレ は どこ ?"]
    assert get_utterances(read_corpus(path, pretokenized=True)) == ["ﾄｲﾚは どこ？"]


def test_group_splits_are_consistent_and_stable_when_rows_are_added(tmp_path):
    rows, header = [(index // 3, f"u{index}", "r") for index in range(3000)], ("group", "utterance", "response")
    small = read_splits(write_tsv(tmp_path / "a.tsv", rows[:1500], header))
    random.Random(0).shuffle(rows)
    large = read_splits(write_tsv(tmp_path / "b.tsv", rows, header))
    assert small.items() <= large.items()
    assert all(large[f"u{index}"] == large[f"u{index - index % 3}"] for index in range(3000))
    assert all(90 < list(large.values()).count(split) < 210 for split in ("dev", "test"))


def test_held_out_utterances_are_disjoint_from_train(tmp_path):
    corpus = read_corpus(write_tsv(tmp_path / "p.tsv", [(f"u{index % 200}", f"r{index}") for index in range(600)]))
    held_out = {*get_utterances(corpus, "dev"), *get_utterances(corpus, "test")}
    assert held_out
    assert not held_out & set(get_utterances(corpus))


def test_minimum_group_count_fills_every_split(tmp_path):
    rows = [(f"g{index % 10}", f"u{index}", "r") for index in range(200)]
    splits = read_splits(write_tsv(tmp_path / "p.tsv", rows, ("group", "utterance", "response")))
    assert set(splits.values()) == {"train", "dev", "test"}


def test_small_file_is_assigned_entirely_to_train(tmp_path):
    loaded = load_for_training(str(write_tsv(tmp_path / "p.tsv", GUIDANCE_PAIRS)), PairSelection())
    assert len(loaded.corpus.train) == len(GUIDANCE_PAIRS)
    assert "no pair is held out" in loaded.messages[0]


def test_explicit_splits_apply_and_missing_splits_inherit_from_group(tmp_path):
    rows = [(1, "a", "r", "Train"), (2, "b", "r", "valid"), (3, "c", "r", "TEST"), (3, "d", "r", ""), (4, "e", "r", "")]
    splits = read_splits(write_tsv(tmp_path / "p.tsv", rows, ("group", "utterance", "response", "split")))
    assert splits == {"a": "train", "b": "dev", "c": "test", "d": "test", "e": "train"}


def test_candidates_replace_utterance_and_can_be_limited(tmp_path):
    rows = [
        {"utterance": "said", "candidates": ["one", "", "two", "three"], "response": "x"},
        {"candidates": ["four"], "response": "y"},
        {"utterance": "five", "candidates": [], "response": "y"},
    ]
    corpus = read_corpus(write_jsonl(tmp_path / "p.jsonl", rows))
    assert corpus.train.candidates.to_tokens(corpus.words) == [["one"], ["two"], ["three"], ["four"], ["five"]]
    limited = corpus.limit_candidates(2)
    assert limited.train.candidates.to_tokens(limited.words) == [["one"], ["two"], ["four"], ["five"]]
    assert limited.train.candidate_pair_indices.tolist() == [0, 0, 1, 2]
    assert "three" not in limited.words[: limited.known_word_count]
    assert corpus.train.responses.to_tokens(corpus.words) == limited.train.responses.to_tokens(limited.words)


def test_dropped_pairs_are_counted_by_reason(tmp_path):
    rows = [("a", "b", "News"), ("a", "", "news"), ("a b c", "b", "news"), ("a", "b", "drama")]
    path = write_tsv(tmp_path / "p.tsv", rows, ("utterance", "response", "genre"))
    loaded = load_data(str(path), PairSelection(genres=("news",), max_words=2))
    assert (len(loaded.corpus.train), loaded.drop_counts) == (
        1,
        {"empty": 1, "too_short_or_long": 1, "not_selected": 1},
    )


def test_fingerprint_depends_only_on_train_and_dev(tmp_path):
    def compute_fingerprint(train="a b", dev="c", test="d"):
        rows = [(train, "r", "train"), (dev, "r", "dev"), (test, "r", "test")]
        return read_corpus(write_tsv(tmp_path / "p.tsv", rows, ("utterance", "response", "split"))).fingerprint

    assert compute_fingerprint() == compute_fingerprint(test="aa a")
    assert len({compute_fingerprint(), compute_fingerprint(train="b a"), compute_fingerprint(dev="e")}) == 3


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"utterance": "a", "answer": "b"}, "columns are answer, utterance"),
        ({"candidates": "a", "response": "b"}, "Line 1 has a `candidates` value that is not a list"),
        ({"utterance": ["a"], "response": "b"}, "Line 1 has a list"),
        ({"utterance": "a", "response": "b", "split": "later"}, "Line 1 has the unknown split later"),
        ({"utterance": "a", "response": "b", "split": "test"}, "no selected pair whose split is train"),
        ({"utterance": "a", "response": None}, r"no pairs left \(1 empty\)"),
    ],
)
def test_invalid_row_error_names_file_and_cause(tmp_path, row, message):
    with pytest.raises(InputError, match=f"p.jsonl.*{message}"):
        read_corpus(write_jsonl(tmp_path / "p.jsonl", [row]))


@pytest.fixture
def dataset(tmp_path):
    recordings = [
        {"texts": ["あ", "いう", "えおか", "き"]},
        {"texts": ["さ", "し"], "genre": "drama"},
        {"texts": ["た", "ち"], "split": "test"},
        {"texts": ["な", "に"], "split": "dev", "genre": "sport"},
        {"texts": ["ん"]},
    ]
    dataset = Dataset(write_dataset(tmp_path / "dataset", recordings)[0].root)
    pairs = dataset.read_shard("pairs", FIRST_ID).to_pydict() | {
        "kind": ["narration", "dialogue", "dialogue"],
        "genre": ["news", "news", "Weather"],
        "speaker_changed": [True, False, None],
        "speaker_change_probability": [1, 0, 0.7],
    }
    relevance = pa.table({"turn": [2, 1, 0], "visual_relevance": pa.array([0.2, 0.7, None], pa.float32())})
    replace_shards(dataset, FIRST_ID, {"pairs": pa.table(pairs, PAIRS), "relevance/siglip": relevance})
    return dataset.layout.root


def test_dataset_loads_splits_tokens_and_windows(dataset):
    loaded = load_for_training(dataset, PairSelection())
    corpus, windows = loaded.corpus, loaded.corpus.train.windows
    assert get_utterances(corpus) == ["あ", "い う", "え お か", "さ"]
    assert [int(corpus.recording_ids[index], 16) for index in windows.recording] == [0, 0, 0, 1]
    assert (windows.first_frame.tolist(), windows.response_first_frame.tolist()) == ([0, 1, 2, 0], [1, 2, 3, 1])
    assert [(item.utterance, item.response, item.frame_count) for item in loaded.items] == [("た", "ち", 1)]
    assert set(corpus.words[corpus.known_word_count :]) == set("たちなに")


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ({"genres": ("drama",)}, ["さ"]),
        ({"kinds": ("narration",)}, ["あ"]),
        ({"speaker_changed": True}, ["あ"]),
        ({"speaker_changed": False}, ["い う"]),
        ({"min_words": 2}, ["い う"]),
        ({"max_words": 2}, ["あ", "さ"]),
        ({"genres": ("weather",)}, ["え お か"]),
        ({"min_speaker_change": 0.7}, ["あ", "え お か"]),
        ({"min_speaker_change": 0.71}, ["あ"]),
        ({"min_relevance": 0.7}, ["い う"]),
        ({"min_relevance": 0.0, "relevance_encoder": "siglip"}, ["い う", "え お か"]),
    ],
)
def test_selection_filters_dataset_pairs(dataset, selection, expected):
    assert get_utterances(read_corpus(dataset, **selection)) == expected


def test_unknown_genre_error_lists_available_genres(dataset):
    with pytest.raises(UsageError, match="genre film: choose from drama, news, sport, weather"):
        read_corpus(dataset, genres=("film",))


@pytest.mark.parametrize("split", ["dev", "test"])
def test_held_out_split_never_replaces_missing_train_split(tmp_path, split):
    layout = write_dataset(tmp_path / "dataset", [{"texts": ["た", "ち"], "split": split}])[0]
    with pytest.raises(InputError, match=r"no selected pair whose split is train.*rensou split"):
        read_corpus(layout.root)


def test_pairs_without_a_score_are_counted_with_advice(dataset):
    loaded = load_data(dataset, PairSelection(min_relevance=0.5))
    assert +loaded.drop_counts == {"without_visual_relevance": 4, "not_selected": 1}
    assert "rensou embed" in loaded.messages[0]


def test_relevance_requires_exactly_one_encoder(dataset, tmp_path):
    with pytest.raises(UsageError, match="has none: run `rensou embed"):
        read_corpus(write_dataset(tmp_path / "other", [{"texts": "あい"}])[0].root, min_relevance=0.5)
    relevance = pa.table({"turn": [0], "visual_relevance": pa.array([1], pa.float32())})
    replace_shards(Dataset(dataset), FIRST_ID, {"relevance/clip": relevance})
    for encoder in (None, "dino"):
        with pytest.raises(UsageError, match="by clip, siglip: set `relevance_encoder`"):
            read_corpus(dataset, min_relevance=0.5, relevance_encoder=encoder)
    assert get_utterances(read_corpus(dataset, min_relevance=0.5, relevance_encoder="clip")) == ["あ"]


def test_score_columns_filter_a_pair_file(tmp_path):
    rows = [("a", "r", "0.8"), ("b", "r", "0,79"), ("c", "r", ""), ("d", "r", "95%")]
    path = write_tsv(tmp_path / "p.tsv", rows, ("utterance", "response", "Speaker change probability"))
    assert get_utterances(read_corpus(path, min_speaker_change=0.8)) == ["a", "d"]
    with pytest.raises(InputError, match="no visual_relevance column"):
        read_corpus(path, min_relevance=0.5)
    path.write_text(path.read_text().replace("95%", "95"))
    with pytest.raises(InputError, match="Line 5 has 95 as its speaker_change_probability"):
        read_corpus(path, min_speaker_change=0.8)


def test_workbook_numbers_are_text_and_dates_are_rejected(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [("utterance", "response"), (110, "a_x000D_\nb")]:
        workbook.active.append(row)
    workbook.save(tmp_path / "p.xlsx")
    corpus = read_corpus(tmp_path / "p.xlsx")
    assert (get_utterances(corpus), corpus.train.response_texts.to_pylist()) == (["110"], ["a b"])
    workbook.active.append(("when", datetime.time(9, 30)))
    workbook.save(tmp_path / "p.xlsx")
    with pytest.raises(InputError, match="Line 3 has a time value as its response"):
        read_corpus(tmp_path / "p.xlsx")


def test_format_1_passage_of_a_test_recording_is_not_trained_on(tmp_path):
    episode, new_lines = generate_lines(0, 6), generate_lines(1, 3)
    write_dataset(tmp_path, [{"texts": episode, "split": "test"}, {"texts": new_lines + episode}])
    loaded = load_for_training(str(convert_to_format_1(tmp_path)), PairSelection())
    assert loaded.corpus.train.response_texts.to_pylist() == [*new_lines[1:], episode[0]]
    assert (len(loaded.items), loaded.drop_counts["in_repeated_passages"]) == (5, 5)


def test_format_1_run_has_same_fingerprint_after_reloading():
    sample_directory = Path(__file__).parents[2] / "formats/1"
    description = rensou.open_run(sample_directory / "run").description
    corpus = load_for_training(str(sample_directory / "dataset"), description.selection).corpus
    assert corpus.fingerprint == description.fingerprint


@pytest.mark.parametrize("file_name", ["p.parquet", "dataset/p.parquet", "subsets/p.parquet"])
def test_filtered_parquet_keeps_frames_and_splits(dataset, tmp_path, file_name):
    (path := tmp_path / file_name).parent.mkdir(exist_ok=True)
    pairs = Dataset(dataset).pairs.to_table(filter=pc.field("kind") == "dialogue").to_pandas()
    pairs.iloc[::-1].astype({"recording_id": "category", "turn": "int64"}).to_parquet(path)
    loaded, expected = load_data(str(path), PairSelection()), load_data(dataset, PairSelection(kinds=("dialogue",)))
    assert (loaded.corpus.fingerprint, loaded.items) == (expected.corpus.fingerprint, expected.items)
    assert loaded.corpus.train.windows.response_first_frame.tolist() == [2, 3, 1]


def test_linked_parquet_supplies_edited_text_and_splits(dataset, tmp_path):
    rows = Dataset(dataset).read_shard("pairs", FIRST_ID).to_pylist()
    rows[0]["utterance"], rows[1]["split"] = "good day", "valid"
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "p.parquet")
    corpus = read_corpus(tmp_path / "p.parquet")
    assert get_utterances(corpus) == ["good day", "え お か"] and corpus.dev.windows.first_frame.tolist() == [1]


@pytest.mark.parametrize("changes", [{"first_frame": 9}, {"turn": 9}, {"recording_id": "removed"}])
def test_parquet_of_changed_dataset_is_rejected_and_without_dataset_is_text(dataset, tmp_path, changes):
    rows = Dataset(dataset).read_shard("pairs", FIRST_ID).to_pylist()
    pq.write_table(pa.Table.from_pylist([*rows[:2], rows[2] | changes]), path := tmp_path / "p.parquet")
    with pytest.raises(InputError, match="filter its pairs again"):
        read_corpus(path)
    shutil.rmtree(dataset)
    (tmp_path / "a/b").mkdir(parents=True)  # away from other tests' datasets
    loaded = load_data(str(path.rename(tmp_path / "a/b/p.parquet")), PairSelection())
    assert (len(loaded.corpus.train), loaded.corpus.dataset) == (3, None) and "not found" in loaded.messages[-1]
