"""A study: every model's replies to a set of prompts, generated once and then immutable."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from rensou.evaluation.ratings.forms import Rating, normalise_name
from rensou.schemas.errors import InputError, format_os_error
from rensou.storage.io.files import compute_digest

STUDY_SUFFIX = ".study.json"


class StudyQuestion(msgspec.Struct, frozen=True):
    """One reply to rate. Identical replies to an item share a question, whose rating counts for each model."""

    item: str
    utterance: str
    reply: str
    model_ranks: tuple[tuple[str, int], ...] = msgspec.field(name="authors")  # (model label, rank of the reply)


@dataclass(frozen=True)
class Study:
    key: str
    secret: str  # salts the shuffle and the judges' token, so that neither can be predicted
    questions: tuple[StudyQuestion, ...]
    stage_keys: dict[str, str] = field(default_factory=dict)  # by model label; release 0.1 did not store them

    @property
    def model_labels(self) -> set[str]:
        return {label for question in self.questions for label, _ in question.model_ranks}

    def shuffle_questions(self, judge: str) -> list[StudyQuestion]:
        """Return the questions in the deterministic order of `judge`: items are shuffled, then replies within each."""
        seed = self.secret, normalise_name(judge)

        def get_sort_key(question: StudyQuestion) -> tuple[str, str]:
            return compute_digest(seed, question.item), compute_digest(seed, question.item, question.reply)

        return sorted(self.questions, key=get_sort_key)

    def assign_reply_ids(self, ratings: Iterable[Rating]) -> list[Rating]:
        """Return `ratings` with a `reply_id` for each reply that several models gave."""
        return [
            rating._replace(reply_id=self._shared_reply_ids.get((*rating.key[:2], rating.rank), rating.reply_id))
            for rating in ratings
        ]

    @functools.cached_property
    def _shared_reply_ids(self) -> dict[tuple[str, str, int], str]:
        # The prefix prevents a spreadsheet from parsing the digest as a number.
        return {
            (normalise_name(label), question.item, rank): f"r{compute_digest(question.utterance, question.reply)[:8]}"
            for question in self.questions
            if len(question.model_ranks) > 1
            for label, rank in question.model_ranks
        }


def get_study_path(ratings_path: Path) -> Path:
    return ratings_path.with_suffix(STUDY_SUFFIX)


def list_ratings_paths(directory: Path) -> list[Path]:
    """Return the CSV path of each study in `directory`. The CSV does not exist before the first rating."""
    study_paths = sorted(directory.glob(f"*{STUDY_SUFFIX}"))
    return [path.with_name(f"{path.name.removesuffix(STUDY_SUFFIX)}.csv") for path in study_paths]


def read_study(ratings_path: Path) -> Study | None:
    """Return the study that `ratings_path` belongs to, or None if there is no study file."""
    path = get_study_path(ratings_path)
    try:
        return msgspec.json.decode(path.read_bytes(), type=Study) if path.exists() else None
    except OSError as error:
        raise InputError(f"{path} cannot be read ({format_os_error(error)}): check its permissions.") from None
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is corrupt ({error}): restore it from a backup.") from None
