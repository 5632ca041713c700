"""A study's ratings: an append-only SQLite database that only servers write, and the CSV file derived from it."""

import contextlib
import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import xxhash

from rensou.evaluation.ratings.forms import FORMS, Rating, RatingForm, RatingKey
from rensou.evaluation.ratings.sheets import RatingSheet, format_ratings, read_ratings
from rensou.evaluation.studies.study import Study
from rensou.schemas.errors import InputError, RensouError, UsageError, format_write_error
from rensou.storage.io.atomic import atomic_write

FORMAT_VERSION = 1

_SCHEMA = f"""
    PRAGMA user_version = {FORMAT_VERSION};
    CREATE TABLE form (name TEXT);
    CREATE TABLE ratings (
        id INTEGER PRIMARY KEY, model TEXT, item TEXT, judge TEXT, rank INTEGER, answers TEXT, reply_id TEXT
    );
    CREATE TABLE csv_digests (digest TEXT PRIMARY KEY);  -- of each CSV version that a server wrote
"""


def get_store_path(ratings_path: Path) -> Path:
    return ratings_path.with_name(f"{ratings_path.name}.sqlite")


def read_store(ratings_path: Path) -> RatingSheet:
    """Return the current ratings in the store of `ratings_path`, as the CSV lists them."""
    with _connect(get_store_path(ratings_path)) as connection:
        (form_name,) = connection.execute("SELECT name FROM form").fetchone()
        ratings = {rating.key: rating for _, rating in _select_ratings(connection)}
    return RatingSheet(FORMS[form_name], list(ratings.values()), list(range(2, len(ratings) + 2)))


class RatingStore:
    """The caller holds the study's lock during each method call.

    Attributes:
        ratings: The latest rating for each key, as of the last `synchronise` or `add_ratings`.
    """

    def __init__(
        self, ratings_path: Path, study: Study, form: RatingForm, k: int, log_warning: Callable[[str], None]
    ) -> None:
        self.ratings: dict[RatingKey, Rating] = {}
        self._csv_path, self._store_path = ratings_path, get_store_path(ratings_path)
        self._study, self._form, self._include_rank, self._log_warning = study, form, k > 1, log_warning
        self._last_row_id = 0
        self._csv_content = b""

    def synchronise(self) -> None:
        """Load the ratings that any server has added, and rewrite the CSV if it differs from them."""
        if not self._store_path.exists():
            self._create_store()
        with _connect(self._store_path) as connection:
            new_rows = _select_ratings(connection, self._last_row_id)
        if new_rows:
            self.ratings.update((rating.key, rating) for _, rating in new_rows)
            self._last_row_id = new_rows[-1][0]
            self._csv_content = format_ratings(self._form, self.ratings.values(), self._include_rank)
        try:
            self._write_csv()
        except OSError as error:  # for example, a spreadsheet has locked the file
            self._log_warning(f"{format_write_error(str(self._csv_path), error)} {self._store_path} has every rating.")

    def add_ratings(self, ratings: Sequence[Rating]) -> None:
        """Commit `ratings` in one transaction. They supersede earlier ratings with the same keys."""
        with _connect(self._store_path) as connection:
            _insert_ratings(connection, self._study.assign_reply_ids(ratings))
        self.synchronise()

    def _create_store(self) -> None:
        """Create the database from the ratings in memory and in the CSV, which was release 0.1's only store."""
        sheet = read_ratings([self._csv_path]) if self._csv_path.exists() else RatingSheet(self._form)
        if sheet.form is not self._form:
            raise InputError(
                f"{self._csv_path} has the columns of another form: restore it, or set `ratings` to a new file."
            )
        with atomic_write(self._store_path) as temp_path:
            temp_path.write_bytes(b"")
            with _connect(temp_path) as connection:
                connection.executescript(_SCHEMA)
                connection.execute("INSERT INTO form VALUES (?)", [self._form.name])
                _insert_ratings(connection, self._study.assign_reply_ids([*sheet.ratings, *self.ratings.values()]))
                _insert_digest(connection, format_ratings(self._form, sheet.ratings, self._include_rank))
        self._last_row_id = 0

    def _write_csv(self) -> None:
        path = self._csv_path
        existing_content = path.read_bytes() if path.exists() else b""
        if not self.ratings or existing_content == self._csv_content:
            return
        digest = xxhash.xxh3_128_hexdigest(existing_content)
        with _connect(self._store_path) as connection:
            is_unedited = connection.execute("SELECT 1 FROM csv_digests WHERE digest = ?", [digest]).fetchone()
            _insert_digest(connection, self._csv_content)
        if existing_content and not is_unedited:
            backup_path = path.with_name(f"{path.name}.edited-{digest[:8]}")
            backup_path.write_bytes(existing_content)
            self._log_warning(f"{path} was edited, and edits do not change ratings: that version is now {backup_path}.")
        with atomic_write(path) as temp_path:
            temp_path.write_bytes(self._csv_content)


@contextlib.contextmanager
def _connect(path: Path) -> Iterator[sqlite3.Connection]:
    """Open an existing database, and commit on success."""
    try:
        connection = sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", timeout=30, uri=True)
        with contextlib.closing(connection), connection:
            if (version := connection.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
                raise UsageError(
                    f"{path} has format version {version}, but this release reads up to {FORMAT_VERSION}: "
                    "upgrade Rensou."
                )
            yield connection
    except sqlite3.Error as error:
        raise RensouError(
            f"{path} cannot be read or written ({error}): check its permissions and the free disk space. "
            "If it is corrupt, move it away to continue from the CSV."
        ) from error


def _select_ratings(connection: sqlite3.Connection, after_row_id: int = 0) -> list[tuple[int, Rating]]:
    rows = connection.execute("SELECT * FROM ratings WHERE id > ? ORDER BY id", [after_row_id])
    return [
        (row_id, Rating(model, item, judge, rank, tuple(json.loads(answers)), reply_id))
        for row_id, model, item, judge, rank, answers, reply_id in rows
    ]


def _insert_ratings(connection: sqlite3.Connection, ratings: Iterable[Rating]) -> None:
    rows = ((*rating[:4], json.dumps(rating.values), rating.reply_id) for rating in ratings)
    connection.executemany("INSERT INTO ratings VALUES (NULL, ?, ?, ?, ?, ?, ?)", rows)


def _insert_digest(connection: sqlite3.Connection, csv_content: bytes) -> None:
    connection.execute("INSERT OR IGNORE INTO csv_digests VALUES (?)", [xxhash.xxh3_128_hexdigest(csv_content)])
