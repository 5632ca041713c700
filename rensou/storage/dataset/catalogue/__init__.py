"""The committed state of a dataset: its records, and how they are loaded or recovered."""

from rensou.storage.dataset.catalogue.loading import read_catalogue
from rensou.storage.dataset.catalogue.records import (
    Catalogue,
    CatalogueEntry,
    Shard,
    SkippedInput,
    SkipReason,
    Tombstone,
    find_recording,
)

__all__ = [
    "Catalogue",
    "CatalogueEntry",
    "Shard",
    "SkipReason",
    "SkippedInput",
    "Tombstone",
    "find_recording",
    "read_catalogue",
]
