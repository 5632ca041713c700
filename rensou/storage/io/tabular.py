"""Readers for pair files and other tables. Format, delimiter, encoding and gzip are detected from the content."""

import contextlib
import csv
import functools
import gzip
import io
import itertools
import json
import re
import unicodedata
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import date, time, timedelta
from typing import IO, Any, NamedTuple, cast

from rensou.schemas.errors import InputError, format_os_error
from rensou.storage.io import binary_tables, files
from rensou.storage.io.binary_tables import HEADER_SEARCH_ROWS, BinaryFormat, NumberedRows
from rensou.storage.io.text import detect_encoding, sample_lines, sample_words

TableRow = dict[str, Any]

PAIR_COLUMNS = (
    *("utterance", "response", "candidates", "group", "split", "audio"),
    *("genre", "kind", "speaker_changed", "speaker_change_probability", "visual_relevance"),
)
FRAME_COLUMNS = ("turn", "first_frame", "frame_count", "response_first_frame", "response_frame_count")
MAX_LINE_LENGTH = 1 << 20  # characters

_BUFFER_BYTES = 1 << 20
_DELIMITERS = "\t,;|"
_COMMENT_PREFIXES = ("#", "//")
_STRIPPED_CHARACTERS = "\ufeff\x1a"  # byte order marks, which recur in concatenated files, and the DOS EOF marker
_GZIP_MAGIC = b"\x1f\x8b"
# An apostrophe is inserted before a formula prefix at every position where a cell starts under any delimiter.
_CELL_START, _FORMULA_PREFIX = r"(?:^|(?<=[;\t\r\n]))", r"(?=[\s'\"]*[-=+@－＝＋＠])"
_FORMULA_START_PATTERN = re.compile(_CELL_START + _FORMULA_PREFIX)
_FORMULA_ESCAPE_PATTERN = re.compile(f"{_CELL_START}'{_FORMULA_PREFIX}")


class NotTextError(InputError):
    """The file is not text in a supported encoding. It may be a binary format, such as audio."""


class MalformedRowError(InputError):
    """A row has invalid quoting, or more cells than the header has columns."""

    row_number: int
    reason: str


class TableRecord(NamedTuple):
    """One data row. Both numbers are 1-based; they differ after a cell that contains a line break."""

    line_number: int
    row_number: int
    cells: dict[str, str]


@functools.lru_cache(maxsize=256)
def _normalise_column_name(name: str) -> str:
    """Fold case and width, remove invisible characters and a leading "#", and join words with underscores."""
    printable = "".join(character for character in name if character.isprintable() or character.isspace())
    return "_".join(unicodedata.normalize("NFKC", printable).casefold().split()).lstrip("#_")


class TableReader:
    """Iterates over the data rows of a delimited file, skipping title lines, blank rows and repeated headers.

    Attributes:
        header: The column names. A header cell that matches a known column is replaced by that column's name.
        header_row_number: The header's 1-based row number.
    """

    def __init__(
        self,
        source: str | bytes,
        known_columns: Collection[str],
        *,
        required_columns: Collection[str] = (),
        column_key: Callable[[str], str] = _normalise_column_name,
        strict: bool = True,
        encodings: Sequence[str] = (),
        detected_encoding: str | None = None,
    ) -> None:
        """Detect the encoding, the delimiter and the header.

        Args:
            source: The file's path or URI, or its content.
            known_columns: Column names to recognise. The header is the line that matches most of them.
            required_columns: If not empty, the header is instead the first line that matches one of these.
            column_key: Maps a header cell or a column name to the key by which they are compared.
            strict: Reject invalid quoting and cells in trailing unnamed columns. A TSV file whose quoting is invalid
                is read with literal quotes. If false, the file is parsed as leniently as in a spreadsheet.
            encodings: Candidate encodings. If empty, detection is unrestricted.
            detected_encoding: A previous result of `detect_file_encoding`, to avoid repeating the detection.

        Raises:
            NotTextError: `source` is not text.
            InputError: `source` is unreadable, or has none of `required_columns`.
        """
        self._source, self._strict, self._column_key = source, strict, column_key
        self._columns_by_key = {column_key(name): name for name in known_columns}
        self._encoding = detected_encoding or detect_file_encoding(source, encodings)
        first_lines = _read_first_lines(source, self._encoding)
        self._header_line_index, self._delimiter, self.header = self._find_header(first_lines, required_columns)
        title_rows = self._parse_leniently(first_lines[: self._header_line_index], self._delimiter)
        self.header_row_number = sum(1 for _ in title_rows) + 1

    def __iter__(self) -> Iterator[TableRecord]:
        """Yield the data rows, padded with empty cells to the header's length. Raises MalformedRowError."""
        header, skipped_line_count = self.header, self._header_line_index
        has_literal_quotes = self._strict and self._delimiter == "\t" and not self._has_valid_quoting()
        with self._open_csv_reader(has_literal_quotes) as reader:
            line_number, row_number = skipped_line_count + 1, self.header_row_number
            try:
                header_cells: list[str] = next(reader, [])
                line_number, row_number = skipped_line_count + reader.line_num + 1, row_number + 1
                for cells in reader:
                    if "".join(cells[len(header) :]).strip():
                        raise csv.Error(f"{len(cells)} cells, but the header has {len(header)} columns")
                    if cells != header_cells and "".join(cells).strip():
                        padded_cells = itertools.chain(cells, itertools.repeat(""))
                        yield TableRecord(line_number, row_number, dict(zip(header, padded_cells, strict=False)))
                    line_number, row_number = skipped_line_count + reader.line_num + 1, row_number + 1
            except csv.Error as csv_error:
                error = MalformedRowError(
                    f"Line {line_number} cannot be read ({csv_error}): enclose a cell in double quotes if it contains "
                    f"{self._delimiter!r}, a quote or a line break, and double the quotes inside it."
                )
                error.row_number, error.reason = row_number, str(csv_error)
                raise error from None

    @contextlib.contextmanager
    def _open_csv_reader(self, has_literal_quotes: bool = False) -> Iterator[Any]:
        """Yield a csv.reader that starts at the header."""
        with open_lines(self._source, self._encoding) as lines:
            yield csv.reader(
                itertools.islice(lines, self._header_line_index, None),
                delimiter=self._delimiter,
                quoting=csv.QUOTE_NONE if has_literal_quotes else csv.QUOTE_MINIMAL,
                skipinitialspace=True,
                strict=self._strict,
            )

    def _has_valid_quoting(self) -> bool:
        """Return True if a TSV file uses CSV quoting, as spreadsheets do. Other programs write quotes literally."""
        with self._open_csv_reader() as reader:
            try:
                # Two literal quotes would merge the rows between them into one cell with tabs and line breaks.
                return not any("\t" in cell and "\n" in cell for cells in reader for cell in cells)
            except csv.Error:
                return False

    def _find_header(self, lines: Sequence[str], required_columns: Collection[str]) -> tuple[int, str, list[str]]:
        """Return the header's index in `lines`, its delimiter and its column names."""
        known_columns = set(self._columns_by_key.values())

        def count_matches(candidate: tuple[int, str, list[str]]) -> int:
            return len(known_columns.intersection(candidate[2]))

        def parse_candidate(line_index: int) -> tuple[int, str, list[str]]:
            return max(
                (
                    (line_index, delimiter, self._parse_header(lines[line_index:], delimiter))
                    for delimiter in _DELIMITERS
                ),
                key=count_matches,
            )

        candidates = map(parse_candidate, range(len(lines)))
        if not required_columns:
            return max(candidates, key=count_matches, default=(0, ",", []))
        for line_index, delimiter, names in candidates:
            if set(names).intersection(required_columns):
                return line_index, delimiter, names
        raise InputError(f"The file has no column named {' or '.join(required_columns)}: add a header row.")

    def _parse_header(self, lines: Sequence[str], delimiter: str) -> list[str]:
        """Parse the row that starts at `lines[0]` as column names."""
        cells = next(self._parse_leniently(lines, delimiter), [])
        names = [self._columns_by_key.get(self._column_key(cell), cell) for cell in cells]
        # A trailing unnamed column would mask a row that has an unquoted delimiter.
        while self._strict and names and not names[-1].strip():
            names.pop()
        return names

    @staticmethod
    def _parse_leniently(lines: Sequence[str], delimiter: str) -> Iterator[list[str]]:
        """Yield the rows of `lines` up to the first CSV error."""
        with contextlib.suppress(csv.Error):
            yield from csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def read_rows(path: str, required_columns: Collection[str]) -> NumberedRows:
    """Return an iterator of (line or row number, row) over a TSV, CSV, JSON Lines, Parquet or xlsx pair file.

    The header of a delimited file or a sheet is the first row that names one of `required_columns`.
    """
    if file_format := detect_file_format(path):
        return _read_binary_rows(path, file_format, required_columns)
    encoding = detect_file_encoding(path)
    content_lines = (line for line in _read_first_lines(path, encoding) if not line.startswith(_COMMENT_PREFIXES))
    first_line = next(filter(None, map(str.strip, content_lines)), None)
    if first_line is None:
        raise InputError("The file is empty: expected TSV, CSV or JSON Lines with one row per pair.")
    if first_line.startswith(("{", "[{")) or first_line == "[":
        return _read_json_rows(path, encoding)
    return _read_delimited_rows(path, encoding, required_columns)


def _read_binary_rows(path: str, file_format: BinaryFormat, required_columns: Collection[str]) -> NumberedRows:
    def name_columns(cells: Sequence[str]) -> list[str]:
        names = list(map(_match_pair_column, cells))
        if not set(required_columns).isdisjoint(names):
            _validate_unique_columns(names)
        return names

    with _open_decompressed(path) as file:
        if file_format == "parquet":
            yield from binary_tables.read_parquet_rows(
                file, name_columns, {*PAIR_COLUMNS, *FRAME_COLUMNS, "recording_id"}
            )
        else:
            yield from binary_tables.read_workbook_rows(file, name_columns, required_columns)


def _match_pair_column(name: str) -> str:
    return normalised_name if (normalised_name := _normalise_column_name(name)) in PAIR_COLUMNS else name


def _validate_unique_columns(header: list[str]) -> None:
    if duplicate := next((name for name in PAIR_COLUMNS if header.count(name) > 1), None):
        raise InputError(f"The file has two columns named {duplicate}: rename or remove one.")


def _read_delimited_rows(path: str, encoding: str, required_columns: Collection[str]) -> NumberedRows:
    reader = TableReader(path, PAIR_COLUMNS, required_columns=required_columns, detected_encoding=encoding)
    _validate_unique_columns(reader.header)
    for line_number, _, cells in reader:
        yield line_number, cells


def _read_json_rows(path: str, encoding: str) -> NumberedRows:
    with open_lines(path, encoding) as lines:
        for line_number, line in enumerate(lines, 1):
            if (text := line.strip()) and not text.startswith(_COMMENT_PREFIXES):
                try:
                    yield line_number, parse_json_row(text)
                except InputError as error:
                    raise InputError(f"Line {line_number} {error}.") from None


def parse_json_row(line: str) -> TableRow:
    """Parse one JSON Lines record. The caller prefixes an InputError's message with the line's location."""
    try:
        row = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise InputError(f"is not JSON ({getattr(error, 'msg', 'too large')}): write one object per line") from None
    if not isinstance(row, dict):
        raise InputError('is not a JSON object: write an object such as {"utterance": "..."} on each line')
    return {_match_pair_column(key): value for key, value in row.items()}


def get_cell_text(row: TableRow, column: str) -> str:
    """Return `row[column]` as one line of text, or "" if it is missing or null.

    The caller prefixes an InputError's message with the row's location.
    """
    value = row.get(column)
    if isinstance(value, list | dict):
        raise InputError(f"has a list or an object as its {column}: expected a string")
    if isinstance(value, bytes | date | time | timedelta) and column in ("utterance", "response"):
        raise InputError(f"has a {type(value).__name__} value as its {column}: format the cell or column as text")
    # pandas writes a missing value as NaN, the only value that is not equal to itself.
    return "" if value is None or value != value else collapse_whitespace(str(value))


def collapse_whitespace(text: str) -> str:
    """Collapse whitespace to single spaces, and remove lone surrogates, which JSON allows but UTF-8 does not."""
    return " ".join(text.encode(errors="ignore").decode().split())


def escape_formula(text: str) -> str:
    """Return `text` as a CSV cell value that a spreadsheet does not evaluate."""
    return _FORMULA_START_PATTERN.sub("'", text)


def unescape_formula(cell: str) -> str:
    return _FORMULA_ESCAPE_PATTERN.sub("", cell)


def estimate_row_count(path: str) -> int:
    """Return an estimate for progress reporting, or 0 for a workbook, which would have to be parsed."""
    file_format = detect_file_format(path)
    with _open_decompressed(path) as file:
        if file_format == "parquet":
            with binary_tables.open_parquet(file) as parquet_file:
                return int(parquet_file.metadata.num_rows)
        return 0 if file_format else sum(block.count(b"\n") for block in iter(lambda: file.read(_BUFFER_BYTES), b""))


def detect_file_format(path: str) -> BinaryFormat | None:
    with _open_decompressed(path) as file:
        return binary_tables.detect_binary_format(file)


def detect_file_encoding(source: str | bytes, encodings: Sequence[str] = ()) -> str:
    """Return the encoding of a file, given its path or content. Raises NotTextError.

    `encodings` lists the candidates for a file that is ASCII except for a few names.
    """
    with _open_decompressed(source) as file:
        encoding = detect_encoding(sample_words(file) if encodings else sample_lines(file), encodings)
    if encoding is None:
        raise NotTextError(
            "The file is corrupt, or not text in a known encoding: save it as TSV, CSV or JSON Lines in UTF-8."
        )
    return encoding


@contextlib.contextmanager
def open_lines(source: str | bytes, encoding: str) -> Iterator[Iterator[str]]:
    """Yield an iterator over the decoded lines of a file, given its path or content. Line endings are kept."""
    with _open_decompressed(source) as file:
        yield _iter_lines(io.TextIOWrapper(file, encoding, newline=""))


def _read_first_lines(source: str | bytes, encoding: str) -> list[str]:
    with open_lines(source, encoding) as lines:
        return list(itertools.islice(lines, HEADER_SEARCH_ROWS))


def _iter_lines(file: IO[str]) -> Iterator[str]:
    line_number = 0
    try:
        for line_number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH), ""), 1):
            if len(line) == MAX_LINE_LENGTH:
                raise InputError(f"Line {line_number} has over {MAX_LINE_LENGTH:,} characters: write one row per line.")
            yield line.strip(_STRIPPED_CHARACTERS)
    except UnicodeError as error:
        raise InputError(
            f"The file has mixed encodings or is corrupt after line {line_number}: save it as UTF-8."
        ) from error


@contextlib.contextmanager
def _open_decompressed(source: str | bytes) -> Iterator[IO[bytes]]:
    """Open a path or a buffer, decompressing gzip data. I/O errors are raised as InputError."""
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else files.open_input(source) as raw_file:
            is_gzipped = raw_file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
            raw_file.seek(0)
            file = io.BufferedReader(cast(io.RawIOBase, raw_file), _BUFFER_BYTES)
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if is_gzipped else file
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError("The file's gzip data is truncated or corrupt: copy or compress it again.") from None
    except OSError as error:
        raise InputError(
            f"The file cannot be read ({format_os_error(error)}): check its path and permissions."
        ) from None
