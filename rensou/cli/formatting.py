"""Text formatting shared by several commands."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from rensou.training.interfaces import Prompt, Reply

if TYPE_CHECKING:
    from rensou.storage.dataset.totals import DatasetTotals


def format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items() if count)


def format_size(byte_count: float) -> str:
    from rich.filesize import decimal

    return decimal(int(byte_count))


def format_duration(seconds: float) -> str:
    minutes, remaining_seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{remaining_seconds:02}"


def format_totals(totals: "DatasetTotals") -> list[tuple[str, str]]:
    """Return (label, value) pairs for `print_fields`."""
    return [
        ("Hours", f"{totals.hours:,.2f} ({format_duration(totals.hours * 3600)})"),
        ("Turns", f"{totals.turns:,}"),
        ("Pairs", f"{totals.pairs:,}" + (f" ({format_counts(totals.pairs_by_split)})" if totals.pairs else "")),
        ("By genre", format_counts(totals.pairs_by_genre)),
        ("Frames", f"{totals.frames:,}"),
        ("Size", format_size(totals.bytes)),
        ("Dropped", format_counts(totals.dropped)),
        ("Damage", format_counts(totals.damage)),
    ]


def format_reply_details(reply: Reply, prompt: Prompt | None = None, include_heading: bool = False) -> Iterator[str]:
    """Yield one line for each associated frame, phrase pair and feature score of `reply`."""
    from rich.cells import cell_len, set_cell_size

    if include_heading and (reply.associations or reply.explanation):
        yield f"# {reply.text}"
    word_width = max((cell_len(association.word) for association in reply.associations), default=0)
    for association in reply.associations:
        for index, frame in enumerate(association.frames):
            word = set_cell_size("" if index else association.word, word_width)
            yield f"{word}  recording {frame.recording_id}  {frame.time:8.1f} s  cosine {frame.cosine:.3f}"
    if reply.explanation:
        if prompt and len(prompt.candidates) > 1:
            yield f"candidate {reply.candidate + 1}: {' '.join(prompt.candidates[reply.candidate])}"
        for phrase in reply.explanation.phrases:
            yield f"{' '.join(phrase.source)} → {' '.join(phrase.target)}"
        name_width = max(len(feature.name) for feature in reply.explanation.features)
        for feature in reply.explanation.features:
            product = feature.value * feature.weight
            yield f"{feature.name:<{name_width}} {feature.value:9.3f} × {feature.weight:7.3f} = {product:9.3f}"
        yield f"{'score':<{name_width + 22}} {reply.score:9.3f}"
