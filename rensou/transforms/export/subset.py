"""The parquet format: a Rensou dataset with the selected pairs, and only the turns and frames that they use."""

from collections import Counter
from collections.abc import Iterator

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from rensou.schemas.programme import Programme
from rensou.schemas.recording import RecordingMetadata
from rensou.schemas.sources import FileStat, RecordingSource
from rensou.storage.dataset.catalogue import CatalogueEntry, Shard
from rensou.storage.dataset.frame_writer import merge_frame_files
from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.dataset.shards import FRAMES_PER_ROW_GROUP, stage_derived_shard, stage_file, stage_shard
from rensou.storage.io import files
from rensou.transforms.export.recording import RecordingReader
from rensou.transforms.media.turns import get_frame_range

_FRAMES_PER_READ = 4 * FRAMES_PER_ROW_GROUP
_LINK_COLUMNS = ("utterance_turn", "speaker_changed", "speaker_change_probability")


def stage_subset(reader: RecordingReader, layout: DatasetLayout) -> CatalogueEntry:
    """Stage the recording's shards in the dataset at `layout`, and return the entry that commits them."""
    recording_id, pairs = reader.entry.recording_id, reader.pairs
    turn_indices = sorted({*pairs["turn"].to_pylist(), *pairs["response_turn"].to_pylist()})
    frame_indices = sorted({index for turn in turn_indices for index in get_frame_range(reader.turns[turn])})
    turns = _unlink_omitted_pairs(reader.read_rows("turns", "turn", turn_indices), pairs)
    shards = {
        "frames": _stage_frames(reader, layout, frame_indices),
        "turns": stage_shard(layout, recording_id, "turns", [turns]),
        "pairs": stage_shard(layout, recording_id, "pairs", [pairs]),
    }
    derived_keys = {"embeddings": ("frame", frame_indices), "relevance": ("turn", turn_indices)}
    for table, source_shard in reader.entry.shards.items():
        if key := derived_keys.get(table.partition("/")[0]):
            shard = stage_derived_shard(layout, recording_id, [reader.read_rows(table, *key)])
            shards[table] = msgspec.structs.replace(shard, parameters=source_shard.parameters)
    entry = _redact_entry(reader.entry) if reader.settings.features_only else reader.entry
    return msgspec.structs.replace(
        entry,
        shards=shards,
        pairs_by_genre=dict(Counter(genre or "unknown" for genre in pairs["genre"].to_pylist())),
        superseded_ids=(),
        repeated_from=(),
        has_repeated_pairs=False,
        is_stale=False,
    )


def _unlink_omitted_pairs(turns: pa.Table, pairs: pa.Table) -> pa.Table:
    """Set the columns that describe a turn as a response to null where that pair is not in `pairs`."""
    is_response = pc.is_in(turns["turn"], pairs["response_turn"])
    for name in _LINK_COLUMNS:
        turns = turns.set_column(turns.schema.get_field_index(name), name, pc.if_else(is_response, turns[name], None))
    return turns


def _stage_frames(reader: RecordingReader, layout: DatasetLayout, frame_indices: list[int]) -> Shard:
    recording_id = reader.entry.recording_id
    if reader.settings.image_size:
        return stage_shard(layout, recording_id, "frames", _replace_images(reader, frame_indices))
    temp_path, sources = files.make_temp_path(layout.temp_directory), [(reader.frames, reader.frames.frame_indices)]
    with files.open_output(temp_path) as file:
        row_count = merge_frame_files(file, recording_id, sources, frame_indices, reader.has_images)
    return stage_file(layout, recording_id, temp_path, row_count)


def _replace_images(reader: RecordingReader, frame_indices: list[int]) -> Iterator[pa.Table]:
    for start in range(0, len(frame_indices), _FRAMES_PER_READ):
        batch = frame_indices[start : start + _FRAMES_PER_READ]
        frames, jpegs = reader.frames.read_frames(batch), reader.read_jpegs(batch)
        thumbnails = pa.array([jpegs[index] for index in batch], pa.binary())
        yield frames.set_column(frames.schema.get_field_index("thumbnail"), "thumbnail", thumbnails)
        reader.report_progress(len(reader.pairs) * start // len(frame_indices))


def _redact_entry(entry: CatalogueEntry) -> CatalogueEntry:
    """Return an entry with only the listed fields, so that a field added later is left out by default."""
    metadata = entry.metadata

    def redact_programme(programme: Programme) -> Programme:
        return Programme(genre=programme.genre, start=programme.start, end=programme.end)

    redacted_metadata = RecordingMetadata(
        metadata.duration,
        caption_source="",  # may be a sidecar's file name
        language=metadata.language,
        caption_delay=metadata.caption_delay,
        caption_delay_status=metadata.caption_delay_status,
        programme=redact_programme(metadata.programme),
        programmes=tuple(map(redact_programme, metadata.programmes)),
    )
    return CatalogueEntry(
        entry.recording_id,
        RecordingSource(FileStat("", 0, 0)),
        video_checksum=None,
        sidecar_checksums=(),
        metadata=redacted_metadata,
        split=entry.split,
        given_genre=entry.given_genre,
        precision=entry.precision,
        rules_version=entry.rules_version,
        rensou_version=entry.rensou_version,
    )
