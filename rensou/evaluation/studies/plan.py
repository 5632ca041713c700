"""Matching of a server's options to an existing study, or generation of a new one."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rensou.evaluation.ratings.forms import APPROPRIATE_FORM, CRITERIA_FORM, FORMS, MAX_RANK, RatingForm
from rensou.evaluation.studies.model_registry import ModelRegistry, ServedModel
from rensou.evaluation.studies.prompts import MAX_PROMPT_COUNT, read_prompts, sample_test_prompts
from rensou.evaluation.studies.store import get_store_path
from rensou.evaluation.studies.study import Study, StudyQuestion, get_study_path, list_ratings_paths, read_study
from rensou.schemas.errors import RensouError, UsageError
from rensou.storage.io.files import compute_digest
from rensou.training.api import TrainedRun, validate_range
from rensou.training.data.items import PairItem
from rensou.training.run_directory import write_json
from rensou.transforms.text import join_tokens


class NothingToJudgeError(UsageError):
    """There is no prompt, or no model that may be judged. The chat can still be served."""


class StudyPlan:
    """The inputs that determine a study. Studies with different keys never share a ratings file.

    Attributes:
        models: The models that judges rate.
        ratings_path: The study's CSV file.
    """

    def __init__(
        self,
        registry: ModelRegistry,
        prompts_by_group: Mapping[str, Sequence[PairItem]],
        form: RatingForm,
        k: int = 1,
        ratings: Path | None = None,
        log_warning: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.form, self.k, self._device, self._prompts_by_group = form, k, registry.device, prompts_by_group
        self._prompts = list(dict.fromkeys(item for items in prompts_by_group.values() for item in items))
        self._selected_models = [model for model in registry.models if prompts_by_group[model.group]]
        self._stage_keys = {model.label: model.read_stage_key() or "" for model in self._selected_models}
        directory = registry.judging_directory
        existing = self._find_study([ratings] if ratings else list_ratings_paths(directory))
        self.models = self._select_models(existing[1] if existing else None, log_warning)
        if existing:
            self.ratings_path = existing[0]
            return
        key = self._compute_key([model.label for model in self.models])
        self.ratings_path = ratings or directory / f"{form.name}-{key[:8]}.csv"
        self._validate_unused_path()
        if not ratings and any(directory.glob("*.csv")):
            log_warning(f"Starting a new study: the ratings in {directory} are for different prompts, models or forms.")

    def load_study(self) -> Study:
        """Return the study, limited to the replies of `models`. It is generated and stored if it does not exist."""
        labels = {model.label for model in self.models}
        if (study := read_study(self.ratings_path)) is None:
            stage_keys = {label: self._stage_keys[label] for label in sorted(labels)}
            study = Study(self._compute_key(labels), secrets.token_hex(16), self._generate_questions(), stage_keys)
            write_json(get_study_path(self.ratings_path), study)
        elif not self._matches_study(study):  # another server has created it since this plan was made
            self._validate_unused_path()
        questions = (question for question in study.questions if not labels.isdisjoint(dict(question.model_ranks)))
        return replace(study, questions=tuple(questions))

    def _compute_key(self, labels: Collection[str]) -> str:
        prompt_texts = [(item.utterance, item.candidates) for item in self._prompts]
        stage_keys = {label: self._stage_keys.get(label) for label in labels}
        return compute_digest(self.form.name, self.k, prompt_texts, stage_keys)

    def _matches_study(self, study: Study) -> bool:
        """This reads no dataset, so that a study resumes whether or not its frames are available."""
        labels = study.model_labels
        absent_models = (model for model in self._selected_models if model.label not in labels)
        return study.key == self._compute_key(labels) and all(
            model.requires_frames or model.is_stale for model in absent_models
        )

    def _find_study(self, ratings_paths: Sequence[Path]) -> tuple[Path, Study] | None:
        """Return the matching study that has the largest CSV file."""
        matches = [
            (path, study) for path in ratings_paths if (study := read_study(path)) and self._matches_study(study)
        ]
        return max(matches, key=lambda match: match[0].stat().st_size if match[0].exists() else 0, default=None)

    def _select_models(self, study: Study | None, log_warning: Callable[[str], None]) -> list[ServedModel]:
        models = []
        for model in self._selected_models:
            if model.is_stale:
                log_warning(f"{model.label} is not judged: it is stale, so retrain it with `rensou train all`.")
            elif study and model.label not in study.model_labels:
                log_warning(f"{model.label} is not judged: the study was started without it.")
            elif not study and not _supports_prompts(model, self._prompts_by_group[model.group]):
                log_warning(f"{model.label} is not judged: it requires the prompts' frames from its dataset.")
            else:
                models.append(model)
        if not models:
            raise NothingToJudgeError("Every selected model is stale or lacks its frames: retrain or add a model.")
        return models

    def _validate_unused_path(self) -> None:
        path = self.ratings_path
        if get_study_path(path).exists():
            raise UsageError(
                f"{path} belongs to a study with different prompts, models or form: "
                "use the original options, or set `ratings` to a new file."
            )
        if path.exists() or get_store_path(path).exists():
            raise UsageError(
                f"{path} has no study file {get_study_path(path).name}, which lists the rated replies: "
                "restore it to the same directory, or set `ratings` to a new file."
            )

    def _generate_questions(self) -> tuple[StudyQuestion, ...]:
        item_indices = {item: index for index, item in enumerate(self._prompts)}
        ranks_by_reply: dict[tuple[int, str], list[tuple[str, int]]] = defaultdict(list)
        for model in self.models:
            prompts = self._prompts_by_group[model.group]
            # A separate run object shares no buffers with the chat, and frees the model after use.
            run = TrainedRun(model.run.path, self._device)
            all_replies = run.replies(prompts, model.stage, k=self.k, input_nbest=model.input_nbest)
            if model.is_stale or model.read_stage_key() != self._stage_keys[model.label]:
                raise RensouError(f"{run.path} has been retrained since the server started: restart the server.")
            for item, replies in zip(prompts, all_replies, strict=True):
                # All replies are detokenised alike, since run-specific spacing would identify the model.
                for rank, text in enumerate([join_tokens(reply.tokens) for reply in replies] or [""], 1):
                    ranks_by_reply[item_indices[item], text].append((model.label, rank))
        return tuple(
            StudyQuestion(str(index + 1), self._prompts[index].utterance, text, tuple(model_ranks))
            for (index, text), model_ranks in sorted(ranks_by_reply.items())
        )


def plan_study(
    registry: ModelRegistry,
    form: str | None = None,
    *,
    prompts: str | None = None,
    items: int | None = None,
    k: int = 1,
    ratings: Path | None = None,
    log_warning: Callable[[str], None] = lambda _: None,
) -> StudyPlan:
    """Plan a study of the top `k` replies of each model in `registry`, with the CSV file `ratings`.

    Up to `items` prompts are read from the file `prompts`, or else sampled from the test split of the first run, or
    of each group of an experiment. The default `form` is the second paper's if the models differ in `input_nbest`.
    """
    input_counts = sorted({model.input_nbest for model in registry.models if model.input_nbest})
    form = form or (APPROPRIATE_FORM if input_counts else CRITERIA_FORM).name
    if form not in FORMS:
        raise UsageError(f"`form` must be {' or '.join(FORMS)}, got {form}.")
    validate_range("items", items, MAX_PROMPT_COUNT)
    validate_range("k", k, MAX_RANK)
    runs_by_group = {model.group: model.run for model in registry.models}
    if not registry.experiment_path:
        runs_by_group = dict.fromkeys(runs_by_group, registry.runs[0])
    prompts_by_group = {
        group: read_prompts(prompts, run, items) if prompts else sample_test_prompts(run, items)
        for group, run in runs_by_group.items()
    }
    candidate_counts = [len(item.input_texts) for group_items in prompts_by_group.values() for item in group_items]
    if not candidate_counts:
        raise NothingToJudgeError("There is no test split to judge: set `prompts` to a file of utterances.")
    if len(input_counts) > 1 and max(candidate_counts) <= input_counts[-2]:
        message = (
            f"No prompt has more than {max(candidate_counts)} candidates, so {input_counts[-2]} and {input_counts[-1]} "
            "input candidates are the same condition: set `prompts` to the output of `rensou recognize`."
        )
        if max(candidate_counts) <= input_counts[0]:
            raise UsageError(message)
        log_warning(message)
    return StudyPlan(registry, prompts_by_group, FORMS[form], k, ratings, log_warning)


def _supports_prompts(model: ServedModel, prompts: Sequence[PairItem]) -> bool:
    if not model.requires_frames:
        return True
    try:
        return all(model.run.build_prompt(item, model.stage).frames is not None for item in prompts)
    except (RensouError, OSError):
        return False
