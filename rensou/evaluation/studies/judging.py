"""Collection of ratings for a study. All state is on disk, so a server restart loses nothing."""

import contextlib
import functools
import hmac
import threading
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from rensou.evaluation.ratings.forms import Rating, normalise_name
from rensou.evaluation.studies.plan import StudyPlan
from rensou.evaluation.studies.store import RatingStore
from rensou.evaluation.studies.study import Study, StudyQuestion, get_study_path
from rensou.schemas.errors import RensouError, format_write_error
from rensou.storage.io.locks import lock_file

MAX_NAME_LENGTH = 60

_ORDER_CACHE_SIZE = 64  # judges


class JudgeInputError(Exception):
    """An invalid request from a judge. Other errors may contain a model's name and are never shown to judges."""


@dataclass(frozen=True)
class QuestionView:
    utterance: str
    reply: str
    values: tuple[int, ...] | None  # the saved rating, if any


@dataclass(frozen=True)
class JudgeView:
    """The state of a judge's page. A reply is identified only by `position` in that judge's order."""

    study_token: str
    question_count: int
    rated_count: int
    position: int  # equals `question_count` once all questions are rated
    utterance: str | None = None
    reply: str | None = None
    values: tuple[int, ...] | None = None  # the saved rating, if any


class JudgingService:
    """A new study is generated on first use. An existing one is opened at once, so that corruption fails startup."""

    def __init__(self, plan: StudyPlan, log_warning: Callable[[str], None] = lambda _: None) -> None:
        self.plan, self._log_warning = plan, log_warning
        self._labels = {model.label for model in plan.models}
        self._shuffle_questions = functools.lru_cache(_ORDER_CACHE_SIZE)(self._compute_order)
        self._thread_lock = threading.Lock()
        self.update_files()

    @functools.cached_property
    def _study(self) -> Study:
        return self.plan.load_study()

    @functools.cached_property
    def _store(self) -> RatingStore:
        return RatingStore(self.plan.ratings_path, self._study, self.plan.form, self.plan.k, self._log_warning)

    @functools.cached_property
    def _study_token(self) -> str:
        """Changes whenever a position may denote another reply."""
        return self._derive_token(f"order {sorted(self._labels)}")

    def prepare_study(self) -> str:
        """Generate the replies if necessary, and return the judges' access token, which is stable across restarts."""
        try:
            with self._lock_study():
                return self._derive_token("access")
        except OSError as error:
            raise RensouError(format_write_error(str(self.plan.ratings_path), error)) from error

    def update_files(self) -> None:
        """Rewrite the CSV of an existing study if it differs from the store."""
        if get_study_path(self.plan.ratings_path).exists():
            self.prepare_study()

    def get_view(self, judge: str, position: int | None = None) -> JudgeView:
        """Return the question at `position`; by default, the first one that `judge` has not rated."""
        with self._lock_study():
            return self._build_view(_sanitise_name(judge), position)

    def list_questions(self, judge: str) -> list[QuestionView]:
        """Return all questions in the order of `judge`."""
        with self._lock_study():
            return self._list_questions(_sanitise_name(judge))

    def save_rating(self, study_token: str, judge: str, position: int, values: Sequence[int]) -> JudgeView:
        """Durably store a rating, replacing any previous one, and return the next unrated question."""
        judge, form = _sanitise_name(judge), self.plan.form
        if len(values) != len(form.criteria) or not set(values) <= set(range(len(form.choices))):
            raise JudgeInputError("Answer every question, then save.")
        with self._lock_study():
            if study_token != self._study_token or not 0 <= position < len(self._study.questions):
                raise JudgeInputError("The study on the server has changed: reload the page.")
            question = self._shuffle_questions(judge)[position]
            self._store.add_ratings(self._build_ratings(question, judge, tuple(values)))
            return self._build_view(judge, None, search_start=position)

    @contextlib.contextmanager
    def _lock_study(self) -> Iterator[None]:
        """Exclude other threads and servers, and load the ratings that they have stored."""
        path = self.plan.ratings_path
        with self._thread_lock, lock_file(path.with_name(f".{path.name}.lock"), path, blocking=True):
            self._store.synchronise()
            yield

    def _build_view(self, judge: str, position: int | None, search_start: int = 0) -> JudgeView:
        questions = self._list_questions(judge)
        count = len(questions)
        unrated_positions = [index for index, question in enumerate(questions) if question.values is None]
        if position is None or not 0 <= position < count:
            position = min(unrated_positions, key=lambda index: (index - search_start) % count, default=count)
        question_fields = vars(questions[position]) if position < count else {}
        return JudgeView(self._study_token, count, count - len(unrated_positions), position, **question_fields)

    def _list_questions(self, judge: str) -> list[QuestionView]:
        def build_question_view(question: StudyQuestion) -> QuestionView:
            ratings = [self._store.ratings.get(rating.key) for rating in self._build_ratings(question, judge, ())]
            values = ratings[0].values if ratings[0] and all(ratings) else None
            return QuestionView(question.utterance, question.reply, values)

        return [build_question_view(question) for question in self._shuffle_questions(judge)]

    def _build_ratings(self, question: StudyQuestion, judge: str, values: tuple[int, ...]) -> list[Rating]:
        model_ranks = ((label, rank) for label, rank in question.model_ranks if label in self._labels)
        return [Rating(label, question.item, judge, rank, values) for label, rank in model_ranks]

    def _compute_order(self, judge: str) -> list[StudyQuestion]:
        return self._study.shuffle_questions(judge)

    def _derive_token(self, purpose: str) -> str:
        return hmac.digest(self._study.secret.encode(), purpose.encode(), "sha256").hex()[:32]


def _sanitise_name(name: str) -> str:
    """Collapse whitespace in `name`, remove control and format characters, and validate its length."""
    visible_name = "".join(
        character for character in " ".join(name.split()) if unicodedata.category(character) not in ("Cc", "Cf")
    )
    if not normalise_name(visible_name) or len(visible_name) > MAX_NAME_LENGTH:
        raise JudgeInputError(f"Enter a name of 1 to {MAX_NAME_LENGTH} characters.")
    return visible_name.strip()
