"""The records that the embed launcher and its workers exchange."""

from dataclasses import dataclass
from typing import Literal

from rensou.storage.dataset.layout import DatasetLayout
from rensou.transforms.embeddings.checkpoints import EncoderCheckpoint


@dataclass(frozen=True)
class EmbedConfig:
    layout: DatasetLayout
    run_id: str
    checkpoint: EncoderCheckpoint
    name: str
    parameters: dict[str, str]  # the provenance that is stored with each shard
    device: str
    timeout: float

    @property
    def embeddings_table(self) -> str:
        return f"embeddings/{self.name}"

    @property
    def relevance_table(self) -> str:
        return f"relevance/{self.name}"

    @property
    def tables(self) -> list[str]:
        return [self.embeddings_table, *([self.relevance_table] if self.checkpoint.has_text_model else [])]

    def get_span_directory(self, recording_id: str) -> str:
        """Return the directory of the recording's finished spans, which a run that follows a kill reuses."""
        return f"{self.layout.get_staging_directory(recording_id)}/embeddings-{self.name}"


@dataclass(frozen=True)
class EmbedOutcome:
    """What happened to one recording. `detail` is a sentence for the user, and empty for an ordinary success."""

    status: Literal["embedded", "skipped", "failed"]
    detail: str = ""
    frame_count: int = 0  # excludes frames that an earlier run embedded
    turn_count: int = 0  # turns scored for relevance
