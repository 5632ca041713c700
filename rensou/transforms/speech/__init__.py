"""Speech processing: audio decoding, Whisper, caption delay estimation, N-best recognition and Julius output."""

DEFAULT_CANDIDATE_COUNT = 10
MAX_CANDIDATE_COUNT = 200
