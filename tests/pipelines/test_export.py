import io
import json
import shutil
import tarfile
import wave
from pathlib import Path

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest
import transformers
import trl
import webdataset

import rensou
from rensou.pipelines.exporting import runner
from rensou.schemas.settings import DatasetSettings
from rensou.storage.io import files
from tests.support.datasets.format_1_datasets import convert_to_format_1
from tests.support.datasets.media_datasets import hide_file, media  # noqa: F401
from tests.support.datasets.written_datasets import write_dataset
from tests.support.media.media_recordings import (
    BEEP_OFFSET,
    SPEAKERS,
    assert_picture_matches,
    get_beep_frequency,
    measure_beep,
)
from tests.support.media.recordings import generate_lines, write_recording
from tests.support.models.tiny_encoders import TOWER, VISION_TOWER, build_tokenizer, save_siglip

# ruff: noqa: F811

CHAT_TEMPLATE = (
    "{% for message in messages %}{% if (message.role == 'user') != (loop.index0 % 2 == 0) %}"
    "{{ raise_exception('Roles must alternate.') }}{% endif %}{% for part in message.content %}"
    "{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}<eos>{% endfor %}"
)


@pytest.fixture
def embedded(cli, media, tmp_path):
    cli("embed", media.dataset, "--encoder", save_siglip(tmp_path / "secret-models" / "tiny"))
    return media


def load_chat(directory):
    return datasets.load_dataset(str(directory), cache_dir=directory.parent / "cache")


def read_samples(directory):
    return list(webdataset.WebDataset(sorted(map(str, directory.glob("*.tar"))), shardshuffle=False).decode("rgb8"))


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_chat_has_alternating_messages_and_an_image_for_each_user_message(cli, media, tmp_path):
    summary = cli("export", media.dataset, "-o", tmp_path / "chat", "--format=chat", "--context=3", "--json").json
    chat, lines = load_chat(tmp_path / "chat"), generate_lines(0, 6)
    assert {split: len(rows) for split, rows in chat.items()} == summary["pairs"] == {"train": 5, "test": 3}
    assert summary["dataset_version"] == rensou.open_dataset(media.dataset).version
    assert summary["dataset_version"] in (tmp_path / "chat" / "README.md").read_text()
    example = chat["train"][4]
    assert [message["role"] for message in example["messages"]] == ["user", "assistant"] * 2
    assert [message["content"][-1]["text"] for message in example["messages"]] == lines[2:]
    for image, time in zip(example["images"], (3, 5), strict=True):
        assert image.width == 96
        assert_picture_matches(np.asarray(image), 0, time)


def test_trl_takes_a_training_step_on_the_chat_export(cli, media, tmp_path):
    cli("export", media.dataset, "-o", tmp_path / "chat", "--format=chat", "--image-size=128")
    rows, tokenizer = load_chat(tmp_path / "chat")["train"], build_tokenizer("<image>")
    assert rows[0]["images"][0].width == 128
    processor = transformers.LlavaProcessor(
        transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32),
        tokenizer,
        patch_size=8,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=CHAT_TEMPLATE,
    )
    model = transformers.LlavaForConditionalGeneration(
        transformers.LlavaConfig(
            vision_config=transformers.CLIPVisionConfig(**VISION_TOWER),
            text_config=transformers.LlamaConfig(**TOWER, vocab_size=len(tokenizer)),
            image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
        )
    )
    projection = model.model.multi_modal_projector.linear_1.weight
    initial_projection = projection.detach().clone()
    options = trl.SFTConfig(tmp_path / "trl", max_steps=1, use_cpu=True, bf16=False, report_to=[], save_strategy="no")
    result = trl.SFTTrainer(model, options, train_dataset=rows, processing_class=processor).train()
    assert result.global_step == 1
    assert np.isfinite(result.training_loss)
    assert not projection.equal(initial_projection)  # the images reached the loss


def test_chat_of_a_dataset_without_images_has_plain_text_content(cli, tmp_path):
    write_dataset(tmp_path / "dataset", [{"texts": ["あ", "い"]}], DatasetSettings(thumbnails=False))
    cli("export", tmp_path / "dataset", "-o", tmp_path / "chat", "--format=chat")
    [row] = load_chat(tmp_path / "chat")["train"]
    assert row["messages"] == [{"role": "user", "content": "あ"}, {"role": "assistant", "content": "い"}]
    assert "images" not in row


def test_webdataset_has_each_turns_text_images_features_and_audio(cli, embedded, tmp_path):
    cli("export", embedded.dataset, "-o", tmp_path / "tar", "--format=webdataset", "--audio", "--image-size=999")
    pairs = {pair.utterance: pair for pair in rensou.open_dataset(embedded.dataset)}
    samples = read_samples(tmp_path / "tar")
    assert sorted(sample["utterance.txt"] for sample in samples) == sorted(pairs)
    for sample in samples:
        pair = pairs[sample["utterance.txt"]]
        assert sample["response.txt"] == pair.response
        assert [turn["turn"] for turn in sample["json"]["context"]] == list(range(pair.row["turn"]))
        assert 0 < sample["json"]["visual_relevance"]["tiny"] < 1
        for role, response, window in (("utterance", False, pair.window), ("response", True, pair.response_window)):
            assert np.array_equal(sample[f"{role}.pool5.npy"], window.features)
            assert np.array_equal(
                sample[f"{role}.embeddings.tiny.npy"], pair.read_embeddings("tiny", response=response)
            )
            for index, time in enumerate(window.times):
                assert sample[f"{role}.{index:03d}.jpg"].shape == (96, 160, 3)
                assert_picture_matches(sample[f"{role}.{index:03d}.jpg"], int(pair.row["genre"] == "drama"), time)
            with wave.open(io.BytesIO(sample[f"{role}.wav"])) as file:
                audio, sample_rate = np.frombuffer(file.readframes(file.getnframes()), "<i2"), file.getframerate()
            onset, frequency = measure_beep(audio, sample_rate)
            assert (onset, len(audio) / sample_rate) == pytest.approx((BEEP_OFFSET, 1), abs=0.05)
            assert frequency == pytest.approx(get_beep_frequency(pair.row["turn"] + response), abs=10)


def test_tar_shards_are_numbered_consecutively_within_a_split(cli, tmp_path):
    write_dataset(tmp_path / "dataset", [{"texts": generate_lines(0, 503)}, {"texts": generate_lines(1, 3)}])
    cli("export", tmp_path / "dataset", "-o", tmp_path / "tar", "--format=webdataset")
    counts = {}
    for path in (tmp_path / "tar").glob("*.tar"):
        with tarfile.open(path) as archive:
            counts[path.name] = sum(name.endswith(".json") for name in archive.getnames())
    assert counts == {"train-000000.tar": 500, "train-000001.tar": 2, "train-000002.tar": 2}


def test_parquet_export_is_a_frozen_dataset_of_the_selected_pairs(cli, embedded, tmp_path):
    source, output = rensou.open_dataset(embedded.dataset), tmp_path / "subset"
    scores = source.get_table("relevance/tiny").to_table().to_pylist()
    score_by_turn = {(row["recording_id"], row["turn"]): row["visual_relevance"] for row in scores}
    scored_pairs = [(score_by_turn[pair.row["recording_id"], pair.row["turn"]], pair) for pair in source]
    threshold = sorted(score for score, pair in scored_pairs if pair.row["genre"] == "news")[-2]
    expected = [pair for score, pair in scored_pairs if pair.row["genre"] == "news" and score >= threshold]
    cli("export", embedded.dataset, "-o", output, "--genre=news", "--min-relevance", threshold)

    subset = rensou.open_dataset(output)
    assert [pair.row for pair in subset] == [pair.row for pair in expected]
    for actual_pair, expected_pair in zip(subset, expected, strict=True):
        assert np.array_equal(actual_pair.response_features, expected_pair.response_features)
        assert np.array_equal(actual_pair.read_embeddings("tiny"), expected_pair.read_embeddings("tiny"))
        assert actual_pair.window.thumbnails == expected_pair.window.thumbnails
    assert subset.frames.count_rows() == subset.get_table("embeddings/tiny").count_rows() <= 8
    assert source.version in (output / "README.md").read_text()
    assert len(datasets.load_dataset(str(output), split="train", cache_dir=tmp_path / "cache")) == 2
    assert cli("info", output, "--json").json["pairs_by_genre"] == {"news": 2}
    cli("verify", output)
    cli("train", "retrieval", output, "-o", tmp_path / "run")
    assert "frozen" in cli("embed", output, "--encoder", tmp_path / "secret-models" / "tiny", status=2).err


def test_format_1_dataset_is_exported_unmodified_and_embedded_after_migration(cli, media, tmp_path):
    content = read_files(convert_to_format_1(media.dataset))
    cli("export", media.dataset, "-o", tmp_path / "subset")
    cli("verify", tmp_path / "subset")
    assert read_files(media.dataset) == content
    assert [pair.row for pair in rensou.open_dataset(tmp_path / "subset")] == [
        pair.row for pair in rensou.open_dataset(media.dataset)
    ]
    assert cli("embed", media.dataset, "--encoder", save_siglip(tmp_path / "tiny"), "--json").json["done"] == 2
    cli("verify", media.dataset)


def test_context_leaves_out_a_format_1_passage_that_another_split_holds(cli, tmp_path):
    passage = generate_lines(0, 12)
    recordings = [{"texts": passage}, {"texts": [*passage, *generate_lines(1, 6)], "split": "test"}]
    write_dataset(tmp_path / "dataset", recordings)
    convert_to_format_1(tmp_path / "dataset")
    cli("export", tmp_path / "dataset", "-o", tmp_path / "chat", "--format=chat", "--context=20")
    messages = [message for row in load_chat(tmp_path / "chat")["test"] for message in row["messages"]]
    texts = {message["content"][-1]["text"] for message in messages}
    assert texts >= set(generate_lines(1, 6))
    assert texts.isdisjoint(passage[:-1])  # its last turn is the utterance of a new pair


def test_parquet_export_stores_images_at_the_requested_size(cli, media, tmp_path):
    with hide_file(media.recordings[0]):  # its images are scaled down from the stored ones
        cli("export", media.dataset, "-o", tmp_path / "subset", "--image-size=40")
    frames = datasets.load_dataset(str(tmp_path / "subset"), "frames", cache_dir=tmp_path / "cache")
    for seed, split in enumerate(("train", "test")):
        assert frames[split][-1]["thumbnail"].size == (40, 24)
        assert_picture_matches(np.asarray(frames[split][-1]["thumbnail"]), seed, frames[split][-1]["time"])
    cli("verify", tmp_path / "subset")


def read_all_content(directory):
    """Return the names and bytes of all files, and the values in Parquet files, which compression would hide."""
    content = read_files(directory)
    tables = [pq.read_table(directory / path) for path in content if path.suffix == ".parquet"]
    values = [table.select([name for name in table.column_names if name != "pool5"]).to_pylist() for table in tables]
    return b"\n".join([*content.values(), repr([list(content), values]).encode()])


@pytest.mark.parametrize("export_format", ["parquet", "webdataset"])
def test_features_only_export_has_no_text_picture_title_or_path(cli, embedded, tmp_path, export_format):
    titled_path = write_recording(tmp_path / "titled.ts", 2, title="極秘番組", channel="極秘テレビ")
    cli("build", titled_path, "-o", embedded.dataset)
    source = rensou.open_dataset(embedded.dataset)
    secrets = [text[:6] for text in source.turns.to_table()["text"].to_pylist()]
    secrets += [*SPEAKERS.values(), "極秘", "private-", "secret-", "titled", str(tmp_path.parent), "JFIF"]
    cli("export", embedded.dataset, "-o", tmp_path / "public", "--format", export_format, "--features-only")

    content, source_content = read_all_content(tmp_path / "public"), read_all_content(embedded.dataset)
    for secret in secrets:
        assert secret.encode() in source_content
        assert secret.encode() not in content
        assert json.dumps(secret)[1:-1].encode() not in content
    if export_format == "parquet":
        features = [pair.features for pair in rensou.open_dataset(tmp_path / "public")]
        cli("verify", tmp_path / "public")
        cli("info", tmp_path / "public")
    else:
        samples = sorted(read_samples(tmp_path / "public"), key=lambda sample: sample["__key__"])
        features = [sample["utterance.pool5.npy"] for sample in samples]
    assert np.array_equal(np.concatenate(features), np.concatenate([pair.features for pair in source]))


def test_missing_recording_fails_the_export_unless_it_is_skipped(cli, media, tmp_path):
    arguments = "export", media.dataset, "-o", tmp_path / "tar", "--format=webdataset", "--audio"
    with hide_file(media.recordings[0]):
        assert "private-news.ts" in cli(*arguments, status=1).err
        assert not (tmp_path / "tar").exists()
        result = cli(*arguments, "--skip-missing", "--json")
    assert "private-news.ts" in result.err
    assert (result.json["pairs"], result.json["omitted_pairs"]) == ({"test": 3}, {"without_recording": 5})


def test_export_is_reproducible_and_never_overwrites(cli, media, tmp_path, monkeypatch):
    arguments = "export", media.dataset, "--format=webdataset", "--split=test", "-o"
    for name in ("first", "second"):
        cli(*arguments, tmp_path / name)
    content = read_files(tmp_path / "first")
    assert content == read_files(tmp_path / "second")
    assert set(map(str, content)) == {"README.md", "export.json", "test-000000.tar"}
    monkeypatch.setattr(runner, "run_job", None)
    cli(*arguments, tmp_path / "first")
    assert "not empty" in cli(*arguments, tmp_path / "first", "--context=1", status=2).err
    assert "inside the dataset" in cli(*arguments, media.dataset / "subset", status=2).err
    assert read_files(tmp_path / "first") == content


def test_export_killed_while_moving_its_files_is_completed_by_a_rerun(cli, media, tmp_path, monkeypatch):
    output, move_file = tmp_path / "chat", files.move_file

    def fail_at_card(source, target):
        if Path(target) == output / "README.md":
            raise OSError("killed")
        move_file(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(files, "move_file", fail_at_card)
        cli("export", media.dataset, "-o", output, "--format=chat", status=1)
    assert not (output / "export.json").exists()
    cli("export", media.dataset, "-o", output, "--format=chat")
    assert {path.name for path in output.iterdir()} == {"README.md", "export.json", "train", "test"}


def test_dataset_modified_during_the_export_is_not_exported(cli, media, tmp_path, monkeypatch):
    def run_job_and_remove(*arguments, run_job=runner.run_job):
        outcomes = run_job(*arguments)
        shutil.rmtree(media.dataset)
        write_dataset(media.dataset, [{"texts": ["あ", "い"]}])
        return outcomes

    monkeypatch.setattr(runner, "run_job", run_job_and_remove)
    assert "was modified" in cli("export", media.dataset, "-o", tmp_path / "subset", status=1).err
    assert [path.name for path in (tmp_path / "subset").iterdir()] == [".rensou-export"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--audio"], "--audio requires --format webdataset"),
        (["--context=2"], "--context requires --format chat"),
        (["--format=chat", "--features-only"], "cannot be combined"),
        (["--format=chat", "--context=-1"], "between 0 and 100"),
        (["--image-size=0"], "--image-size must be"),
        (["--split=validation"], "not a split"),
        (["--split=dev"], "no pairs to export (8 in another split)"),
        (["--min-relevance=0.5"], "rensou embed"),
    ],
)
def test_invalid_options_are_refused_before_anything_is_written(cli, media, tmp_path, options, message):
    assert message in cli("export", media.dataset, "-o", tmp_path / "output", *options, status=2).err
    assert not (tmp_path / "output").exists()


def test_export_without_missing_recordings_is_not_done_once_they_are_restored(cli, fake_vgg16, tmp_path):
    paths = [write_recording(tmp_path / f"{seed}.ts", seed) for seed in range(2)]
    cli("build", *paths, "-o", tmp_path / "dataset")
    arguments = "export", tmp_path / "dataset", "-o", tmp_path / "tar", "--format=webdataset", "--audio"
    with hide_file(paths[0]):
        cli(*arguments, "--skip-missing")
        content = read_files(tmp_path / "tar")
        cli(*arguments, "--skip-missing")
        assert "0.ts" in cli(*arguments, status=1).err
    for flags in ([], ["--skip-missing"]):
        assert "lacks 3 pairs" in cli(*arguments, *flags, status=2).err
    assert read_files(tmp_path / "tar") == content
