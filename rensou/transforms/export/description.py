"""export.json, and the card of a chat or WebDataset export."""

import json
from typing import Any

import msgspec

from rensou.transforms.export.settings import SPLITS

DESCRIPTION_NAME = "export.json"

_CHAT_USAGE = """\
A row is one pair with its preceding turns, as alternating `user` and `assistant` messages. `images`, if present, has
one frame for each user message.

```python
import datasets

chat = datasets.load_dataset("path/to/this/directory")
```"""
_WEBDATASET_USAGE = """\
A sample is one pair. `json` has its columns and preceding turns, and the other members start with `utterance.` or
`response.`.

```python
import glob
import webdataset

samples = webdataset.WebDataset(sorted(glob.glob("path/to/this/directory/*.tar")), shardshuffle=False)
```"""


class ExportDescription(msgspec.Struct):
    """What an export contains. It has no text, titles or paths."""

    format: str
    dataset_version: str  # of the dataset that was exported
    options: dict[str, Any]  # the selection and the other settings, without those that have their default
    rensou_version: str
    pairs: dict[str, int] = msgspec.field(default_factory=dict)  # exported, by split
    omitted_pairs: dict[str, int] = msgspec.field(default_factory=dict)  # by reason
    recordings: int = 0
    encoders: dict[str, dict[str, str]] = msgspec.field(default_factory=dict)  # model and revision, by derived table

    def has_same_input(self, other: "ExportDescription") -> bool:
        return (self.format, self.dataset_version, self.options) == (other.format, other.dataset_version, other.options)


def format_card(description: ExportDescription) -> str:
    """Return README.md. For chat, its front matter tells Hugging Face `datasets` which files each split has."""
    splits = [split for split in SPLITS if description.pairs.get(split)]
    metadata = ["license: other", "tags: [dialogue, multimodal, rensou]"]
    if description.format == "chat":
        # `datasets` keys its cache by this entry, so the description must differ between exports.
        summary = json.dumps(f"{description.dataset_version} {description.options}")
        metadata += ["configs:", "- config_name: default", f"  description: {summary}", "  data_files:"]
        metadata += [f"  - {{split: {split}, path: {split}/*.parquet}}" for split in splits]
    lines = [
        *("---", *metadata, "---", "", "# Dialogue from recorded TV", ""),
        f"Exported by Rensou {description.rensou_version} from `dataset_version` `{description.dataset_version}`.",
        "",
        "**Broadcasts are under copyright.** This export is derived from them. Do not publish or share it unless the",
        "rights holders or the applicable law allow it.",
        *("", "| split | pairs |", "| --- | --- |"),
        *(f"| {split} | {description.pairs[split]:,} |" for split in splits),
        *("", "## Loading", "", _CHAT_USAGE if description.format == "chat" else _WEBDATASET_USAGE),
        *("", "## Options", "", "```json", json.dumps(description.options, ensure_ascii=False), "```"),
    ]
    return "\n".join(lines) + "\n"
