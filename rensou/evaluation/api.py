"""The public Python API for training, querying and evaluating models."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rensou.schemas.errors import RensouError, format_write_error
from rensou.schemas.selection import PairSelection
from rensou.training.api import PathLike, TrainedRun, validate_device, validate_range
from rensou.training.interfaces import ProgressReporter
from rensou.training.run_directory import RunDirectory

if TYPE_CHECKING:
    from rensou.evaluation.comparison import Evaluation
    from rensou.evaluation.experiments.results import ExperimentResults


class Run(TrainedRun):
    """The trained models of a run directory. Each model is loaded on first use."""

    def evaluate(self, models: Sequence[str] = (), **options: Any) -> "Evaluation":
        """Compare models on held-out pairs, and write figures.json and replies.jsonl.

        Args:
            models: Names of the models to evaluate. By default, every up-to-date model that supports the pairs.
            **options: The fields of `EvaluationConfig` (`data`, `split`, `limit`, `beam`, `input_nbest`, `baseline`,
                `samples`, `seed`, `output`), and `progress`, a `ProgressReporter`.

        Returns:
            The evaluation. `models[model][metric]` holds a value, its 95% confidence interval and any p-value.

        Raises:
            UsageError: An option is invalid, a model is unavailable, or the split has no pairs.
            InputError: `data` cannot be read or parsed.
            RensouError: A model cannot be loaded, or the results cannot be written.
        """
        # Deferred, so that opening a run does not import sacreBLEU.
        from rensou.evaluation.comparison import EvaluationConfig, evaluate_run

        progress = options.pop("progress", ProgressReporter())
        return evaluate_run(self, models, EvaluationConfig(**options), progress)


def open_run(path: PathLike, device: str = "auto") -> Run:
    """Open a run directory written by `train`.

    Args:
        path: The run directory.
        device: The device for neural models: "auto", "cpu", "cuda" or "cuda:N".

    Returns:
        The run. No model is loaded yet.

    Raises:
        UsageError: `path` is not a run directory, or `device` is invalid or unavailable.
        RensouError: The run's run.json is corrupt.
    """
    return Run(path, device)


def train(
    stage: str,
    data: PathLike,
    run: PathLike,
    *,
    config: PathLike | Mapping[str, Any] | None = None,
    epochs: int | None = None,
    tune: bool | None = None,
    embeddings: str | None = None,
    seed: int | None = None,
    train_nbest: int | None = None,
    device: str = "auto",
    overwrite: bool = False,
    progress: ProgressReporter | None = None,
    **selection: Any,
) -> Run:
    """Train one stage or all stages, as `rensou train` does. Finished, up-to-date stages are skipped.

    Args:
        stage: "seq2seq", "step1", "step2", "step3", "smt", "retrieval" or "all".
        data: A dataset, or a TSV, CSV, JSON Lines, Parquet or xlsx file of pairs.
        run: The output directory. Training resumes if it holds an interrupted run.
        config: Settings by stage name, as a mapping or the path of a YAML file.
        epochs: The maximum number of epochs of a neural stage.
        tune: Whether to tune the SMT feature weights on the dev split.
        embeddings: The NAME of a table `embeddings/NAME` that step1 reads instead of the pool5 features.
        seed: The random seed. None means 0, or with "all", the seed that a finished stage was trained with.
        train_nbest: The maximum number of recognition candidates used per utterance.
        device: "auto", "cpu", "cuda" or "cuda:N".
        overwrite: Whether to delete all of the run's models first.
        progress: Receives progress updates, log messages and each stage's metrics.
        **selection: The fields of `PairSelection`, such as `genres`, `kinds`, `min_speaker_change` and
            `min_relevance`. Omitted fields are inherited from the run's existing models.

    Returns:
        The trained run.

    Raises:
        UsageError: An argument or setting is invalid, or conflicts with the existing run.
        InputError: `data` cannot be read or parsed.
        RensouError: The run is locked by another process, or cannot be written.
    """
    # Deferred, so that opening a run does not import pyarrow.
    from rensou.storage.io.files import make_absolute
    from rensou.training.config import load_config
    from rensou.training.orchestration import TrainingRequest, open_training_context

    validate_range("seed", seed, minimum=0)
    validate_range("train_nbest", train_nbest)
    validate_device(device)
    request = TrainingRequest(
        stage,
        make_absolute(data),
        RunDirectory(run),
        PairSelection.normalize_overrides(**selection),
        load_config(config),
        _drop_unset(epochs=epochs, tune=tune, embeddings=embeddings),
        seed,
        train_nbest,
        overwrite,
    )
    progress = progress or ProgressReporter()
    with open_training_context(device, progress) as context:
        if context:
            context.run_request(request, progress)
    return Run(run, device)


def run_experiment(
    data: PathLike,
    output_directory: PathLike,
    *,
    seeds: int | None = None,
    config: PathLike | Mapping[str, Any] | None = None,
    epochs: int | None = None,
    embeddings: str | None = None,
    nbest: Sequence[int] = (),
    limit: int | None = None,
    examples: Sequence[str] = (),
    device: str = "auto",
    overwrite: bool = False,
    progress: ProgressReporter | None = None,
    **selection: Any,
) -> "ExperimentResults | None":
    """Train and compare every arm over several seeds, as `rensou experiment` does. Finished work is skipped.

    An argument that is omitted keeps the value that the experiment in `output_directory` was last run with.

    Args:
        data: A dataset, to compare seq2seq, step3 and its control. Or a file of pairs with recognition candidates,
            to compare SMT at several numbers of candidates.
        output_directory: A local directory for the runs, tables and figures.
        seeds: The number of seeds per arm, 5 by default.
        config: Settings by stage name, as a mapping or the path of a YAML file.
        epochs: The maximum number of epochs of a neural stage.
        embeddings: The NAME of a table `embeddings/NAME` that step1 reads instead of the pool5 features.
        nbest: For a pair file, the numbers of candidates to compare, by default 1, 10 and 50.
        limit: The size of a random subset of each group's test pairs to evaluate on.
        examples: The inputs of the figure. By default, three evenly spaced test utterances.
        device: "auto", "cpu", "cuda" or "cuda:N".
        overwrite: Whether to delete the experiment's models and options first.
        progress: Receives progress updates, log messages and each stage's metrics.
        **selection: The fields of `PairSelection`. Each of `genres` is trained and evaluated separately.

    Returns:
        The contents of results.json. Under torchrun, ranks other than 0 return None.

    Raises:
        UsageError: An argument or setting is invalid or conflicts with the existing experiment, or a group has no
            test pairs.
        InputError: `data` cannot be read or parsed, or a group has no training pairs.
        RensouError: The experiment is locked by another process, or cannot be written.
    """
    from rensou.evaluation.experiments.planning import ExperimentOptions, describe_experiment
    from rensou.evaluation.experiments.runner import ExperimentRunner
    from rensou.storage.io.files import make_absolute
    from rensou.training.orchestration import open_training_context

    validate_device(device)
    options = ExperimentOptions(
        seeds,
        config,
        _drop_unset(epochs=epochs, embeddings=embeddings),
        PairSelection.normalize_overrides(**selection),
        nbest,
        limit,
        examples,
        overwrite,
    )
    directory, progress = RunDirectory(output_directory).path, progress or ProgressReporter()
    with open_training_context(device, progress) as context:
        if context is None:
            return None
        try:
            description = describe_experiment(make_absolute(data), directory, options)
            return ExperimentRunner(directory, description, context, device, progress).run_groups(overwrite)
        except OSError as error:
            raise RensouError(format_write_error(str(directory), error)) from error


def _drop_unset(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}
