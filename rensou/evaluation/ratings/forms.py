"""The rating forms of the two papers, and the record of one rating."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

from rensou.transforms.text import normalise_text

MAX_RANK = 100


@dataclass(frozen=True)
class Criterion:
    column: str
    name: str
    japanese_name: str
    question: str


@dataclass(frozen=True)
class RatingForm:
    name: str
    criteria: tuple[Criterion, ...]
    choices: tuple[str, ...]  # a rating value is an index into this tuple

    @property
    def columns(self) -> list[str]:
        return [criterion.column for criterion in self.criteria]


RatingKey = tuple[str, str, str, int]  # normalised model, item and judge, and rank


class Rating(NamedTuple):
    model: str
    item: str
    judge: str
    rank: int
    values: tuple[int, ...]  # in the order of the form's criteria
    reply_id: str = ""  # equal for the models that gave the same reply to an item; empty if unknown

    @property
    def key(self) -> RatingKey:
        return normalise_name(self.model), normalise_name(self.item), normalise_name(self.judge), self.rank


# Ishibashi and Miyamori, after NTCIR-13 STC-2.
CRITERIA_FORM = RatingForm(
    "criteria",
    (
        Criterion("fluent", "Fluent", "流暢さ", "Is it well-formed language, taken on its own?"),
        Criterion("coherent", "Coherent", "一貫性", "Does it follow from the utterance, in topic and in logic?"),
        Criterion("context_dependent", "Context-dependent", "文脈依存性", "Does it suit this utterance in particular?"),
        Criterion("informative", "Informative", "情報量", "Does it add something worth hearing?"),
    ),
    ("No", "Partly", "Yes"),
)
# Nishimura and others.
APPROPRIATE_FORM = RatingForm(
    "appropriate",
    (
        Criterion("informative", "Informative", "情報の十分さ", "Does it hold the information that is needed?"),
        Criterion("natural", "Natural", "自然さ", "Is it natural as language?"),
    ),
    ("No", "Yes"),
)
FORMS = {form.name: form for form in (CRITERIA_FORM, APPROPRIATE_FORM)}


def compute_label(fluent: int, coherent: int, context_dependent: int, informative: int) -> int:
    """Apply the paper's Rule 1. Return 0 for label L0, 1 for L1 and 2 for L2."""
    if fluent < 1 or coherent < 1:
        return 0
    return 2 if context_dependent == informative == 2 else 1


@functools.lru_cache(1 << 16)
def normalise_name(name: str) -> str:
    """Return a key for `name` that ignores letter case, character width, spacing and a trailing full stop."""
    return normalise_text(name).casefold().removesuffix(".")
