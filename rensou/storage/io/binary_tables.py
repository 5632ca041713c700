"""Row readers for Parquet files and Excel workbooks."""

import contextlib
import itertools
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import IO, Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq

from rensou.schemas.errors import InputError

BinaryFormat = Literal["parquet", "workbook"]
NumberedRows = Iterator[tuple[int, dict[str, Any]]]

HEADER_SEARCH_ROWS = 50

_FORMATS_BY_MAGIC: dict[bytes, BinaryFormat] = {
    b"PAR1": "parquet",
    b"PK\x03\x04": "workbook",  # .xlsx or .ods
    b"\xd0\xcf\x11\xe0": "workbook",  # .xls, or an encrypted .xlsx
}
_BATCH_SIZE = 4096


def detect_binary_format(file: IO[bytes]) -> BinaryFormat | None:
    return _FORMATS_BY_MAGIC.get(file.read(4))


@contextlib.contextmanager
def open_parquet(file: IO[bytes]) -> Iterator[pq.ParquetFile]:
    """Read errors inside the context are raised as InputError."""
    try:
        yield pq.ParquetFile(file, page_checksum_verification=True)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError("The Parquet file is truncated or corrupt: write it again.") from error


def read_parquet_rows(
    file: IO[bytes], name_columns: Callable[[Sequence[str]], list[str]], read_columns: Collection[str]
) -> NumberedRows:
    """Yield each row with its 1-based number. Columns outside `read_columns`, which may be large, are None."""
    with open_parquet(file) as parquet_file:
        names = dict(zip(parquet_file.schema_arrow.names, name_columns(parquet_file.schema_arrow.names), strict=True))
        empty_row = dict.fromkeys(names.values())
        batches = parquet_file.iter_batches(
            _BATCH_SIZE, columns=[name for name in names if names[name] in read_columns]
        )
        renamed_batches = (batch.rename_columns([names[name] for name in batch.column_names]) for batch in batches)
        yield from enumerate((empty_row | row for batch in renamed_batches for row in batch.to_pylist()), 1)


def read_workbook_rows(
    file: IO[bytes], name_columns: Callable[[Sequence[str]], list[str]], required_columns: Collection[str]
) -> NumberedRows:
    """Yield the non-empty rows, with their numbers, of the only visible sheet that has one of `required_columns`."""
    import openpyxl  # deferred: the import takes about 150 ms
    from openpyxl.utils.escape import unescape

    def find_header(rows: Iterator[tuple[int, tuple[Any, ...]]]) -> tuple[tuple[Any, ...], list[str]] | None:
        for _, cells in itertools.islice(rows, HEADER_SEARCH_ROWS):
            texts = ["" if cell is None else str(cell) for cell in cells]
            if not set(required_columns).isdisjoint(names := name_columns(texts)):
                return cells, names
        return None

    with _convert_workbook_errors():
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        tables = {}
        for sheet in workbook.worksheets:
            sheet.reset_dimensions()  # some writers store a wrong size, which drops rows
            rows = enumerate(sheet.iter_rows(values_only=True), 1)
            if sheet.sheet_state == "visible" and (header := find_header(rows)):
                tables[sheet.title] = *header, rows
        if not tables:
            raise InputError(f"No sheet has a column named {' or '.join(required_columns)}: add a header row.")
        if len(tables) > 1:
            raise InputError(f"The sheets {', '.join(tables)} each have pairs: merge them, or hide all but one.")
        ((header_cells, names, rows),) = tables.values()
        for row_number, cells in rows:
            if cells != header_cells and any(cell is not None and str(cell).strip() for cell in cells):
                values = (unescape(cell) if isinstance(cell, str) else cell for cell in cells)  # such as _x000D_
                yield row_number, dict(zip(names, itertools.chain(values, itertools.repeat(None)), strict=False))


@contextlib.contextmanager
def _convert_workbook_errors() -> Iterator[None]:
    try:
        yield
    except (InputError, ImportError, MemoryError):
        raise
    except Exception as error:  # the ZIP, XML and openpyxl errors share no narrower base class
        raise InputError(
            "The file is corrupt, encrypted or not an .xlsx workbook: save it as .xlsx without a password, or as CSV."
        ) from error
