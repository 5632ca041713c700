"""rensou recognize"""

import json
from typing import Annotated

import typer

from rensou.cli.console import log_message
from rensou.cli.options import Device, SpokenLanguage, WhisperName
from rensou.cli.progress import ProgressDisplay
from rensou.transforms.speech import DEFAULT_CANDIDATE_COUNT, MAX_CANDIDATE_COUNT


def recognize(
    inputs: Annotated[
        list[str],
        typer.Argument(metavar="AUDIO...", help="Audio files, tables with an audio column, or Julius's output."),
    ],
    nbest: Annotated[
        int | None,
        typer.Option(
            "-n",
            "--nbest",
            metavar="N",
            help=f"The maximum number of candidates. [default: {DEFAULT_CANDIDATE_COUNT}; all of Julius's]",
        ),
    ] = None,
    language: SpokenLanguage = None,
    whisper: WhisperName = None,
    pretokenized: Annotated[
        bool, typer.Option("--pretokenized", help="Keep the spaces between Julius's words.")
    ] = False,
    device: Device = "auto",
) -> None:
    """Print speech recognition candidates as JSON Lines, one row for each utterance."""
    from rensou.training.api import validate_range
    from rensou.transforms.speech.recognition import SpeechRecogniser, parse_language, recognise_inputs

    validate_range("nbest", nbest, MAX_CANDIDATE_COUNT)
    language, recogniser = parse_language(language), SpeechRecogniser(whisper, device)
    has_errors = False
    with ProgressDisplay() as display:

        def report_progress(completed: int, total: int) -> None:
            display.report_progress("Recognising", completed, total, f"{completed:,}/{total:,} utterances")

        for result in recognise_inputs(
            inputs, recogniser, nbest=nbest, language=language, pretokenized=pretokenized, on_progress=report_progress
        ):
            if result.error:
                log_message(f"{result.path}: {result.error}", "red")
                has_errors = True
                continue
            if result.no_speech:
                log_message(f"{result.path}: No speech was detected.", "yellow")
            display.clear_bar()
            line = json.dumps(result.row, ensure_ascii=False)
            print(line.encode(errors="backslashreplace").decode(), flush=True)  # a file name may be invalid UTF-8
    if has_errors:
        raise typer.Exit(1)
