"""README.md: the dataset card, which documents the dataset and configures Hugging Face `datasets`.

Rensou regenerates its own entries under `configs` and its lines between two markers. All other content is preserved.
"""

import json
import re
import textwrap
import zlib
from collections.abc import Sequence

from rensou.schemas.settings import format_setting
from rensou.schemas.tables import DERIVED_KINDS, SPLITS, TABLES
from rensou.storage.dataset.catalogue import Catalogue, CatalogueEntry
from rensou.storage.dataset.description import DatasetDescription
from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.dataset.totals import compute_totals
from rensou.storage.io import files

_ROW_DESCRIPTIONS = {
    "pairs": "an utterance and the following turn",
    "turns": "one speaker's utterance",
    "screens": "a caption screen, as broadcast",
    "frames": "a sampled frame",
    "programmes": "a programme within a recording",
    "recordings": "a recording",
}
COLUMN_DESCRIPTIONS = {
    "recording_id": "hash that identifies the recording's file",
    "turn": "turn index within the recording; in `pairs`, that of the utterance",
    "utterance": "text of the first turn",
    "response": "text of the second turn",
    "utterance_tokens": "tokens of the utterance",
    "response_tokens": "tokens of the response",
    "speaker_changed": "whether the response has a different speaker; null if the captions do not indicate it",
    "kind": "`dialogue`, `narration` or `thought`",
    "genre": "programme genre",
    "split": "`train`, `dev` or `test`, assigned per recording",
    "start": "seconds from the recording's first frame",
    "end": "seconds from the recording's first frame",
    "speaker": "speaker name; null if the captions have none",
    "first_frame": "index of the first frame displayed during the turn",
    "frame_count": "number of frames displayed during the turn",
    "segment": "number of preceding stream clock discontinuities",
    "text": "text of the turn or screen",
    "tokens": "tokens of `text`",
    "screen": "screen index within the recording",
    "rows": "text, colours and position of each row",
    "frame": "frame index within the recording",
    "time": "seconds from the recording's first frame",
    "pool5": "output of VGG16's last pooling layer, 512 × 7 × 7",
    "thumbnail": "downscaled JPEG of the frame",
    "path": "path of the source file",
    "duration": "duration in seconds",
    "caption_source": "stream format or sidecar file that provided the captions",
    "language": "caption language",
    "service": "service id in a transport stream",
    "caption_delay": "seconds subtracted from the caption times",
    "caption_delay_status": "how `caption_delay` was determined",
    "precision": "numeric precision used to compute pool5",
    "title": "programme title",
    "channel": "service name, as broadcast",
    "broadcast_at": "programme start time",
    "duplicate_of": "for a rebroadcast, the id of the original; a rebroadcast has no rows in other tables",
    "programme": "programme index within the recording",
    "series": "series name: as broadcast, or else the title or file name without its episode number",
    "rensou_version": "version of Rensou that built the recording; null for format 1",
    "utterance_turn": "the turn that this turn responds to; null if it responds to none",
    "speaker_change_probability": "1 or 0 if the captions indicate a change of speaker, otherwise an estimate",
    "repeated": "whether the turn is in a passage whose pairs another recording stores, possibly in another split",
}

# Existing cards contain these markers, so their text is part of the dataset format.
_BEGIN_MARKER = "<!-- Rensou rewrites what follows after each build. Write above this line, or at the end. -->"
_END_MARKER = "<!-- End of Rensou's part. Its lines: {} -->"
_GENERATED_BLOCK = re.compile(f"{re.escape(_BEGIN_MARKER)}(.*?){_END_MARKER.format('([0-9a-f]*)')}", re.DOTALL)
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_CONFIGS = re.compile(r"^configs:.*\n((?:[ -].*\n|\n)*)", re.MULTILINE)
_CONFIG_NAMES = "|".join([*TABLES, *(rf"{kind}-\S+" for kind in DERIVED_KINDS)])
_GENERATED_CONFIG = re.compile(rf"""^[- ] config_name: *["']?({_CONFIG_NAMES})["']? *$""", re.MULTILINE)
# Declared so that `datasets` decodes `thumbnail` as an image.
_FRAME_FEATURES = [
    "  features:",
    "  - {name: recording_id, dtype: string}",
    "  - {name: frame, dtype: int32}",
    "  - {name: time, dtype: float64}",
    "  - {name: pool5, list: float16, length: 25088}",
    "  - {name: thumbnail, dtype: image}",
]
_HASH_DIGITS = 6

_LOADING_INSTRUCTIONS = """\
```python
import datasets

pairs = datasets.load_dataset("path/to/this/directory", "pairs")  # or turns, screens, frames, programmes, recordings
print(pairs["train"][0])
```

Splits are assigned per recording, and empty splits are omitted. Rensou's reader returns each pair with its frames:

```python
import rensou

pair = rensou.open_dataset("path/to/this/directory")[0]
print(pair.utterance, pair.response, pair.features.shape)
```"""


def write_card(layout: DatasetLayout, description: DatasetDescription, catalogue: Catalogue) -> None:
    """Create or update the dataset's README.md. The file is written only if its content changes."""
    path, entries = layout.card_path, catalogue.published
    old_card = files.read_optional_bytes(path) or b""
    # surrogateescape round-trips user content that is not valid UTF-8.
    text = old_card.decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n")
    front_matter = _FRONT_MATTER.match(text)
    metadata = front_matter[1] if front_matter else _format_initial_metadata(entries)
    metadata = _replace_configs(metadata, [*_ROW_DESCRIPTIONS, *catalogue.list_derived_tables()], entries)
    body = text[front_matter.end() :] if front_matter else f"\n{text or '# A dialogue dataset from recorded TV'}"
    body = _replace_generated_block(body, _format_generated_lines(description, catalogue))
    new_card = f"---\n{metadata}---\n{body}".encode("utf-8", "surrogateescape")
    if new_card != old_card:
        layout.write_file(path, new_card)


def _format_initial_metadata(entries: Sequence[CatalogueEntry]) -> str:
    languages = sorted({entry.metadata.language for entry in entries if entry.metadata.language})
    return f"language: {json.dumps(languages)}\nlicense: other\ntags: [dialogue, multimodal, rensou]\n"


def _replace_configs(metadata: str, tables: Sequence[str], entries: Sequence[CatalogueEntry]) -> str:
    """Regenerate Rensou's `configs` entries in the YAML text `metadata`.

    The YAML is edited as text: a parser would discard the user's comments, and take seconds for 50,000 paths.
    """
    match = _CONFIGS.search(metadata)
    old_configs = re.split(r"^(?=- )", textwrap.dedent(match[1]), flags=re.MULTILINE) if match else []
    user_configs = [config for config in old_configs if not _GENERATED_CONFIG.search(config)]
    generated_configs = [_format_config(table, entries) for table in tables]
    return _CONFIGS.sub("", metadata) + "configs:\n" + "".join(generated_configs + user_configs)


def _format_config(table: str, entries: Sequence[CatalogueEntry]) -> str:
    """Format the `configs` entry of `table`. Each shard is listed, since file names do not encode the split."""
    entries = [entry for entry in entries if entry.get_row_count(table)]
    if not entries:
        return ""
    # `datasets` keys its cache by this entry. The digest invalidates that cache when a recording is rebuilt.
    content_digest = files.compute_digest([entry.shards[table].checksum for entry in entries])
    lines = [f"- config_name: {table.replace('/', '-')}", *(["  default: true"] if table == "pairs" else [])]
    lines += _FRAME_FEATURES if table == "frames" else []
    lines += [f"  description: Contents {content_digest}", "  data_files:"]
    for split in SPLITS:
        if paths := [f"{table}/{entry.recording_id}.parquet" for entry in entries if entry.split == split]:
            lines += [f"  - split: {split}", f"    path: [{', '.join(paths)}]"]
    return "\n".join(lines) + "\n"


def _replace_generated_block(body: str, lines: Sequence[str]) -> str:
    """Replace the block between the markers in `body` with `lines`, or append the block if there is none.

    The end marker stores a hash of each generated line. Lines with other hashes are user edits, and are moved below
    the block.
    """
    end_marker = _END_MARKER.format("".join(_hash_line(line) for line in lines if line))
    block = "\n".join([_BEGIN_MARKER, "", *lines, "", end_marker])
    match = _GENERATED_BLOCK.search(body)
    if not match:
        return f"{body.replace(_BEGIN_MARKER, '').rstrip()}\n\n{block}\n"
    generated_hashes = set(textwrap.wrap(match[2], _HASH_DIGITS))
    user_text = "\n".join(line for line in match[1].split("\n") if _hash_line(line) not in generated_hashes)
    user_text = re.sub(r"\n{3,}", "\n\n", user_text).strip("\n")
    return body[: match.start()] + block + (f"\n\n{user_text}" if user_text else "") + body[match.end() :]


def _hash_line(line: str) -> str:
    return f"{zlib.crc32(line.rstrip().encode('utf-8', 'surrogateescape')):08x}"[:_HASH_DIGITS]


def _format_generated_lines(description: DatasetDescription, catalogue: Catalogue) -> list[str]:
    entries, settings = catalogue.published, vars(description.settings)
    setting_rows = [("format version", str(description.format_version))]
    setting_rows += [("dataset version", catalogue.compute_version()), ("split by", description.split_policy.by)]
    setting_rows += [(f"`{name}`", _escape_markup(format_setting(value))) for name, value in settings.items()]
    provenance = {"frozen export": vars(description.export)} if description.export else {}
    setting_rows += [
        (_escape_markup(name), _escape_markup(json.dumps(values, ensure_ascii=False, sort_keys=True)))
        for name, values in (provenance | catalogue.list_derived_tables()).items()
    ]
    return [
        "Dialogue turns from TV captions, each with the VGG16 features of its video frames. Built with Rensou.",
        "",
        "**Broadcasts are under copyright.** The text, thumbnails and features are derived from them. Do not publish",
        "or share this dataset unless the rights holders or the applicable law allow it.",
        *_format_section("Totals", _format_table(["item", "count"], _build_total_rows(entries))),
        *_format_section("Loading", _LOADING_INSTRUCTIONS.splitlines()),
        *_format_section("Settings", _format_table(["setting", "value"], setting_rows)),
        *_format_section("Columns", ["Each table is a directory with one Parquet file per recording."]),
        *(line for table in _ROW_DESCRIPTIONS for line in _format_columns(table)),
    ]


def _build_total_rows(entries: Sequence[CatalogueEntry]) -> list[tuple[str, str]]:
    totals = compute_totals(entries)
    return [
        ("recordings", f"{totals.recordings:,}"),
        ("rebroadcasts excluded", f"{totals.rebroadcasts:,}"),
        ("hours", f"{totals.hours:,.2f}"),
        ("turns", f"{totals.turns:,}"),
        ("frames", f"{totals.frames:,}"),
        ("pairs", f"{totals.pairs:,}"),
        *((f"pairs in `{split}`", f"{count:,}") for split, count in totals.pairs_by_split.items()),
        *((f"pairs of genre {_escape_markup(genre)}", f"{count:,}") for genre, count in totals.pairs_by_genre.items()),
    ]


def _format_columns(table: str) -> list[str]:
    rows = [
        (f"`{column.name}`", f"`{_format_type_name(str(column.type))}`", get_column_description(column.name))
        for column in TABLES[table]
    ]
    heading = ["", f"### {table}", "", f"A row is {_ROW_DESCRIPTIONS[table]}.", ""]
    return heading + _format_table(["column", "type", "description"], rows)


def get_column_description(column: str) -> str:
    """Return the card's description of `column`, or "" if it has none."""
    base_column = column.removeprefix("response_")
    if column not in COLUMN_DESCRIPTIONS and base_column in COLUMN_DESCRIPTIONS:
        return f"`{base_column}` of the response"
    return COLUMN_DESCRIPTIONS.get(column, "")


def _format_type_name(arrow_name: str) -> str:
    name = re.sub(r"struct<.*>(?=>)", "struct", arrow_name).replace("item: ", "").replace("fixed_size_", "")
    return name.replace("halffloat", "float16").replace("double", "float64")


def _format_section(title: str, lines: Sequence[str]) -> list[str]:
    return ["", f"## {title}", "", *lines]


def _format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    return [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)]


def _escape_markup(text: str) -> str:
    """Escape Markdown and HTML metacharacters in untrusted `text`, such as a container's tags."""
    return re.sub(r"[\\`*_\[\]<>&|!~$]", lambda match: f"&#{ord(match[0])};", " ".join(text.split()))
