"""rensou reply"""

import io
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, cast

import typer

from rensou.cli.console import log_message, sanitise_text
from rensou.cli.formatting import format_reply_details
from rensou.cli.options import BeamWidth, Device, InputNbest, RunPath, SpokenLanguage, WhisperName
from rensou.schemas.errors import InputError, UsageError
from rensou.training.interfaces import Prompt, ReplyOptions
from rensou.training.stage_registry import STAGES
from rensou.transforms.speech import MAX_CANDIDATE_COUNT

if TYPE_CHECKING:
    from rensou.training.api import TrainedRun, UtteranceInput


def reply(
    run: RunPath,
    text: Annotated[
        str | None, typer.Argument(metavar="[TEXT]", help="The utterance. If omitted, each line of stdin.")
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Required if the run has several.")] = None,
    k: Annotated[int, typer.Option("-k", "--k-best", metavar="N", help="Print the N best, separated by tabs.")] = 1,
    beam: BeamWidth = None,
    jsonl: Annotated[bool, typer.Option("--jsonl", help="Lines are JSON rows with utterance or candidates.")] = False,
    input_nbest: InputNbest = None,
    audio: Annotated[str | None, typer.Option(metavar="FILE", help="Reply to the speech in this file.")] = None,
    language: SpokenLanguage = None,
    whisper: WhisperName = None,
    show_associations: Annotated[
        bool, typer.Option("--associations", help="Show step3's nearest training frames.")
    ] = False,
    associations: Annotated[int, typer.Option("--nearest", metavar="N", min=1, help="Frames shown per word.")] = 1,
    explain: Annotated[
        bool, typer.Option("--explain", help="Show the phrases used, and each feature's score.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print each line as JSON, with scores and details.")] = False,
    device: Device = "auto",
) -> None:
    """Reply to an utterance, or to each line of stdin."""
    from rensou.evaluation.api import open_run
    from rensou.training.api import build_reply_options, validate_range

    if (text is not None) + (audio is not None) + jsonl > 1:
        raise UsageError("TEXT, --audio and --jsonl (which reads stdin) are mutually exclusive: choose one.")
    validate_range("input_nbest", input_nbest, *([MAX_CANDIDATE_COUNT] if audio else []))
    options = build_reply_options(k, beam, associations if show_associations else 0, explain)
    trained_run = open_run(run, device)
    printer = _ReplyPrinter(trained_run, _resolve_model(trained_run, model, options), options, input_nbest, as_json)
    if audio is not None:
        from rensou.transforms.speech.recognition import SpeechRecogniser, parse_language

        language = parse_language(language) or trained_run.description.language
        candidates = SpeechRecogniser(whisper, device).recognise_utterance(audio, input_nbest, language)
        log_message(f"Recognised: {candidates[0]}")
        printer.reply_to_utterance(candidates)
    elif text is not None:
        printer.reply_to_utterance(text)
    elif not printer.reply_to_stdin(jsonl):
        raise typer.Exit(1)


def _resolve_model(run: "TrainedRun", name: str | None, options: ReplyOptions) -> str:
    """Return the model's name, after checking that it supports `options`."""
    model = run.resolve_model(name)
    if options.associations and not STAGES[model].supports_associations:
        raise UsageError(f"{model} does not support --associations: use --model step3.")
    if options.explain and not STAGES[model].supports_explanations:
        raise UsageError(f"{model} does not support --explain: use --model smt or retrieval.")
    if run.get_stage_status(model) == "stale":
        log_message(f"{model} is older than its data or a prerequisite stage: run `rensou train all`.", "yellow")
    return model


@dataclass
class _ReplyPrinter:
    run: "TrainedRun"
    model: str
    options: ReplyOptions
    input_nbest: int | None
    as_json: bool

    def reply_to_utterance(self, utterance: "UtteranceInput") -> None:
        prompt = self.run.build_prompt(utterance, self.model, self.input_nbest)
        if not any(prompt.candidates):
            raise UsageError("TEXT is empty: provide at least one word, or omit it to read stdin.")
        self._print_replies([prompt])

    def reply_to_stdin(self, jsonl: bool) -> bool:
        """Return False if any line was invalid. Such a line prints an empty reply, so output stays line-aligned."""
        from rensou.storage.io.line_stream import decode_line, read_line_batches
        from rensou.training.api import split_into_batches

        self.run.get_responder(self.model)  # load the model before the first line arrives
        if sys.stdin.isatty():
            log_message("Type an utterance and press Enter. Press Ctrl-D to exit.")
        line_number, succeeded = 0, True
        for available_lines in read_line_batches(cast(io.BufferedIOBase, sys.stdin.buffer)):
            for batch in split_into_batches(available_lines, self.model):
                prompts = []
                for line in batch:
                    line_number += 1
                    try:
                        text = decode_line(line)
                        utterance = _parse_json_utterance(text) if jsonl and text.strip() else text
                        prompts.append(self.run.build_prompt(utterance, self.model, self.input_nbest))
                    except InputError as error:
                        log_message(f"stdin, line {line_number}: {error}", "red")
                        prompts.append(Prompt([]))
                        succeeded = False
                self._print_replies(prompts)
        return succeeded

    def _print_replies(self, prompts: Sequence[Prompt]) -> None:
        import msgspec

        for prompt, replies in zip(prompts, self.run.generate_replies(prompts, self.model, self.options), strict=True):
            if self.as_json:
                print(msgspec.json.encode({"replies": replies}).decode())
                continue
            print("\t".join(sanitise_text(reply.text) for reply in replies))
            for reply in replies:
                for line in format_reply_details(reply, prompt, include_heading=len(replies) > 1):
                    print(f"  {sanitise_text(line)}")
        sys.stdout.flush()


def _parse_json_utterance(line: str) -> "UtteranceInput":
    from rensou.storage.io.tabular import parse_json_row
    from rensou.training.data.items import parse_item

    try:
        if not (row := parse_json_row(line)).keys() & {"utterance", "candidates"}:
            raise InputError("has neither utterance nor candidates: add one of these keys")
        return parse_item(row)
    except InputError as error:
        raise InputError(f"The line {error}.") from None
