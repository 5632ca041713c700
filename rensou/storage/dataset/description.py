"""dataset.json: the format version, the settings and the split policy. Every manifest has a copy, for recovery."""

import contextlib
import html
import re
from dataclasses import dataclass, field

import msgspec

from rensou.schemas.errors import UsageError
from rensou.schemas.settings import DatasetSettings, ExportRecord, SplitPolicy
from rensou.schemas.tables import FORMAT_VERSION
from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.io import files

_CARD_SETTING_ROW = re.compile(r"^\| `(\w+)` \| ([^|]*) \|$", re.MULTILINE)
_CARD_VALUES = {"on": True, "off": False, "unset": None}


@dataclass(frozen=True)
class _VersionHeader:
    format_version: int


@dataclass(frozen=True)
class DatasetDescription(_VersionHeader):
    settings: DatasetSettings
    split_policy: SplitPolicy = field(default_factory=SplitPolicy)
    export: ExportRecord | None = None


@dataclass(frozen=True)
class _ManifestHeader:
    description: DatasetDescription


def find_description(layout: DatasetLayout) -> DatasetDescription | None:
    """Return the dataset's description, recovering it if dataset.json is lost. None if `layout` is not a dataset.

    Raises:
        UsageError: The format is newer than this release supports, or dataset.json is corrupt and has no copy.
    """
    data = files.read_optional_bytes(layout.description_path)
    try:
        _check_version(layout, msgspec.json.decode(data or b"", type=_VersionHeader))
        return msgspec.json.decode(data or b"", type=DatasetDescription)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        description = _recover_from_manifests(layout) or _recover_from_card(layout)
        if description is None and data is not None:
            raise UsageError(
                f"{layout.description_path} is corrupt or was not written by Rensou ({error}): restore it."
            ) from None
        return description


def read_description(layout: DatasetLayout) -> DatasetDescription:
    """Return what `find_description` returns. Raises UsageError if `layout` is not a dataset."""
    if (description := find_description(layout)) is None:
        raise UsageError(f"{layout.root} is not a dataset (it has no dataset.json): create one with `rensou build`.")
    return description


def is_dataset(layout: DatasetLayout) -> bool:
    return find_description(layout) is not None


def write_description(layout: DatasetLayout, description: DatasetDescription) -> None:
    """Write dataset.json, unless it already has this content."""
    data = msgspec.json.format(msgspec.json.encode(description)) + b"\n"
    if files.read_optional_bytes(layout.description_path) != data:
        layout.write_file(layout.description_path, data)


def _check_version(layout: DatasetLayout, header: _VersionHeader) -> None:
    if header.format_version > FORMAT_VERSION:
        raise UsageError(
            f"{layout.root} is in format {header.format_version}, but this release supports up to format "
            f"{FORMAT_VERSION}: upgrade Rensou."
        )


def _recover_from_manifests(layout: DatasetLayout) -> DatasetDescription | None:
    for file in sorted(files.list_files(layout.manifest_directory), key=lambda file: -file.mtime_ns):
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
            description = msgspec.json.decode(files.read_bytes(file.path), type=_ManifestHeader).description
            _check_version(layout, description)
            return description
    return None


def _recover_from_card(layout: DatasetLayout) -> DatasetDescription | None:
    """Format 1 has no manifests, but its card lists every setting except the content of a `drcs` table."""
    card = (files.read_optional_bytes(layout.card_path) or b"").decode(errors="replace")
    version = re.search(r"^\| format version \| (\d+) \|$", card, re.MULTILINE)
    if version is None or not files.list_file_sizes(layout.get_table_directory("recordings")):
        return None
    rows = _CARD_SETTING_ROW.findall(card)
    values: dict[str, object] = {name: _CARD_VALUES.get(value, html.unescape(value)) for name, value in rows}
    values |= {"drcs": values.get("drcs") or {}, "caption_delay": values.get("caption_delay") or 0}
    try:
        description = DatasetDescription(int(version[1]), msgspec.convert(values, DatasetSettings, strict=False))
    except msgspec.ValidationError:
        return None
    _check_version(layout, description)
    return description
