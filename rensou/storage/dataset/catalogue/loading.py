"""Loads the committed state: _catalogue.json plus the journal, or the manifests if either is lost.

The journal is a linked list. Each transaction's file is named after the id of its predecessor, and the head file
names the last one that was applied. A transaction after the head is committed, but a kill may have interrupted it.
"""

from concurrent.futures import ThreadPoolExecutor

import msgspec

from rensou.storage.dataset.catalogue.records import INITIAL_COMMIT_ID, Catalogue, Manifest, Transaction
from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.io import files


def read_catalogue(layout: DatasetLayout) -> Catalogue:
    """Return the committed state, for a process that does not hold the commit lock. It is empty for a new dataset."""
    catalogue = load_applied_state(layout)
    if transaction := read_transaction(layout, catalogue.commit_id):
        catalogue.pending_ids = transaction.recording_ids
        # A mere addition is visible once it is applied. Other transactions may have replaced listed shards already.
        is_addition = len(catalogue.pending_ids) == 1 and catalogue.pending_ids.isdisjoint(catalogue.recordings)
        if not is_addition or catalogue.commit_id == INITIAL_COMMIT_ID:
            catalogue.apply_transaction(transaction)
    return catalogue


def load_applied_state(layout: DatasetLayout) -> Catalogue:
    """Return the state at the head of the journal."""
    for _ in range(2):  # a concurrent checkpoint can truncate the journal between the two reads
        catalogue = read_record(layout.catalogue_path, Catalogue)
        if catalogue and replay_journal(layout, catalogue):
            return catalogue
    return _rebuild_catalogue(layout)


def replay_journal(layout: DatasetLayout, catalogue: Catalogue) -> bool:
    """Advance `catalogue` to the head. Return False if the journal does not connect the two."""
    head = read_head(layout)
    while catalogue.commit_id != head:
        if (transaction := read_transaction(layout, catalogue.commit_id)) is None:
            return False
        catalogue.apply_transaction(transaction)
    return True


def read_head(layout: DatasetLayout) -> str:
    data = files.read_optional_bytes(layout.head_path) or b""
    return data.decode() if data.isalnum() else INITIAL_COMMIT_ID


def read_transaction(layout: DatasetLayout, parent_id: str) -> Transaction | None:
    return read_record(layout.get_transaction_path(parent_id), Transaction)


def read_record[T](path: str, record_type: type[T]) -> T | None:
    """Decode the JSON file `path`. Return None if it is missing or corrupt."""
    try:
        return msgspec.json.decode(files.read_optional_bytes(path) or b"", type=record_type)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def _rebuild_catalogue(layout: DatasetLayout) -> Catalogue:
    from rensou.storage.dataset.catalogue import recovery  # deferred: it imports pyarrow.parquet

    catalogue = Catalogue(read_head(layout))
    transaction = read_transaction(layout, catalogue.commit_id)
    manifest_paths = sorted(file.path for file in files.list_files(layout.manifest_directory))
    if (
        not manifest_paths
        and not transaction
        and (old := read_record(layout.catalogue_path, recovery.Format1Catalogue))
    ):
        return recovery.convert_catalogue(old)
    with ThreadPoolExecutor(16 if files.is_remote(layout.root) else 1) as executor:
        for manifest in filter(None, executor.map(lambda path: read_record(path, Manifest), manifest_paths)):
            if manifest.entry:
                catalogue.recordings[manifest.entry.recording_id] = manifest.entry
            if manifest.tombstone:
                catalogue.removed[manifest.tombstone.recording_id] = manifest.tombstone
    known_ids = {*catalogue.recordings, *catalogue.removed, *(transaction.recording_ids if transaction else ())}
    catalogue.recordings |= recovery.recover_entries(layout, known_ids)
    return catalogue
