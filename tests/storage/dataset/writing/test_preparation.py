import pytest

from rensou.schemas.errors import UsageError
from rensou.schemas.settings import DatasetSettings
from rensou.schemas.sources import FileStat, RecordingSource
from rensou.storage.dataset.catalogue import SkippedInput
from rensou.storage.dataset.description import read_description
from rensou.storage.dataset.writing import get_writer, prepare_dataset, resolve_settings
from tests.support.datasets.written_datasets import write_dataset


def test_caption_delay_is_accepted_for_one_run_after_transient_failure(tmp_path):
    layout, _, _ = write_dataset(tmp_path, [{"texts": "あい"}])
    with pytest.raises(UsageError, match="`caption_delay` live, not 4"):
        resolve_settings(layout, {"caption_delay": 4.0})
    source = RecordingSource(FileStat("/recordings/live.ts", 1, 1))
    get_writer(layout, "run").record_skipped(SkippedInput(source, None, "failed", "No network.", is_transient=True))
    settings = resolve_settings(layout, {"caption_delay": 4.0})
    prepare_dataset(layout, settings)
    assert (settings.caption_delay, read_description(layout).settings) == (4.0, DatasetSettings())
