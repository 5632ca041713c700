import shutil
from pathlib import Path

import pytest
import yaml

from rensou import open_dataset
from rensou.schemas.tables import POOL5_SIZE, TABLES
from rensou.storage.dataset.card import get_column_description, write_card
from rensou.storage.dataset.catalogue import read_catalogue
from rensou.storage.dataset.writing import remove_recordings
from tests.support.datasets.written_datasets import INJECTION_PAYLOAD, write_dataset

RECORDINGS_IN_ALL_SPLITS = [
    {"texts": ["あ", "い", "う"]},
    {"texts": ["か", "き"], "split": "test"},
    {"texts": ["さ", "し"], "split": "dev"},
    {"texts": ["た"]},
]


@pytest.fixture
def load_with_datasets(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    return lambda path, *config_name: datasets.load_dataset(str(path), *config_name, cache_dir=str(tmp_path / "cache"))


def get_card_path(layout):
    return Path(layout.root, "README.md")


def test_datasets_library_loads_every_table_of_built_dataset(demo_dataset, tmp_path, load_with_datasets):
    dataset = open_dataset(shutil.copytree(demo_dataset, tmp_path / "copy"))
    write_card(dataset.layout, dataset.description, read_catalogue(dataset.layout))
    for table, schema in TABLES.items():
        splits = load_with_datasets(dataset.layout.root, table)
        assert sum(map(len, splits.values())) == dataset.get_table(table).count_rows() > 0
        assert splits["train"].column_names == schema.names
    assert len(load_with_datasets(dataset.layout.root, "frames")["train"][0]["pool5"]) == POOL5_SIZE


def test_every_table_is_split_by_recording(tmp_path, load_with_datasets):
    write_dataset(tmp_path / "data", RECORDINGS_IN_ALL_SPLITS)
    pairs, turns = load_with_datasets(tmp_path / "data"), load_with_datasets(tmp_path / "data", "turns")
    assert {name: list(rows["utterance"]) for name, rows in pairs.items()} == {
        "train": ["あ", "い"],
        "dev": ["さ"],
        "test": ["か"],
    }
    assert list(turns["test"]["text"]) == ["か", "き"]


def test_rebuilt_recording_invalidates_datasets_cache(tmp_path, load_with_datasets):
    for texts in (["古い", "字幕"], ["新しい", "字幕"]):
        write_dataset(tmp_path / "data", [{"texts": texts}])
        assert list(load_with_datasets(tmp_path / "data", "pairs")["train"]["utterance"]) == texts[:1]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_user_edits_are_preserved_without_duplication(tmp_path, newline):
    layout, description, _ = write_dataset(tmp_path, RECORDINGS_IN_ALL_SPLITS)
    text = get_card_path(layout).read_text("utf-8")
    text = text.replace("license: other", "license: mit  # ask first")
    text = text.replace("configs:\n", "configs:\n- config_name: custom\n  data_files: custom.parquet\n")
    text = text.replace("from recorded TV\n", "from recorded TV\n\n研究室の録画。\n")
    text = text.replace("## Loading\n", "## Loading\n\nUse the big machine.\n")
    get_card_path(layout).write_text(text + "\n## Thanks\n", "utf-8-sig", newline=newline)

    remove_recordings(layout, [f"{1:016x}"])
    text = get_card_path(layout).read_text("utf-8")
    for expected_text in (
        "license: mit  # ask first",
        "研究室の録画。",
        "Use the big machine.",
        "## Thanks",
        "## Totals",
    ):
        assert text.count(expected_text) == 1
    assert "| pairs | 3 |" in text and "| pairs | 4 |" not in text and "split: test" not in text
    configs = yaml.safe_load(text.split("---\n")[1])["configs"]
    assert [config["config_name"] for config in configs] == [
        "pairs",
        "turns",
        "frames",
        "programmes",
        "recordings",
        "custom",
    ]
    write_card(layout, description, read_catalogue(layout))
    assert get_card_path(layout).read_text("utf-8") == text


def test_existing_non_utf8_readme_is_preserved(tmp_path):
    existing_readme = "# 録画のメモ\n\n消さないこと".encode("cp932")
    (tmp_path / "README.md").write_bytes(existing_readme)
    write_dataset(tmp_path, RECORDINGS_IN_ALL_SPLITS)
    card = (tmp_path / "README.md").read_bytes()
    assert card.startswith(b"---\n") and existing_readme in card and b"copyright" in card


def test_markup_in_genre_is_escaped(tmp_path):
    write_dataset(tmp_path, [{"texts": ["あ", "い"], "genre": INJECTION_PAYLOAD + "|\n---"}])
    (line,) = [line for line in (tmp_path / "README.md").read_text("utf-8").splitlines() if "onerror" in line]
    assert "<" not in line and line.count("|") == 3


def test_card_is_written_for_empty_dataset(tmp_path):
    write_dataset(tmp_path, [])
    assert "| recordings | 0 |" in (tmp_path / "README.md").read_text("utf-8")


def test_every_column_has_description():
    assert not [name for schema in TABLES.values() for name in schema.names if not get_column_description(name)]
