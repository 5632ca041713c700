"""Arrow schemas of the dataset's tables. docs/dataset.md documents every column."""

import pyarrow as pa

FORMAT_VERSION = 2
SPLITS = ("train", "dev", "test")
POOL5_SHAPE = (512, 7, 7)
POOL5_SIZE = 512 * 7 * 7

_TOKENS_TYPE = pa.list_(pa.string())
_TURN_SPAN_FIELDS = [
    ("start", pa.float64()),
    ("end", pa.float64()),
    ("speaker", pa.string()),
    ("first_frame", pa.int32()),
    ("frame_count", pa.int32()),
]
TURN_SPAN_COLUMNS = [name for name, _ in _TURN_SPAN_FIELDS]
_CAPTION_ROW_TYPE = pa.struct(
    [
        ("runs", pa.list_(pa.struct([("text", pa.string()), ("colour", pa.string())]))),
        ("left", pa.float64()),
        ("right", pa.float64()),
        ("bottom", pa.float64()),
        ("voice", pa.string()),
    ]
)

FRAMES = pa.schema(
    [
        ("recording_id", pa.string()),
        ("frame", pa.int32()),
        ("time", pa.float64()),
        ("pool5", pa.list_(pa.float16(), POOL5_SIZE)),
        ("thumbnail", pa.binary()),
    ]
)
SCREENS = pa.schema(
    [
        ("recording_id", pa.string()),
        ("screen", pa.int32()),
        ("start", pa.float64()),
        ("end", pa.float64()),
        ("text", pa.string()),
        ("rows", pa.list_(_CAPTION_ROW_TYPE)),
    ]
)
TURNS = pa.schema(
    [
        ("recording_id", pa.string()),
        ("turn", pa.int32()),
        ("segment", pa.int32()),
        *_TURN_SPAN_FIELDS[:3],
        ("kind", pa.string()),
        ("text", pa.string()),
        ("tokens", _TOKENS_TYPE),
        *_TURN_SPAN_FIELDS[3:],
        ("programme", pa.int32()),
        ("split", pa.string()),
        ("caption_delay", pa.float64()),
        ("utterance_turn", pa.int32()),
        ("speaker_changed", pa.bool_()),
        ("speaker_change_probability", pa.float64()),
        ("repeated", pa.bool_()),
    ]
)
PAIRS = pa.schema(
    [
        ("recording_id", pa.string()),
        ("turn", pa.int32()),
        ("response_turn", pa.int32()),
        ("utterance", pa.string()),
        ("response", pa.string()),
        ("utterance_tokens", _TOKENS_TYPE),
        ("response_tokens", _TOKENS_TYPE),
        ("speaker_changed", pa.bool_()),
        ("kind", pa.string()),
        ("genre", pa.string()),
        ("split", pa.string()),
        *_TURN_SPAN_FIELDS,
        *[(f"response_{name}", data_type) for name, data_type in _TURN_SPAN_FIELDS],
        ("programme", pa.int32()),
        ("speaker_change_probability", pa.float64()),
    ]
)
PROGRAMMES = pa.schema(
    [
        ("recording_id", pa.string()),
        ("programme", pa.int32()),
        ("start", pa.float64()),
        ("end", pa.float64()),
        ("title", pa.string()),
        ("series", pa.string()),
        ("channel", pa.string()),
        ("genre", pa.string()),
        ("broadcast_at", pa.timestamp("us", tz="UTC")),
    ]
)
RECORDINGS = pa.schema(
    [
        ("recording_id", pa.string()),
        ("path", pa.string()),
        ("duration", pa.float64()),
        ("caption_source", pa.string()),
        ("language", pa.string()),
        ("service", pa.int32()),
        ("caption_delay", pa.float64()),
        ("caption_delay_status", pa.string()),
        ("precision", pa.string()),
        ("title", pa.string()),
        ("channel", pa.string()),
        ("genre", pa.string()),
        ("broadcast_at", pa.timestamp("us", tz="UTC")),
        ("duplicate_of", pa.string()),
        ("split", pa.string()),
        ("series", pa.string()),
        ("rensou_version", pa.string()),
    ]
)

# In commit order: a table references only the tables that precede it.
TABLES = {
    "frames": FRAMES,
    "screens": SCREENS,
    "programmes": PROGRAMMES,
    "turns": TURNS,
    "pairs": PAIRS,
    "recordings": RECORDINGS,
}
# A derived table is named "KIND/NAME". Its schema depends on the encoder.
DERIVED_KINDS = ("embeddings", "relevance")

# Internal: the passage hashes of one recording. `held` is false where another recording stores the passage's pairs.
SIGNATURE_TABLE = "_signatures"
SIGNATURES = pa.schema([("hash", pa.uint64()), ("held", pa.bool_())])
