"""The elements that flow between the transforms. They hold text, paths and spans, never pixels or features."""

from dataclasses import dataclass, field

from rensou.pipelines.planning.incremental import InputStatus
from rensou.pipelines.planning.tasks import RecordingTask
from rensou.schemas.captions import Pair, Screen, Turn
from rensou.schemas.recording import RecordingMetadata
from rensou.schemas.settings import DatasetSettings
from rensou.schemas.video import Span
from rensou.storage.dataset.writing import CommitResult, RecordingDraft

NO_FRAMES_MESSAGE = "The file has no decodable video frames; record or copy it again."


@dataclass(frozen=True, repr=False)
class ParsedRecording:
    """The dialogue of a recording, and the plan for decoding its frames."""

    task: RecordingTask
    settings: DatasetSettings
    video_checksum: str | None
    metadata: RecordingMetadata
    screens: list[Screen]
    turns: list[Turn]
    pairs: list[Pair]
    dropped: dict[str, int]
    cached_frame_indices: list[int]  # frames to copy from `task.cache`
    spans: list[Span]  # all other frames
    commit_result: CommitResult | None = None  # set if the dataset needs no features of this recording

    @property
    def path(self) -> str:
        return self.task.source.path

    @property
    def recording_id(self) -> str:
        return self.task.recording_id

    def build_draft(self) -> RecordingDraft:
        return self.task.build_draft(
            self.video_checksum, self.metadata, self.screens, self.turns, self.pairs, self.dropped
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.path!r}, {len(self.turns)} turns, {len(self.pairs)} pairs)"


@dataclass(frozen=True, repr=False)
class ExtractedRecording(ParsedRecording):
    """A recording whose features are in intermediate files, which WriteDataset deletes after its commit."""

    work_directory: str = ""
    span_paths: list[str] = field(default_factory=list)  # one per span; the extension is the precision


@dataclass(frozen=True)
class BuildGraphConfig:
    """The arguments that the launcher passes to the graph of `rensou build`."""

    dataset_path: str
    run_id: str
    settings: DatasetSettings
    device: str | None
    weights: str | None


@dataclass(frozen=True)
class TaskOutcome:
    """The result that the graph of `rensou build` returns to the launcher for one recording."""

    status: InputStatus
    detail: str
    is_transient: bool = False


def is_provisional(status: str, detail: str) -> bool:
    """Return True if a later commit can change this outcome, so that `finish_run` returns its final value.

    A "removed" outcome has a `detail` only if this run found the recording to be a rebroadcast of a removed one.
    """
    return status in ("built", "rebroadcast") or (status == "removed" and bool(detail))
