import shutil

import pytest

from rensou.schemas.errors import UsageError
from rensou.transforms.embeddings.checkpoints import resolve_checkpoint


def write_model(directory, weights=b"weights", config="{}"):
    directory.mkdir()
    (directory / "config.json").write_text(config)
    (directory / "model.safetensors").write_bytes(weights)
    return str(directory)


def test_revision_of_a_directory_depends_on_its_model_files_only(tmp_path):
    original = resolve_checkpoint(write_model(tmp_path / "original"))
    shutil.copytree(original.location, tmp_path / "copy")
    (tmp_path / "copy" / "README.md").write_text("notes")
    assert resolve_checkpoint(str(tmp_path / "copy")).revision == original.revision
    assert resolve_checkpoint(write_model(tmp_path / "tuned", b"other")).revision != original.revision
    assert (original.name, original.has_text_model) == ("original", False)


@pytest.mark.parametrize("config", [None, "{", "3"])
def test_directory_without_valid_config_is_refused(tmp_path, config):
    with pytest.raises(UsageError, match=r"no valid config\.json"):
        resolve_checkpoint(write_model(tmp_path / "model", config=config) if config else str(tmp_path / "missing"))


def test_hub_model_downloads_the_commit_that_was_resolved(tmp_path, monkeypatch):
    snapshot, revisions = write_model(tmp_path / ("a" * 40), config='{"text_config": {}}'), []

    def download(name, file_name="", *, revision, **_):
        revisions.append(revision)
        return f"{snapshot}/{file_name}"

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    checkpoint = resolve_checkpoint("owner/model", "v2")
    assert (checkpoint.name, checkpoint.has_text_model, checkpoint.download_files()) == ("owner/model", True, snapshot)
    assert revisions == ["v2", "a" * 40]
