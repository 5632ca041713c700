"""Batch recognition: rows with N-best candidates from audio files, tables of audio paths, or Julius output."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rensou.schemas.errors import InputError, UsageError
from rensou.storage.io import files
from rensou.storage.io.tabular import NotTextError, TableRow, detect_file_encoding, get_cell_text, open_lines, read_rows
from rensou.transforms.captions.languages import normalise_language
from rensou.transforms.speech import DEFAULT_CANDIDATE_COUNT
from rensou.transforms.speech.audio import read_utterance
from rensou.transforms.speech.julius import is_julius_output, parse_julius_output
from rensou.transforms.speech.whisper import DEFAULT_MODEL
from rensou.transforms.text import detect_language

if TYPE_CHECKING:
    from rensou.transforms.speech.nbest import NbestTranscriber

_MAX_JULIUS_HEADER_LINES = 5000  # Julius logs its models and options before the first result


@dataclass(frozen=True)
class RecognitionTask:
    row: TableRow
    audio_path: str | None = None  # None if `row` already has candidates
    language: str | None = None


@dataclass(frozen=True)
class RecognitionResult:
    """The outcome for one utterance or one unreadable input. Exactly one of `row` and `error` is set."""

    path: str
    row: TableRow | None = None  # the input row, with "candidates"
    error: InputError | None = None
    no_speech: bool = False  # Whisper ran and returned no candidates


class SpeechRecogniser:
    """N-best recognition of audio files. Whisper is loaded after the first file has been decoded successfully."""

    def __init__(self, model: str | None = None, device: str = "auto") -> None:
        self._model, self._device = model or DEFAULT_MODEL, device

    def recognise_file(self, path: str, nbest: int | None = None, language: str | None = None) -> list[str]:
        """Return up to `nbest` transcripts of the audio file `path`, best first; none if it contains no speech."""
        samples = read_utterance(path)
        return self._transcriber.transcribe_nbest(samples, nbest or DEFAULT_CANDIDATE_COUNT, language)

    def recognise_utterance(self, path: str, nbest: int | None = None, language: str | None = None) -> list[str]:
        """Call `recognise_file`, but treat absent speech as an error. InputError messages are prefixed with `path`."""
        try:
            candidates = self.recognise_file(path, nbest, language)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        if not candidates:
            raise InputError(f"{path}: No speech was detected: check the recording.")
        return candidates

    @functools.cached_property
    def _transcriber(self) -> "NbestTranscriber":
        from rensou.transforms.speech.nbest import NbestTranscriber

        return NbestTranscriber(self._model, self._device)


def parse_language(language: str | None) -> str | None:
    """Return the normalised code of `language`. Raise UsageError if it is non-empty and not a language."""
    code = normalise_language(language)
    if language and not code:
        raise UsageError(f"`language` {language} is not a language: use a code such as ja or en.")
    return code


def recognise_inputs(
    paths: Iterable[str],
    recogniser: SpeechRecogniser,
    *,
    nbest: int | None = None,
    language: str | None = None,
    pretokenized: bool = False,
    on_progress: Callable[[int, int], None] = lambda completed_count, total_count: None,
) -> Iterator[RecognitionResult]:
    """Recognise every utterance in `paths`.

    Args:
        paths: Audio files, tables with an `audio` column, or Julius output files.
        recogniser: The recogniser for audio files. It is not used for Julius output.
        nbest: Maximum candidates per utterance. None is DEFAULT_CANDIDATE_COUNT for audio, and all for Julius output.
        language: A normalised language code. None uses the language of the row's text, or else language detection.
        pretokenized: Whether to keep the spaces between Julius's tokens.
        on_progress: Called with the completed and total utterance counts before each audio file.

    Yields:
        An error result for each unreadable path, then one result per utterance in input order.

    Raises:
        RensouError: The model cannot be loaded, or does not support `language`.
    """
    tasks: list[tuple[str, RecognitionTask]] = []
    for path in paths:
        try:
            tasks += [(path, task) for task in read_tasks(path, pretokenized)]
        except InputError as error:
            yield RecognitionResult(path, error=error)
    for completed_count, (path, task) in enumerate(tasks):
        if task.audio_path is None:
            yield RecognitionResult(path, {**task.row, "candidates": task.row["candidates"][:nbest]})
            continue
        on_progress(completed_count, len(tasks))
        try:
            candidates = recogniser.recognise_file(task.audio_path, nbest, language or task.language)
        except InputError as error:
            yield RecognitionResult(task.audio_path, error=error)
        else:
            yield RecognitionResult(task.audio_path, {**task.row, "candidates": candidates}, no_speech=not candidates)


def read_tasks(path: str, pretokenized: bool = False) -> list[RecognitionTask]:
    """Return one task per utterance in `path`. The file type is detected from its content."""
    if files.is_directory(path):
        raise InputError("The path is a directory: pass the files in it, as in DIRECTORY/*.wav.")
    try:
        encoding = detect_file_encoding(path)
    except NotTextError:
        return [RecognitionTask({"audio": path}, path)]
    with open_lines(path, encoding) as lines:
        is_julius = is_julius_output(itertools.islice(lines, _MAX_JULIUS_HEADER_LINES))
    if not is_julius:
        return list(_read_table_tasks(path))
    with open_lines(path, encoding) as lines:
        return [RecognitionTask(row) for row in parse_julius_output(lines, pretokenized)]


def _read_table_tasks(path: str) -> Iterator[RecognitionTask]:
    """Yield one task per row. Relative audio paths resolve against the table's directory, then the working one."""
    directory = files.make_absolute(path).rpartition("/")[0]
    for line_number, row in read_rows(path, ("audio",)):
        try:
            if not (audio_path := row.get("audio")) or not isinstance(audio_path, str):
                raise InputError("has no audio: set the column to a file path")
            language = detect_language(get_cell_text(row, "utterance") + get_cell_text(row, "response"))
        except InputError as error:
            raise InputError(f"Line {line_number} {error}.") from None
        resolved_path = audio_path = audio_path.strip()
        if not files.is_remote(audio_path):
            resolved_path = os.path.join(directory, os.path.expanduser(audio_path))  # noqa: PTH111, PTH118
        use_resolved_path = files.stat_file(resolved_path) or not files.stat_file(audio_path)
        yield RecognitionTask(row, resolved_path if use_resolved_path else audio_path, language)
