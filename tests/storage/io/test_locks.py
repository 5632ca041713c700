from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from rensou.schemas.errors import RensouError
from rensou.storage.io.locks import lock_file


def test_non_blocking_lock_raises_until_released(tmp_path):
    lock_path = tmp_path / "locks" / "writer"
    with (
        lock_file(lock_path, "dataset"),
        pytest.raises(RensouError, match="Another process is writing to dataset"),
        lock_file(lock_path, "dataset"),
    ):
        pass
    with lock_file(lock_path, "dataset"):
        pass


def test_blocking_lock_waits_until_released(tmp_path):
    def acquire_and_release():
        with lock_file(tmp_path / "lock", "ratings", blocking=True):
            pass

    with ThreadPoolExecutor(1) as executor:
        with lock_file(tmp_path / "lock", "ratings"):
            future = executor.submit(acquire_and_release)
            assert wait([future], timeout=0.2).not_done
        future.result(timeout=10)
