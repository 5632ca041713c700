"""Reads a user-supplied DRCS table: a YAML or JSON mapping from glyph hash to replacement text."""

import re
import unicodedata
from pathlib import Path

import yaml

from rensou.schemas.errors import UsageError, format_os_error

_FORMAT_HINT = 'write one `hash: "text"` entry per line, with hashes from `rensou captions --glyphs`'


def read_drcs_table(path: Path) -> dict[str, str]:
    """Read and validate a DRCS table.

    Args:
        path: A YAML or JSON file that maps hexadecimal glyph hashes to strings.

    Returns:
        The replacement text by lower-case hash, as `DatasetSettings.drcs` stores it. An empty file gives {}.

    Raises:
        UsageError: `path` cannot be read or parsed, or is not a mapping from hashes to strings.
    """
    try:
        # BaseLoader loads every scalar as a string: an all-digit hash is not parsed as an int, nor `no` as a bool.
        document = yaml.load(path.read_bytes(), yaml.BaseLoader) or {}
    except OSError as error:
        raise UsageError(f"{path} cannot be read ({format_os_error(error)}): check the path.") from None
    except yaml.YAMLError as error:
        reason = " ".join(str(error).split())
        raise UsageError(f"{path} is not YAML or JSON in UTF-8 ({reason}): {_FORMAT_HINT}.") from None
    if not isinstance(document, dict):
        raise UsageError(f"{path} is not a table of glyphs: {_FORMAT_HINT}.")
    table = {unicodedata.normalize("NFKC", key).strip().lower(): text for key, text in document.items()}
    for key, text in table.items():
        if not re.fullmatch("[0-9a-f]+", key) or not isinstance(text, str):
            raise UsageError(f"{path} has {key}, which is not a glyph hash mapped to a string: {_FORMAT_HINT}.")
    return table
