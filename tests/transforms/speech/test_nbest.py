import numpy as np
import pytest
import torch
import transformers

from rensou.schemas.errors import UsageError
from rensou.transforms.speech.audio import read_utterance
from rensou.transforms.speech.nbest import NbestTranscriber
from rensou.transforms.speech.whisper_decoder import SharedCacheDecoder
from rensou.transforms.text import normalise_for_matching


@torch.inference_mode()
def test_shared_cache_decoder_matches_transformers_logits():
    torch.manual_seed(0)
    sizes = {
        f"{side}_{name}": 2 for side in ("encoder", "decoder") for name in ("layers", "attention_heads", "ffn_dim")
    }
    config = transformers.WhisperConfig(d_model=16, vocab_size=20, pad_token_id=0, init_std=0.5, **sizes)
    model, encoder_output = transformers.WhisperForConditionalGeneration(config).eval(), torch.randn(1, 30, 16)
    decoder = SharedCacheDecoder(model, encoder_output)
    decoder.decode_step([0], [1])
    decoder.decode_step([0, 0], [2, 3])
    expected = model(
        encoder_outputs=(encoder_output.expand(3, -1, -1),),
        decoder_input_ids=torch.tensor([[1, 3, 4], [1, 2, 5], [1, 3, 6]]),
    )
    torch.testing.assert_close(decoder.decode_step([1, 0, 1], [4, 5, 6]), expected.logits[:, -1], atol=1e-4, rtol=1e-4)


@pytest.fixture(scope="module")
def transcriber():
    return NbestTranscriber("openai/whisper-tiny", "cpu")


def test_candidates_are_distinct_after_normalisation(transcriber, tmp_path):
    pytest.importorskip("pyopenjtalk")
    from benchmarks.models.nbest import synthesise_utterance

    synthesise_utterance("忘れ物を探しています", path := tmp_path / "speech.wav")
    normalised_texts = [
        normalise_for_matching(text) for text in transcriber.transcribe_nbest(read_utterance(str(path)), 10)
    ]
    assert normalised_texts[0].startswith("忘れ物を")
    assert len(set(normalised_texts)) == 10


def test_silence_and_noise_yield_no_candidates(transcriber):
    noise = np.random.default_rng(0).normal(0, 0.01, 32_000).astype(np.float32)
    assert [transcriber.transcribe_nbest(samples, 3, "ja") for samples in (noise[:0], noise * 0, noise)] == [[], [], []]
    with pytest.raises(UsageError, match="does not support `language` xx"):
        transcriber.transcribe_nbest(noise, 3, "xx")
