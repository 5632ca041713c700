"""N-best transcription of one utterance with Whisper."""

import math
from pathlib import Path

import torch

from rensou.schemas.errors import RensouError, UsageError
from rensou.transforms.features.devices import choose_devices
from rensou.transforms.speech.beam_search import search_transcripts
from rensou.transforms.speech.whisper import (
    DEFAULT_MODEL,
    SAMPLE_RATE,
    Samples,
    WhisperTranscriber,
    compute_token_limit,
    locate_model,
)
from rensou.transforms.speech.whisper_decoder import SharedCacheDecoder

_MIN_BEAM = 5
_RMS_WINDOW_SAMPLES = SAMPLE_RATE // 20
_MAX_STATIONARY_RMS_RATIO = 1.5  # maximum to minimum window RMS; speech exceeds this even at 0 dB SNR
# Whisper's default thresholds for detecting audio without speech.
_NO_SPEECH_THRESHOLD, _LOG_PROB_THRESHOLD = 0.6, -1.0


class NbestTranscriber(WhisperTranscriber):
    def __init__(self, model: str = DEFAULT_MODEL, device: str = "auto") -> None:
        """Load `model`, which is a Whisper model name on the Hugging Face hub or a local model directory."""
        self._device = choose_devices(device)[0]
        try:
            super().__init__(model if Path(model).is_dir() else locate_model(model), torch.get_num_threads())
        except (RensouError, OSError, ValueError) as error:
            raise RensouError(
                f"The speech recogniser {model} could not be loaded ({type(error.__cause__ or error).__name__}): "
                "check the model name and the network, or set `whisper` to a local model directory."
            ) from error
        self._model.to(self._device, _select_dtype(self._device))
        self._config = self._model.generation_config
        self._language_ids: dict[str, int] = getattr(self._config, "lang_to_id", None) or {}  # empty for .en models

    @torch.inference_mode()
    def transcribe_nbest(self, samples: Samples, nbest: int, language: str | None = None) -> list[str]:
        """Return up to `nbest` transcripts, best first; none if there is no speech. `language=None` auto-detects."""
        if language and self._language_ids and f"<|{language}|>" not in self._language_ids:
            raise UsageError(f"Whisper does not support `language` {language}: use a code such as ja or en.")
        if _is_stationary(samples):
            return []
        features = self._processor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        encoder_output = self._model.model.encoder(features.to(self._device, self._model.dtype))[0]
        decoder = SharedCacheDecoder(self._model, encoder_output)
        logits = decoder.decode_step([0], [self._config.decoder_start_token_id])
        no_speech_probability = float(logits.softmax(1)[0, self._config.no_timestamps_token_id - 1])
        for token_id in self._build_prompt_ids(logits[0], language):
            logits = decoder.decode_step([0], [token_id])
        eos_id = self._processor.tokenizer.eos_token_id
        logit_mask = torch.zeros(eos_id + 1, device=self._device)  # IDs above EOS are special tokens
        logit_mask[[token_id for token_id in self._config.suppress_tokens or () if token_id < eos_id]] = -math.inf

        def compute_log_probs(step_logits: torch.Tensor) -> torch.Tensor:
            return (step_logits[:, : eos_id + 1] + logit_mask).log_softmax(1)

        hypotheses = search_transcripts(
            compute_log_probs(logits),
            lambda parent_rows, token_ids: compute_log_probs(decoder.decode_step(parent_rows, token_ids)),
            self._processor.tokenizer.backend_tokenizer.decode,
            eos_id,
            nbest,
            beam=max(nbest, _MIN_BEAM),
            max_tokens=compute_token_limit(samples),
        )
        is_low_confidence = not hypotheses or hypotheses[0].score < _LOG_PROB_THRESHOLD
        if is_low_confidence and no_speech_probability > _NO_SPEECH_THRESHOLD:
            return []
        return [hypothesis.text.strip() for hypothesis in hypotheses]

    def _build_prompt_ids(self, logits: torch.Tensor, language: str | None) -> list[int]:
        """Return the special tokens that follow the start token. Without `language`, `logits` select the language."""
        if not self._language_ids:
            return [self._config.no_timestamps_token_id]
        all_ids = list(self._language_ids.values())
        language_id = self._language_ids[f"<|{language}|>"] if language else all_ids[int(logits[all_ids].argmax())]
        return [language_id, self._config.task_to_id["transcribe"], self._config.no_timestamps_token_id]


def _is_stationary(samples: Samples) -> bool:
    """Detect near-constant RMS. Whisper hallucinates high-confidence transcripts for silence, hiss and hum."""
    rms = (
        samples[: len(samples) // _RMS_WINDOW_SAMPLES * _RMS_WINDOW_SAMPLES]
        .reshape(-1, _RMS_WINDOW_SAMPLES)
        .std(axis=1)
    )
    return not len(rms) or bool(rms.max() <= _MAX_STATIONARY_RMS_RATIO * rms.min())


def _select_dtype(device: str) -> torch.dtype:
    if device != "cpu":
        return torch.float16
    # Without AVX-512 BF16 instructions, bfloat16 is slower than float32.
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
