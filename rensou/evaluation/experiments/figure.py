"""The first paper's Figure 3: inputs, both models' replies, and the frames that step3 associates with its words."""

import importlib
import io
import itertools
import unicodedata
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import imread
from rich.console import Console
from rich.text import Text

from rensou.storage.io.atomic import atomic_write
from rensou.training.api import TrainedRun

FRAMES_PER_EXAMPLE = 2
_ROW_HEADINGS = (
    "Input",
    "Output by\nseq2seq",
    "Output by\nstep3",
    "Training frame\nnearest to the\ninduced vector",
    "Generated word",
    "Cosine",
)
# Lengths are in inches.
_HEADING_WIDTH, _EXAMPLE_WIDTH, _IMAGE_HEIGHT, _PADDING = 1.3, 3.0, 0.8, 0.07
_FONT_SIZE, _LINE_HEIGHT = 9, 0.17  # points, inches
_CELL_WIDTH = 0.55 * _FONT_SIZE / 72  # of a half-width character
_MAX_LINE_COUNT = 8
_RESOLUTION = 300  # dots per inch


@dataclass(frozen=True)
class AssociatedFrame:
    word: str
    cosine: float
    jpeg: bytes | None  # None if the dataset stores no images


@dataclass(frozen=True)
class FigureExample:
    utterance: str
    baseline_reply: str
    associative_reply: str
    frames: Sequence[AssociatedFrame]


def build_example(run: TrainedRun, utterance: str) -> FigureExample:
    """Reply to `utterance`, and take the frames of step3's words with the highest cosines, in reply order."""
    reply = run.reply(utterance, "step3", associations=1)
    by_cosine = sorted(reply.associations, key=lambda association: association.frames[0].cosine)
    best_by_word = {association.word: association for association in by_cosine}
    ranked = sorted(
        best_by_word.values(),
        key=lambda association: (_rank_word(association.word), association.frames[0].cosine),
        reverse=True,
    )
    shown = [association for association in ranked[:FRAMES_PER_EXAMPLE] if _rank_word(association.word)] or ranked[:1]
    frames = []
    for association in sorted(shown, key=reply.associations.index):
        frame = association.frames[0]
        jpeg = run.dataset.read_window(frame.recording_id, frame.frame, 1).thumbnails[0]
        frames.append(AssociatedFrame(association.word, frame.cosine, jpeg))
    return FigureExample(utterance, run.reply(utterance, "seq2seq").text, reply.text, frames)


def _rank_word(word: str) -> int:
    """Return 0 for punctuation, 1 for hiragana alone, which is mostly particles and inflections, and otherwise 2."""
    letters = [character for character in word if character.isalnum()]
    return bool(letters) + any(not unicodedata.name(letter, "").startswith("HIRAGANA") for letter in letters)


def write_figure(examples: Sequence[FigureExample], output_directory: Path, name: str) -> list[Path]:
    """Write NAME.png and NAME.pdf, and return their paths."""
    output_directory.mkdir(parents=True, exist_ok=True)
    paths = [output_directory / f"{name}.{suffix}" for suffix in ("png", "pdf")]
    # Type 42 embeds the font as TrueType, which publishers require. Without `parse_math`, a "$" stays text.
    with matplotlib.rc_context({"pdf.fonttype": 42, "text.parse_math": False, "text.usetex": False}):
        importlib.import_module("matplotlib_fontja")  # registers IPAexGothic; the context undoes its change to rcParams

        matplotlib.rcParams.update({"font.family": ["IPAexGothic", "DejaVu Sans"], "font.size": _FONT_SIZE})
        figure = draw_figure(examples)
        for path in paths:
            with atomic_write(path) as temp_path, warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Glyph .* missing from font")  # it is drawn as a box
                figure.savefig(temp_path, format=path.suffix[1:], dpi=_RESOLUTION)
    return paths


def draw_figure(examples: Sequence[FigureExample]) -> Figure:
    text_rows = [
        [_wrap_text(getattr(example, field), _EXAMPLE_WIDTH) for example in examples]
        for field in ("utterance", "baseline_reply", "associative_reply")
    ]
    line_counts = [max(2, *(text.count("\n") + 1 for text in row)) for row in text_rows]
    heights = [*(count * _LINE_HEIGHT for count in line_counts), _IMAGE_HEIGHT, _LINE_HEIGHT, _LINE_HEIGHT]
    row_edges = [_PADDING + sum(heights[:row]) + 2 * _PADDING * row for row in range(len(heights) + 1)]
    column_edges = [_PADDING, *(_HEADING_WIDTH + _EXAMPLE_WIDTH * column for column in range(len(examples) + 1))]
    width, height = column_edges[-1] + _PADDING, row_edges[-1] + _PADDING
    figure = Figure((width, height))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0), autoscale_on=False)
    axes.set_axis_off()
    axes.hlines(row_edges, column_edges[0], column_edges[-1], "black", linewidth=0.6)
    axes.vlines(column_edges, row_edges[0], row_edges[-1], "black", linewidth=0.6)
    row_centres = [(top + bottom) / 2 for top, bottom in itertools.pairwise(row_edges)]
    for centre, heading in zip(row_centres, _ROW_HEADINGS, strict=True):
        axes.text(2 * _PADDING, centre, heading, va="center")
    for column, (left, example) in enumerate(zip(column_edges[1:], examples, strict=False)):
        for centre, row in zip(row_centres, text_rows, strict=False):
            axes.text(left + _PADDING, centre, row[column], va="center", linespacing=1.3)
        for index, frame in enumerate(example.frames):
            _draw_frame(axes, frame, left + _EXAMPLE_WIDTH * (index + 0.5) / len(example.frames), row_centres[3:])
    return figure


def _draw_frame(axes: Axes, frame: AssociatedFrame, x: float, row_centres: Sequence[float]) -> None:
    image_y, word_y, cosine_y = row_centres
    frame_width = _EXAMPLE_WIDTH / FRAMES_PER_EXAMPLE
    if frame.jpeg is None:
        axes.text(x, image_y, "no stored image", ha="center", va="center", color="grey")
    else:
        image = imread(io.BytesIO(frame.jpeg), "jpeg")
        scale = min((frame_width - 2 * _PADDING) / image.shape[1], _IMAGE_HEIGHT / image.shape[0])
        half_height, half_width = image.shape[0] * scale / 2, image.shape[1] * scale / 2
        extent = (x - half_width, x + half_width, image_y + half_height, image_y - half_height)
        axes.imshow(image, extent=extent, aspect="auto")
    axes.text(x, word_y, _wrap_text(frame.word, frame_width, max_line_count=1), ha="center", va="center")
    axes.text(x, cosine_y, f"{frame.cosine:.3f}", ha="center", va="center")


def _wrap_text(text: str, width: float, max_line_count: int = _MAX_LINE_COUNT) -> str:
    """Wrap `text` to `width` inches, counting a full-width character as two cells. Excess lines become an ellipsis."""
    cell_count = int((width - 2 * _PADDING) / _CELL_WIDTH)
    lines = [line.plain.strip() for line in Text(" ".join(text.split())).wrap(Console(), cell_count)]
    return "\n".join(lines[:max_line_count]) + "…" * (len(lines) > max_line_count)
