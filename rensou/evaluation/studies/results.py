"""The scores of CSV files, of a run's study or of an experiment's study."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rensou.evaluation.experiments.layout import is_experiment, list_runs
from rensou.evaluation.ratings.scores import ScoreReport, score_sheet
from rensou.evaluation.ratings.sheets import RatingSheet, merge_sheets, read_ratings
from rensou.evaluation.studies.experiment_scores import GroupScores, build_tables, score_groups
from rensou.evaluation.studies.model_registry import format_experiment_label, get_judging_directory
from rensou.evaluation.studies.store import get_store_path, read_store
from rensou.evaluation.studies.study import list_ratings_paths, read_study
from rensou.evaluation.tables import ResultTable, write_table
from rensou.schemas.errors import InputError, RensouError, UsageError, format_write_error
from rensou.training.run_directory import RunDirectory


@dataclass(frozen=True)
class StudyResults:
    """All fields but `report` are empty unless an experiment was scored."""

    report: ScoreReport
    groups: dict[str, GroupScores] = field(default_factory=dict)
    tables: dict[Path, ResultTable] = field(default_factory=dict)  # by the path of the Markdown file


def score_ratings(
    paths: Sequence[Path], k: int | None = None, log_warning: Callable[[str], None] = lambda _: None
) -> StudyResults:
    """Score the CSV files in `paths`, or else the study of the run or experiment in `paths`.

    If `paths` has an experiment, its ratings are also averaged over seeds, and written to its tables directory.
    """
    directories = [path for path in paths if path.is_dir()]
    if len(directories) > 1:
        raise UsageError(f"{directories[0]} and {directories[1]} have separate studies: score them separately.")
    csv_paths = [path for path in paths if path not in directories] or [_find_ratings(directories[0])]
    sheet = merge_sheets(csv_paths, [_read_study_ratings(path, log_warning) for path in csv_paths])
    if not sheet.ratings:
        raise InputError(f"{', '.join(map(str, csv_paths))} contains no ratings: fill in at least one row.")
    report = score_sheet(sheet, k)
    if not (directories and is_experiment(experiment_path := directories[0])):
        return StudyResults(report)
    for path in csv_paths:
        _validate_stage_keys(experiment_path, path)
    runs = list_runs(experiment_path)
    groups = score_groups(runs, sheet, report.tables[0][0].k, log_warning)
    tables, output_directory = {}, experiment_path / "tables"
    try:
        for name, table in build_tables(groups, list(dict.fromkeys(run.arm for run in runs))):
            tables[write_table(table, output_directory, name)[0]] = table
    except OSError as error:
        raise RensouError(format_write_error(str(output_directory), error)) from error
    return StudyResults(report, groups, tables)


def _find_ratings(directory: Path) -> Path:
    """Return the CSV path of the only study of a run or experiment that has ratings."""
    paths = [
        path
        for path in list_ratings_paths(get_judging_directory(directory))
        if path.exists() or (get_store_path(path).exists() and read_store(path).ratings)
    ]
    if not paths:
        raise UsageError(
            f"{directory} has no ratings: collect them with `rensou serve {directory}`, "
            "or name their CSV file after the directory."
        )
    if len(paths) > 1:
        raise UsageError(
            f"{directory} has several studies: name one of {', '.join(map(str, paths))} after the directory."
        )
    return paths[0]


def _read_study_ratings(path: Path, log_warning: Callable[[str], None]) -> RatingSheet:
    """Read the store of `path` if it has ratings, because a spreadsheet may have saved an outdated CSV."""
    if not get_store_path(path).exists() or not (sheet := read_store(path)).ratings:
        sheet = read_ratings([path])
        if study := read_study(path):
            sheet.ratings = study.assign_reply_ids(sheet.ratings)
        return sheet
    try:
        csv_values = {rating.key: rating.values for rating in read_ratings([path]).ratings}
    except InputError:
        csv_values = {}
    if path.exists() and csv_values != {rating.key: rating.values for rating in sheet.ratings}:
        log_warning(
            f"{path} differs from {get_store_path(path).name}, whose {len(sheet.ratings):,} ratings are scored "
            "instead. To score an edited file, save it under another name."
        )
    return sheet


def _validate_stage_keys(experiment_path: Path, ratings_path: Path) -> None:
    """Raise UsageError unless the study of `ratings_path`, if any, rated the experiment's current models."""
    stage_keys = study.stage_keys if (study := read_study(ratings_path)) else {}
    for run in list_runs(experiment_path):
        label, record = format_experiment_label(run), RunDirectory(run.path).read_stage_record(run.arm.model)
        if record and stage_keys.get(label, record.key) != record.key:
            raise UsageError(
                f"{ratings_path} rates another {label} than the one in {experiment_path}: "
                "score the file without the experiment, or collect new ratings."
            )
