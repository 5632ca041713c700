import pytest

from rensou.storage.io import atomic
from rensou.storage.io.atomic import atomic_write


def test_atomic_write_syncs_file_before_rename_and_directory_after(tmp_path, monkeypatch):
    path, fsync_calls = tmp_path / "file", []
    monkeypatch.setattr(atomic, "fsync_path", lambda synced_path: fsync_calls.append((synced_path, path.exists())))
    with atomic_write(path) as temp_path:
        temp_path.write_text("new")
    assert fsync_calls == [(temp_path, False), (tmp_path, True)]
    assert path.read_text() == "new"


def test_atomic_write_preserves_target_and_deletes_temp_file_on_error(tmp_path):
    (path := tmp_path / "file").write_text("old")
    with pytest.raises(OSError, match="disk full"), atomic_write(path) as temp_path:
        temp_path.write_text("partial")
        raise OSError("disk full")
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"
