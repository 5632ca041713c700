"""The chat format: `messages` and `images`, as TRL's SFTTrainer reads them."""

import itertools
import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rensou.storage.io import files
from rensou.transforms.export.recording import RecordingReader
from rensou.transforms.media.turns import TurnRow, get_frame_range

_EXAMPLES_PER_ROW_GROUP = 64
_IMAGE_TYPE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
_CONTENT_TYPE = pa.list_(pa.struct([("type", pa.string()), ("text", pa.string())]))
# Hugging Face datasets reads this schema metadata, and decodes the column as images.
_IMAGE_METADATA = {"huggingface": json.dumps({"info": {"features": {"images": [{"_type": "Image"}]}}})}
_PAIR_COLUMNS = ["recording_id", "turn", "genre"]

_Message = list[TurnRow]  # consecutive turns of one speaker


def write_chat_file(reader: RecordingReader, directory: str) -> int:
    """Write SPLIT/RECORDING_ID.parquet, with one example per pair that has a user message. Return their number."""
    conversations = [
        (pair, messages)
        for pair in reader.pairs.select([*_PAIR_COLUMNS, "response_turn"]).to_pylist()
        if (messages := group_messages([*reader.get_context(pair), *reader.get_turns(pair)]))
    ]
    if not conversations:
        return 0  # Hugging Face datasets cannot read a Parquet file without rows
    schema = _build_schema(reader)
    with (
        files.open_output(f"{directory}/{reader.entry.split}/{reader.entry.recording_id}.parquet") as file,
        pq.ParquetWriter(file, schema, compression="zstd") as writer,
    ):
        for index, batch in enumerate(itertools.batched(conversations, _EXAMPLES_PER_ROW_GROUP), 1):
            writer.write_table(pa.Table.from_pylist(_build_examples(reader, batch), schema))
            reader.report_progress(index * _EXAMPLES_PER_ROW_GROUP)
    return len(conversations)


def group_messages(turns: Sequence[TurnRow]) -> list[_Message]:
    """Merge the consecutive turns of each speaker, and drop the first message if it would be the assistant's.

    Chat templates require alternating roles that start with the user. The last message is the assistant's.
    """
    messages = [[turns[0]]]
    for turn in turns[1:]:
        if _is_speaker_change(turn):
            messages.append([])
        messages[-1].append(turn)
    return messages[len(messages) % 2 :]


def _is_speaker_change(turn: TurnRow) -> bool:
    if turn["speaker_changed"] is not None:
        return bool(turn["speaker_changed"])
    return turn["speaker_change_probability"] is None or turn["speaker_change_probability"] >= 0.5


def _build_schema(reader: RecordingReader) -> pa.Schema:
    # Without images, the content is a plain string, which the templates of text-only models require.
    message_type = pa.struct([("role", pa.string()), ("content", _CONTENT_TYPE if reader.has_images else pa.string())])
    fields = [("messages", pa.list_(message_type)), *([("images", pa.list_(_IMAGE_TYPE))] if reader.has_images else [])]
    return pa.schema([*fields, *reader.pairs.select(_PAIR_COLUMNS).schema], _IMAGE_METADATA)


def _build_examples(
    reader: RecordingReader, conversations: Sequence[tuple[dict[str, Any], list[_Message]]]
) -> list[dict[str, Any]]:
    frame_indices = [[_get_middle_frame(message[-1]) for message in messages[::2]] for _, messages in conversations]
    jpegs = reader.read_jpegs(set(itertools.chain(*frame_indices))) if reader.has_images else {}
    return [
        {
            **pair,
            "messages": [_format_message(message, index, reader.has_images) for index, message in enumerate(messages)],
            "images": [{"bytes": jpegs.get(frame_index)} for frame_index in image_frames],
        }
        for (pair, messages), image_frames in zip(conversations, frame_indices, strict=True)
    ]


def _get_middle_frame(turn: TurnRow) -> int:
    frame_range = get_frame_range(turn)
    return frame_range[len(frame_range) // 2]


def _format_message(message: _Message, index: int, has_images: bool) -> dict[str, Any]:
    is_user, text = index % 2 == 0, "\n".join(turn["text"] for turn in message)
    parts = [*([{"type": "image"}] if is_user else []), {"type": "text", "text": text}]
    return {"role": "user" if is_user else "assistant", "content": parts if has_images else text}
