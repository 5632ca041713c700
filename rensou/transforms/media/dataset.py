"""The dataset object of `rensou.open_dataset`. FFmpeg is imported only when a recording is read."""

import functools
import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, SupportsIndex, overload

import numpy as np
from numpy.typing import NDArray

from rensou.schemas.errors import InputError, UsageError
from rensou.schemas.sources import FileStat
from rensou.storage.dataset.reader import Dataset, Example
from rensou.storage.io import files
from rensou.transforms.media.turns import TurnRow, collect_context, find_frame_rows, get_frame_range, read_turn_rows

if TYPE_CHECKING:
    from rensou.transforms.media.source import SourceRecording

_SourcePath = str | os.PathLike[str] | None


@dataclass(frozen=True)
class MediaExample(Example):
    """A pair that also reads its full-size frames, audio, embeddings and preceding turns on request.

    The methods read the utterance, or the response if `response` is True. Those that read the recording take `source`,
    its current path if it has moved, and raise InputError if it is missing or is another file.
    """

    dataset: "MediaDataset" = field(repr=False, compare=False)

    def read_images(
        self, *, response: bool = False, max_size: int | None = None, source: _SourcePath = None
    ) -> list[NDArray[np.uint8]]:
        """Decode the turn's frames from the recording, as (height, width, 3) RGB arrays at the display aspect ratio.

        `max_size` limits the longer side, in pixels. The default is the recording's full size.
        """
        if max_size is not None and max_size < 1:
            raise UsageError(f"`max_size` must be at least 1, got {max_size}.")
        frame_file = self.dataset.open_frames(self.row["recording_id"])
        frames = frame_file.read_frames(get_frame_range(self._get_turn(response)), ["frame", "time"])
        return [frame.pixels for frame in self._open_source(source).decode_frames(frames, max_size)]

    def read_audio(self, *, response: bool = False, source: _SourcePath = None) -> NDArray[np.float32]:
        """Decode the turn's sound from the recording, as 16 kHz mono. Missing audio is filled with zeros."""
        turn = self._get_turn(response)
        return self._open_source(source).read_audio(turn["start"], turn["end"])

    def read_embeddings(self, name: str, *, response: bool = False) -> NDArray[np.float16]:
        """Return the turn's rows of `embeddings/NAME`, of shape (frames, width). See `rensou embed`."""
        frame_indices, embeddings = _read_embeddings(self.dataset, name, self.row["recording_id"])
        return embeddings[find_frame_rows(self._get_turn(response), frame_indices)].copy()

    def read_context(self, max_count: int = 4) -> list[TurnRow]:
        """Return up to `max_count` turns of the conversation before the utterance, as `turns` rows, oldest first."""
        turns = _read_turn_rows(self.dataset, self.row["recording_id"])
        return [dict(row) for row in collect_context(turns, self.row["turn"], max_count)]

    def _get_turn(self, response: bool) -> TurnRow:
        turns = _read_turn_rows(self.dataset, self.row["recording_id"])
        return turns[self.row["response_turn" if response else "turn"]]

    def _open_source(self, source: _SourcePath) -> "SourceRecording":
        recording_id = self.row["recording_id"]
        path = files.make_absolute(source) if source else self.dataset.entries[recording_id].source.path
        try:
            return _open_source(self.dataset, recording_id, path, files.stat_file(path))
        except InputError as error:
            raise InputError(f"{path or recording_id}: {error}") from None


class MediaDataset(Dataset):
    """A `Dataset` that supports slices, and whose pairs are `MediaExample`s."""

    def example(self, row: dict[str, Any]) -> MediaExample:
        return MediaExample(**vars(super().example(row)), dataset=self)

    @overload
    def __getitem__(self, index: SupportsIndex) -> MediaExample: ...
    @overload
    def __getitem__(self, index: slice) -> list[MediaExample]: ...
    def __getitem__(self, index: Any) -> Any:
        """Read one pair, or the list of pairs in a slice."""
        return list(map(self.pair, range(len(self))[index])) if isinstance(index, slice) else self.pair(index)


# Indexing reads the whole recording. `file_stat` is used only as part of the cache key.
@functools.lru_cache(16)
def _open_source(dataset: Dataset, recording_id: str, path: str, file_stat: FileStat | None) -> "SourceRecording":
    from rensou.transforms.media.source import open_source

    return open_source(dataset.entries[recording_id], path)


_read_turn_rows = functools.lru_cache(16)(read_turn_rows)
_read_embeddings = functools.lru_cache(16)(Dataset.read_embeddings)
