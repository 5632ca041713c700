"""The ratings CSV format. Writing escapes spreadsheet formulas; reading accepts the dialects that spreadsheets save."""

import csv
import functools
import io
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rensou.evaluation.ratings.forms import (
    APPROPRIATE_FORM,
    CRITERIA_FORM,
    MAX_RANK,
    Rating,
    RatingForm,
    RatingKey,
    normalise_name,
)
from rensou.schemas.errors import InputError, format_os_error
from rensou.storage.io.tabular import MalformedRowError, NotTextError, TableReader, escape_formula, unescape_formula
from rensou.storage.io.text import SPREADSHEET_ENCODINGS

MAX_FILE_BYTES = 100 << 20

_KEY_COLUMNS = ("model", "item", "judge")
_OPTIONAL_COLUMNS = ("rank", "reply_id")
_KNOWN_COLUMNS = {*_KEY_COLUMNS, *CRITERIA_FORM.columns, *APPROPRIATE_FORM.columns, *_OPTIONAL_COLUMNS}
_NUMBER_PATTERN = re.compile(r"\+?[0-9]+(?:[.,][0-9]*)?(?:e[-+]?[0-9]+)?")
_BOOLEAN_VALUES = {"true": 1, "yes": 1, "false": 0, "no": 0}
_INVISIBLE_CHARACTERS = "\ufeff\u200b\x1a"  # byte order mark, zero-width space, DOS end-of-file marker


@dataclass
class RatingSheet:
    form: RatingForm
    ratings: list[Rating] = field(default_factory=list)
    row_numbers: list[int] = field(default_factory=list)  # the spreadsheet row number of each rating
    unrated_row_count: int = 0  # rows that identify a reply but have no rating values


def read_ratings(paths: Sequence[Path]) -> RatingSheet:
    return merge_sheets(paths, [_read_sheet(path) for path in paths])


def merge_sheets(paths: Sequence[Path], sheets: Sequence[RatingSheet]) -> RatingSheet:
    """Merge the `sheets` of `paths`. Raise InputError if their forms differ or a rating key occurs twice."""
    merged = RatingSheet(sheets[0].form, unrated_row_count=sum(sheet.unrated_row_count for sheet in sheets))
    locations: dict[RatingKey, tuple[Path, int]] = {}
    for path, sheet in zip(paths, sheets, strict=True):
        if sheet.form is not merged.form:
            raise InputError(f"{path} and {paths[0]} use different forms: score them separately.")
        for rating, row_number in zip(sheet.ratings, sheet.row_numbers, strict=True):
            if (key := rating.key) in locations:
                first_path, first_row_number = locations[key]
                raise InputError(
                    f"{path}, row {row_number}: judge {rating.judge} has already rated this reply, in row "
                    f"{first_row_number} of {first_path.name}; delete one of the rows, or number a model's replies "
                    'in a "rank" column.'
                )
            locations[key] = path, row_number
        merged.ratings += sheet.ratings
        merged.row_numbers += sheet.row_numbers
    return merged


def _read_sheet(path: Path) -> RatingSheet:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({format_os_error(error)}): provide a CSV file of ratings.") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path} exceeds {MAX_FILE_BYTES >> 20} MB: provide a CSV file that contains only ratings.")
    try:
        return _parse_sheet(data)
    except NotTextError:
        raise InputError(f"{path} is a workbook, or not text in a known encoding: save it as CSV in UTF-8.") from None
    except MalformedRowError as error:
        raise InputError(
            f"{path}, row {error.row_number}: invalid CSV ({error.reason}); "
            "quote any name that contains a delimiter, and check for an unclosed quote."
        ) from None
    except InputError as error:
        raise InputError(f"{path}, {error}") from None


def _parse_sheet(data: bytes) -> RatingSheet:
    reader = TableReader(
        data, _KNOWN_COLUMNS, column_key=_normalise_column_name, strict=False, encodings=SPREADSHEET_ENCODINGS
    )
    form, columns = _detect_form(reader.header, reader.header_row_number)
    sheet = RatingSheet(form)
    for record in reader:
        cells = {column: record.cells[column].strip().strip(_INVISIBLE_CHARACTERS) for column in columns}
        if not any(cells.values()) or _is_repeated_header(cells):
            continue
        if not any(cells[column] for column in form.columns):
            sheet.unrated_row_count += 1
            continue
        sheet.ratings.append(_parse_rating(form, cells, record.row_number))
        sheet.row_numbers.append(record.row_number)
    return sheet


def _normalise_column_name(name: str) -> str:
    return "".join(filter(str.isalnum, normalise_name(name)))


def _is_repeated_header(cells: dict[str, str]) -> bool:
    """Return True for a header row in any spelling, which occurs in concatenated files."""
    return all(_normalise_column_name(cell) == _normalise_column_name(column) for column, cell in cells.items())


def _detect_form(header: list[str], row_number: int) -> tuple[RatingForm, list[str]]:
    """Return the form that `header` matches and the columns to read."""
    has_all_criteria = set(CRITERIA_FORM.columns).issubset(header)
    form = APPROPRIATE_FORM if "natural" in header and not has_all_criteria else CRITERIA_FORM
    if missing := [column for column in (*_KEY_COLUMNS, *form.columns) if column not in header]:
        raise InputError(
            f"row {row_number}: the header lacks {', '.join(missing)}; it must contain model, item and judge, and "
            f"either {', '.join(CRITERIA_FORM.columns)} or {', '.join(APPROPRIATE_FORM.columns)}."
        )
    columns = [*_KEY_COLUMNS, *form.columns, *(column for column in _OPTIONAL_COLUMNS if column in header)]
    if duplicates := [column for column in columns if header.count(column) > 1]:
        raise InputError(f"row {row_number}: duplicate column {duplicates[0]}; rename or delete one.")
    return form, columns


def _parse_rating(form: RatingForm, cells: dict[str, str], row_number: int) -> Rating:
    def parse_integer(column: str, valid_range: range) -> int:
        text = normalise_name(cells[column]).removeprefix("'")
        boolean_value = _BOOLEAN_VALUES.get(text) if valid_range == range(2) else None
        value = float(text.replace(",", ".")) if _NUMBER_PATTERN.fullmatch(text) else boolean_value
        if value is None or value not in valid_range:
            actual = f'"{cells[column][:40]}"' if cells[column] else "empty"
            raise InputError(
                f"row {row_number}: {column} is {actual}; "
                f"expected an integer from {valid_range[0]} to {valid_range[-1]}."
            )
        return int(value)

    if empty_columns := [column for column in _KEY_COLUMNS if not cells[column]]:
        raise InputError(
            f"row {row_number}: {empty_columns[0]} is empty; fill it in, or delete the row if it is not a rating."
        )
    model, item, judge = (unescape_formula(cells[column]) for column in _KEY_COLUMNS)
    rank = parse_integer("rank", range(1, MAX_RANK + 1)) if cells.get("rank") else 1
    values = tuple(parse_integer(column, range(len(form.choices))) for column in form.columns)
    return Rating(model, item, judge, rank, values, normalise_name(cells.get("reply_id", "")))


def format_ratings(form: RatingForm, ratings: Collection[Rating], include_rank: bool) -> bytes:
    """Return the CSV file's content. It has a reply_id column if any rating has an id."""
    buffer, escape_name = io.StringIO(), functools.cache(escape_formula)
    writer = csv.writer(buffer)
    include_id = any(rating.reply_id for rating in ratings)
    writer.writerow([*_KEY_COLUMNS, *form.columns, *["rank"] * include_rank, *["reply_id"] * include_id])
    for model, item, judge, rank, values, reply_id in ratings:
        names = map(escape_name, (model, item, judge))
        writer.writerow([*names, *values, *[rank] * include_rank, *[escape_name(reply_id)] * include_id])
    text = buffer.getvalue()
    # Excel decodes non-ASCII text as UTF-8 only if the file starts with a byte order mark.
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")
