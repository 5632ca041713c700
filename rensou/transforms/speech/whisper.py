"""Speech recognition with Whisper. torch and transformers are imported only when a model is loaded."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rensou.schemas.errors import RensouError

SAMPLE_RATE = 16_000
DEFAULT_MODEL = "openai/whisper-base"
REPLACEMENT_CHARACTER = "\ufffd"  # the tokeniser's output for an incomplete UTF-8 sequence

Samples = NDArray[np.float32]  # mono, at SAMPLE_RATE, in [-1, 1]

_WEIGHTS_FILE = "model.safetensors"
_DOWNLOAD_PATTERNS = ["*.json", "merges.txt", _WEIGHTS_FILE]
_REQUIRED_FILES = ("config.json", "generation_config.json", "preprocessor_config.json", "tokenizer.json", _WEIGHTS_FILE)
_MAX_TOKENS_PER_SECOND = 12  # above the rate of the fastest Japanese speech
_NO_REPEAT_NGRAM_SIZE = 10  # tokens; on noisy input, Whisper may otherwise repeat one phrase indefinitely


@dataclass(frozen=True, slots=True)
class TimedToken:
    """A word or subword, with its end time in seconds from the start of the audio."""

    text: str
    end: float


def locate_model(name: str, on_progress: Callable[[], None] = lambda: None) -> str:
    """Return the local directory of hub model `name`, downloading it if needed. A cached model needs no request."""
    import huggingface_hub

    is_cached = all(isinstance(huggingface_hub.try_to_load_from_cache(name, file), str) for file in _REQUIRED_FILES)
    with ThreadPoolExecutor(1) as pool:
        download = pool.submit(
            huggingface_hub.snapshot_download, name, allow_patterns=_DOWNLOAD_PATTERNS, local_files_only=is_cached
        )
        while wait([download], timeout=1).not_done:  # the hub client's own timeouts abort a stalled download
            on_progress()
    try:
        return str(download.result())
    except Exception as error:  # hub, HTTP client and file system errors have no narrower common base class
        raise RensouError(
            f"The speech recogniser {name} could not be downloaded ({type(error).__name__}): check the network and "
            "the free disk space, or set `caption_delay` to a number of seconds to build without it."
        ) from error


def compute_token_limit(samples: Samples) -> int:
    """Return the maximum transcript length for `samples`. The limit stops a model that is in a repetition loop."""
    return round(_MAX_TOKENS_PER_SECOND * len(samples) / SAMPLE_RATE) + 8


class WhisperTranscriber:
    """Whisper inference on the CPU, for up to 30 seconds of audio per call."""

    def __init__(self, model_directory: str, thread_count: int = 1) -> None:
        import torch
        import transformers

        torch.set_num_threads(thread_count)
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._processor = transformers.WhisperProcessor.from_pretrained(model_directory)
        self._model = transformers.WhisperForConditionalGeneration.from_pretrained(model_directory, dtype=torch.float32)
        self._model.requires_grad_(False)

    def transcribe_with_timestamps(self, samples: Samples, language: str | None) -> list[TimedToken]:
        """Return the 1-best transcript, with token times derived from the decoder's cross-attention."""
        output = self._generate_tokens(samples, language, return_token_timestamps=True)
        tokenizer = self._processor.tokenizer
        tokens, pending_ids = [], []
        for token_id, end in zip(output["sequences"][0].tolist(), output["token_timestamps"][0].tolist(), strict=True):
            if token_id >= tokenizer.eos_token_id:  # IDs from EOS upwards are special tokens
                continue
            pending_ids.append(token_id)
            text = tokenizer.decode(pending_ids)
            if not text.endswith(REPLACEMENT_CHARACTER):  # a rare character spans several byte-level tokens
                tokens.append(TimedToken(text, end))
                pending_ids = []
        return tokens

    def _generate_tokens(self, samples: Samples, language: str | None, **options: Any) -> Any:
        inputs = self._processor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt", return_attention_mask=True)
        # Encode separately: with token timestamps, generate() would retain 400 MB of unused encoder attention.
        self._model.set_attn_implementation("sdpa")
        encoder_outputs = self._model.get_encoder()(inputs.input_features)
        is_supported = f"<|{language}|>" in self._model.generation_config.lang_to_id
        return self._model.generate(
            encoder_outputs=encoder_outputs,
            attention_mask=inputs.attention_mask,
            task="transcribe",
            language=language if is_supported else None,  # None enables language detection
            max_new_tokens=compute_token_limit(samples),
            no_repeat_ngram_size=_NO_REPEAT_NGRAM_SIZE,
            force_unique_generate_call=True,
            **options,
        )
