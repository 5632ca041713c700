"""A self-contained HTML report on a dataset, viewable offline."""

import base64
import bisect
import hashlib
import itertools
import random
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import msgspec
import pyarrow as pa
from markupsafe import Markup
from rich.filesize import decimal

from rensou.schemas.errors import RensouError, UsageError, format_os_error
from rensou.schemas.settings import format_setting
from rensou.storage.dataset.catalogue import CatalogueEntry
from rensou.storage.dataset.reader import Dataset
from rensou.storage.dataset.rows import build_programme_rows
from rensou.storage.dataset.totals import compute_totals
from rensou.storage.io import files
from rensou.storage.io.atomic import atomic_write
from rensou.version import __version__
from rensou.web import charts
from rensou.web.health import HealthFinding, check_health
from rensou.web.pair_statistics import RelevanceMeans, compute_pair_statistics
from rensou.web.sample import SampledPair, sample_pairs

DEFAULT_SAMPLE_SIZE = 300
_MAX_DATA_BYTES = 9_500_000  # 10 MB, less an allowance for the markup, styles and scripts
_MIN_SAMPLE_SIZE = 20
_DIRECTORY_PATTERN = r"(?<![\w/:.~])(?:s3://|gs://|~?/)(?:[^/\s]+/)+"


def write_report(
    dataset: Dataset, output: Path | None = None, pairs: int | None = None, format_cause: Callable[[str], str] = str
) -> Path:
    """Write the report to `output` and return its path.

    `pairs` is the sample size. If None, it is DEFAULT_SAMPLE_SIZE, reduced as needed to keep the file under 10 MB.
    `format_cause` rewrites the parameter names in the causes of skipped inputs.
    """
    root = dataset.layout.root
    if (export := dataset.description.export) and export.features_only:
        raise UsageError(f"{root} is a features-only export, which has no text or pictures: report on its source.")
    if output is None:
        output = Path(f"{root.rpartition('/')[2]}-report.html" if files.is_remote(root) else f"{root}/report.html")
    try:
        html = render_report(dataset, pairs, format_cause)
    except (OSError, pa.ArrowInvalid) as error:
        cause = format_os_error(error) if isinstance(error, OSError) else "a file is corrupt"
        raise RensouError(
            f"{root} cannot be read ({cause}): run `rensou verify` to find the affected files."
        ) from error
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(output.absolute()) as temp_path:
            temp_path.write_bytes(html.encode("utf-8", "replace"))
    except OSError as error:
        raise RensouError(
            f"{output} cannot be written ({format_os_error(error)}): set `output` to another path."
        ) from error
    return output


def render_report(dataset: Dataset, pairs: int | None = None, format_cause: Callable[[str], str] = str) -> str:
    entries = list(dataset.entries.values())
    totals, health, statistics = compute_totals(entries), check_health(entries), compute_pair_statistics(dataset)
    encoder = next(iter(statistics.relevance), None)
    data: dict[str, Any] = {
        "dataset": dataset.layout.root.rpartition("/")[2],
        "pair_counts": list(totals.pairs_by_genre.items()),
        "recordings": _list_recordings(entries, health, statistics.relevance[encoder] if encoder else RelevanceMeans()),
        "unused": _list_skipped_inputs(dataset, format_cause),
    }
    warned_ids = [key for key, findings in health.items() if any(finding.is_warning for finding in findings)]
    sample = sample_pairs(dataset, DEFAULT_SAMPLE_SIZE if pairs is None else pairs, warned_ids, encoder)
    if pairs is None:
        sample = _truncate_sample(sample, _MAX_DATA_BYTES - len(_encode_script_json(data)))
    random.Random(0).shuffle(sample)
    script = _read_asset("common.js") + _read_asset("report.js")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rensou.web"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["format_number"] = "{:,}".format
    return environment.get_template("report.html").render(
        name=data["dataset"],
        dataset_version=dataset.version,
        version=__version__,
        totals=totals,
        size=decimal(totals.bytes),
        date_range=_format_date_range(entries),
        settings={name.replace("_", " "): format_setting(value) for name, value in vars(dataset.settings).items()},
        genres=charts.build_bar_chart(totals.pairs_by_genre),
        drops=charts.build_bar_chart({name.replace("_", " "): count for name, count in totals.dropped.items()}),
        speaker_changes=charts.scale_bars(list(statistics.speaker_change_counts.items())),
        relevance=statistics.relevance,
        lengths=charts.build_turn_length_histograms(dataset),
        warning_counts=Counter(
            finding.topic for findings in health.values() for finding in findings if finding.is_warning
        ),
        warned_recording_count=len(warned_ids),
        skipped_input_count=len(data["unused"]),
        sample_size=len(sample),
        style=Markup(_read_asset("base.css") + _read_asset("report.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=Markup(_encode_script_json(data | {"pairs": sample}).decode()),
    )


def _list_recordings(
    entries: Sequence[CatalogueEntry], health: Mapping[str, list[HealthFinding]], relevance: RelevanceMeans
) -> list[list[Any]]:
    """Return a list per recording instead of an object, because there may be tens of thousands."""

    def list_programmes(entry: CatalogueEntry) -> list[list[Any]]:
        rows = build_programme_rows(entry)
        means = (relevance.by_programme.get((entry.recording_id, row["programme"])) for row in rows)
        return [
            [round(row["start"]), row["title"], row["genre"], mean and round(mean.value, 2)]
            for row, mean in zip(rows, means, strict=True)
        ]

    return [
        [
            entry.recording_id,
            entry.source.path.rpartition("/")[2],
            entry.metadata.programme.title,
            entry.metadata.programme.channel,
            entry.metadata.language,
            entry.genre,
            entry.split,
            round(entry.metadata.duration),
            entry.get_row_count("turns"),
            entry.get_row_count("pairs"),
            health[entry.recording_id],
            list_programmes(entry),
        ]
        for entry in sorted(entries, key=lambda entry: entry.source.path)
    ]


def _list_skipped_inputs(dataset: Dataset, format_cause: Callable[[str], str]) -> list[list[str]]:
    """Return each file's name, reason and cause. Directories are removed, because a report is made to be shared."""
    paths = [dataset.layout.root, *dataset.removed_paths, *(entry.source.path for entry in dataset.entries.values())]
    paths += [skipped.source.path for skipped in dataset.skipped_inputs]
    directories = {path.rpartition("/")[0] for path in paths}
    # _DIRECTORY_PATTERN ends at whitespace, so known directories that contain some are matched literally.
    literals = sorted((directory for directory in directories if re.search(r"\s", directory)), key=len, reverse=True)
    pattern = re.compile(
        "|".join([*(rf"{re.escape(literal)}/(?:[^/\s]+/)*" for literal in literals), _DIRECTORY_PATTERN])
    )
    return [
        [skipped.source.path.rpartition("/")[2], skipped.reason, format_cause(pattern.sub("", skipped.cause))]
        for skipped in dataset.skipped_inputs
    ]


def _truncate_sample(sample: list[SampledPair], max_bytes: int) -> list[SampledPair]:
    cumulative_sizes = list(itertools.accumulate(len(_encode_script_json(pair)) + 1 for pair in sample))
    return sample[: max(bisect.bisect(cumulative_sizes, max_bytes), _MIN_SAMPLE_SIZE)]


def _format_date_range(entries: Sequence[CatalogueEntry]) -> str:
    dates = sorted(
        {timestamp.astimezone(UTC).date() for entry in entries if (timestamp := entry.metadata.programme.broadcast_at)}
    )
    return " to ".join(dict.fromkeys(map(str, dates[:1] + dates[-1:])))


def _encode_script_json(value: object) -> bytes:
    """Encode `value` as JSON with `<` escaped, so that it cannot terminate the enclosing script element."""
    return msgspec.json.encode(value).replace(b"<", rb"\u003c")


def _read_asset(name: str) -> str:
    return resources.files("rensou.web").joinpath("static", name).read_text(encoding="utf-8")
