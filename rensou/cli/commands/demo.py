"""rensou demo"""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rensou.cli.commands.build import run_build
from rensou.cli.console import log_message
from rensou.cli.formatting import format_reply_details
from rensou.cli.progress import TrainingProgressDisplay
from rensou.schemas.errors import RensouError, format_write_error

if TYPE_CHECKING:
    from rensou.storage.dataset.reader import Dataset
    from rensou.training.api import TrainedRun

_PRINTED_PAIR_COUNT = 4


def demo(
    directory: Annotated[Path, typer.Argument(metavar="[DIR]", help="The output directory.")] = Path("rensou-demo"),
    device: Annotated[str, typer.Option(metavar="auto|cpu|cuda|cuda:N", help="The device for the models.")] = "auto",
) -> None:
    """Generate sample broadcasts, build a dataset from them, and train every model on it."""
    import rensou
    from rensou.demo.script import UTTERANCES
    from rensou.web.report import write_report

    sample_paths = _build_sample_dataset(directory, device)
    dataset = rensou.open_dataset(directory / "dataset")
    _print_pairs(dataset)
    print("\nTraining:", flush=True)
    with TrainingProgressDisplay() as progress:
        run = rensou.train("all", directory / "dataset", directory / "run", device=device, progress=progress)
    _print_replies(run, UTTERANCES)

    print("\nTry next:")
    print(f"  {_format_command('turns', sample_paths[0])}")
    print(f"  {_format_command('reply', directory / 'run', '--model', 'smt', '--explain')} {UTTERANCES[0]}")
    print(f"  {_format_command('evaluate', directory / 'run')}")
    print(f"  {_format_command('build', 'YOUR_RECORDINGS', '-o', 'dataset')}")
    print(f"\nThe dataset's report:  {write_report(dataset, None, None)}")
    print(f"To chat in a browser:  {_format_command('serve', directory / 'run')}")


def _build_sample_dataset(directory: Path, device: str) -> list[Path]:
    """Write the sample recordings and their dataset under `directory`, and return the recordings' paths."""
    from rensou.demo.broadcasts import write_samples
    from rensou.pipelines.launcher.build_runner import BuildConfig, ExecutionOptions
    from rensou.pipelines.planning.incremental import InputOptions
    from rensou.storage.dataset.layout import DatasetLayout

    log_message(f"Generating sample broadcasts in {directory / 'recordings'}")
    try:
        sample_paths = write_samples(directory / "recordings")
    except OSError as error:
        raise RensouError(format_write_error(str(directory), error)) from error
    layout = DatasetLayout.from_path(directory / "dataset")
    # Splits are explicit: with four recordings, hash-based assignment could leave one empty.
    for split, paths in {"train": sample_paths[:-1], "test": sample_paths[-1:]}.items():
        print(f"\nBuilding the {split} split:", flush=True)
        config = BuildConfig(
            list(map(str, paths)), layout, {}, InputOptions(split=split), ExecutionOptions(device=device)
        )
        if not run_build(config).succeeded:
            raise typer.Exit(1)
    return sample_paths


def _print_pairs(dataset: "Dataset") -> None:
    print("\nSample pairs:")
    for index in range(1, len(dataset), len(dataset) // _PRINTED_PAIR_COUNT + 1):
        pair = dataset.pair(index)
        print(f"\n  {pair.row['genre']}, {pair.row['start']:.1f} s, pool5 {pair.features.shape}")
        for speaker, text in [(pair.row["speaker"], pair.utterance), (pair.row["response_speaker"], pair.response)]:
            print(f"    {speaker}: {text}" if speaker else f"    {text}")


def _print_replies(run: "TrainedRun", utterances: Sequence[str]) -> None:
    print("\nReplies, and for step3 the nearest training frame for each word:")
    for utterance in utterances:
        print(f"\n  {utterance}")
        for model in ("retrieval", "smt", "seq2seq", "step3"):
            reply = run.reply(utterance, model, associations=1)
            print(f"    {model:<10} {reply.text}", *format_reply_details(reply), sep="\n      ")


def _format_command(*arguments: object) -> str:
    program = sys.argv[0] if Path(sys.argv[0]).name == "rensou" else "rensou"
    return shlex.join(map(str, [program, *arguments]))
