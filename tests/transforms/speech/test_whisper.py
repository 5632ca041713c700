import functools

import huggingface_hub
import numpy as np
import pytest

from rensou.schemas.captions import CaptionRow, Screen, TextRun
from rensou.schemas.errors import RensouError
from rensou.transforms.demux import demux_recording
from rensou.transforms.speech.audio import read_audio
from rensou.transforms.speech.caption_delay import measure_delay
from rensou.transforms.speech.whisper import WhisperTranscriber, locate_model

TINY_MODEL = "openai/whisper-tiny"


@pytest.fixture(scope="module")
def model_directory():
    return locate_model(TINY_MODEL)


def test_delay_is_measured_from_synthesised_speech(model_directory, tmp_path):
    pytest.importorskip("pyopenjtalk")
    from benchmarks.dataset.delay import SENTENCES, encode_recording, synthesise_speech

    samples, script = synthesise_speech(SENTENCES[:3], 18, np.random.default_rng(1))
    encode_recording(samples, path := str(tmp_path / "speech.ts"))
    screens = [Screen(start + 4, end + 4, (CaptionRow((TextRun(text),)),)) for text, start, end in script]
    delay = measure_delay(
        screens,
        "ja",
        functools.partial(read_audio, path, demux_recording(path), "ja"),
        transcriber=WhisperTranscriber(model_directory),
    )
    assert (delay.status, delay.seconds) == ("measured", pytest.approx(4, abs=0.5))


def test_cached_model_makes_no_network_request(model_directory, monkeypatch):
    monkeypatch.setattr(huggingface_hub.HfApi, "repo_info", lambda *_, **__: pytest.fail("repo_info was called"))
    assert locate_model(TINY_MODEL) == model_directory


def test_download_error_suggests_caption_delay_setting(monkeypatch):
    def raise_connection_error(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "snapshot_download", raise_connection_error)
    with pytest.raises(RensouError, match=r"could not be downloaded.*`caption_delay`"):
        locate_model(TINY_MODEL)
