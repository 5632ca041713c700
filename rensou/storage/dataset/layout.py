"""The paths of the files and directories in a dataset."""

import os
from dataclasses import dataclass
from typing import Self

from rensou.storage.io import files


@dataclass(frozen=True)
class DatasetLayout:
    root: str

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> Self:
        return cls(files.make_absolute(path))

    @property
    def description_path(self) -> str:
        return f"{self.root}/dataset.json"

    @property
    def card_path(self) -> str:
        return f"{self.root}/README.md"

    @property
    def catalogue_path(self) -> str:
        return f"{self.root}/_catalogue.json"

    @property
    def lock_directory(self) -> str:
        return f"{self.root}/_locks"

    @property
    def manifest_directory(self) -> str:
        return f"{self.root}/_manifests"

    @property
    def journal_directory(self) -> str:
        return f"{self.root}/_journal"

    @property
    def head_path(self) -> str:
        """Contains the id of the last transaction that was applied completely."""
        return f"{self.journal_directory}/head"

    @property
    def index_directory(self) -> str:
        return f"{self.root}/_index"

    @property
    def log_directory(self) -> str:
        return f"{self.root}/_logs"

    @property
    def rebuild_marker_directory(self) -> str:
        """Contains an empty file for each recording that failed verification. The next build rebuilds them."""
        return f"{self.root}/_broken"

    @property
    def work_directory(self) -> str:
        return f"{self.root}/_work"

    @property
    def temp_directory(self) -> str:
        return f"{self.work_directory}/scratch"

    def get_manifest_path(self, recording_id: str) -> str:
        return f"{self.manifest_directory}/{recording_id}.json"

    def get_transaction_path(self, parent_id: str) -> str:
        """Return the path of the transaction that follows the transaction `parent_id`."""
        return f"{self.journal_directory}/{parent_id}.json"

    def get_table_directory(self, table: str) -> str:
        return f"{self.root}/{table}"

    def get_shard_path(self, table: str, recording_id: str) -> str:
        return f"{self.get_table_directory(table)}/{recording_id}.parquet"

    def get_staging_directory(self, recording_id: str) -> str:
        return f"{self.work_directory}/{recording_id}"

    def get_staged_path(self, recording_id: str, checksum: str) -> str:
        """Return the path of an uncommitted shard. It is content-addressed, so concurrent writers cannot conflict."""
        return f"{self.get_staging_directory(recording_id)}/staged-{checksum}"

    def write_file(self, path: str, data: bytes) -> None:
        """Atomically replace `path`, which must be inside this dataset."""
        files.write_bytes(path, data, self.temp_directory)
