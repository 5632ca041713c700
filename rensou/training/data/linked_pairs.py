"""A Parquet file of a dataset's pairs, which is linked back to that dataset for its frames."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import fs

from rensou.schemas.errors import InputError, RensouError
from rensou.storage.dataset.reader import Dataset
from rensou.storage.io import files
from rensou.storage.io.binary_tables import open_parquet
from rensou.storage.io.tabular import detect_file_format
from rensou.training.data.corpus import SPLITS
from rensou.training.data.file_source import parse_split
from rensou.training.data.tokenization import split_words

_KEY_COLUMNS = ("recording_id", "turn", "first_frame", "frame_count")
_EDITABLE_COLUMNS = ("utterance", "response", "genre", "kind", "speaker_changed", "split")


@dataclass(frozen=True)
class LinkedPairs:
    dataset: Dataset
    rows_by_recording: dict[str, pa.Table]  # the file's rows, in turn order

    def read_pairs(self, recording_id: str) -> pa.Table:
        """Return the recording's stored pairs that the file lists, with the file's text, labels and splits."""
        rows, stored = self.rows_by_recording[recording_id], self.dataset.read_shard("pairs", recording_id)
        try:
            rows = rows.cast(pa.schema([stored.field(name) for name in rows.column_names]))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise InputError(f"A column does not have its type in the dataset ({error}): restore it.") from None
        pairs = stored.take(pc.index_in(rows["turn"], stored["turn"]))
        if not all(rows[name].equals(pairs[name]) for name in _KEY_COLUMNS):
            raise _build_mismatch_error(self.dataset, recording_id)
        for name in rows.column_names:
            column = rows[name]
            if column.equals(pairs[name]):
                continue
            if name == "split":
                stored_split = self.dataset.entries[recording_id].split
                column = pa.array([_normalise_split(value) or stored_split for value in column.to_pylist()])
            elif name in ("utterance", "response"):
                tokens = pa.array(
                    [split_words(text or "", False) for text in column.to_pylist()], pa.list_(pa.string())
                )
                pairs = pairs.set_column(pairs.column_names.index(f"{name}_tokens"), f"{name}_tokens", tokens)
            pairs = pairs.set_column(pairs.column_names.index(name), name, column)
        return pairs


def has_frame_columns(path: str) -> bool:
    """Return True for a Parquet file whose rows identify a dataset's pairs, and have no recognition candidates."""
    if detect_file_format(path) != "parquet":
        return False
    with files.open_input(path) as file, open_parquet(file) as parquet_file:
        names = parquet_file.schema_arrow.names
    return set(_KEY_COLUMNS) <= set(names) and "candidates" not in names


def find_linked_dataset(path: str) -> Dataset | None:
    """Return the nearest dataset that has the most of the file's recordings, or None if none has any."""
    recording_ids = set(_read_columns(path, ("recording_id",))["recording_id"].unique().to_pylist())
    best_dataset, best_count = None, 0
    for directory in dict.fromkeys(_list_nearby_directories(path)):
        with contextlib.suppress(RensouError, OSError):  # an unrelated directory may be unreadable
            if files.stat_file(f"{directory}/dataset.json"):
                dataset = Dataset(directory)
                if (count := len(recording_ids & dataset.entries.keys())) > best_count:
                    best_dataset, best_count = dataset, count
        if best_count == len(recording_ids):
            break
    return best_dataset


def link_pairs(path: str, dataset: Dataset) -> LinkedPairs:
    table = _read_columns(path, (*_KEY_COLUMNS, *_EDITABLE_COLUMNS))
    table = table.drop_columns("recording_id").append_column("recording_id", table["recording_id"].cast(pa.string()))
    table = table.sort_by([("recording_id", "ascending"), ("turn", "ascending")])
    rows_by_recording, offset = {}, 0
    for recording_id, rows in itertools.groupby(table["recording_id"].to_pylist()):
        if recording_id not in dataset.entries:
            raise _build_mismatch_error(dataset, recording_id)
        rows_by_recording[recording_id] = table.slice(offset, row_count := sum(1 for _ in rows))
        offset += row_count
    return LinkedPairs(dataset, rows_by_recording)


def _normalise_split(name: str | None) -> str | None:
    try:
        return None if (split := parse_split({"split": name})) is None else SPLITS[split]
    except InputError as error:
        raise InputError(f"A row {error}.") from None


def _read_columns(path: str, columns: tuple[str, ...]) -> pa.Table:
    with files.open_input(path) as file, open_parquet(file) as parquet_file:
        return parquet_file.read([name for name in columns if name in parquet_file.schema_arrow.names])


def _list_nearby_directories(path: str) -> Iterator[str]:
    """Yield the file's directory, that directory's parent and the working directory, each with its subdirectories."""
    directory = files.make_absolute(path).rpartition("/")[0]
    for parent in (directory, directory.rpartition("/")[0], files.make_absolute(".")):
        if parent.endswith(":/"):  # above a bucket
            continue
        yield parent
        with contextlib.suppress(OSError):
            filesystem, filesystem_path = files.resolve_filesystem(parent or "/")
            children = filesystem.get_file_info(fs.FileSelector(filesystem_path))
            yield from sorted(f"{parent}/{child.base_name}" for child in children if not child.is_file)


def _build_mismatch_error(dataset: Dataset, recording_id: str) -> InputError:
    return InputError(
        f"The pairs of recording {recording_id} are not those in {dataset.layout.root}, which has changed since: "
        "filter its pairs again, or drop the first_frame column to train on the text alone."
    )
