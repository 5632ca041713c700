from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.parquet as pq
import pytest

from rensou.pipelines.workers import features, span_tasks
from rensou.pipelines.workers.features import FeatureWorker
from rensou.schemas.errors import InputError, RensouError
from rensou.schemas.video import ImageGeometry
from rensou.storage.dataset.shards import extract_pool5_array
from rensou.transforms.frames import decode_span
from tests.support.media.videos import build_span, encode_video, write_file
from tests.support.models.fake_models import FakeModelSpec, sample_pixels
from tests.support.pipelines.decoder_faults import fail_midway


def write_video(directory, name="a.ts", data=None, fps=12):
    """Return the path of a video, and a span of all its candidate frames."""
    path = write_file(directory, data or encode_video(), name)
    return path, build_span(path, fps)


def compute_expected_features(path, span):
    return sample_pixels(np.stack([frame.pixels for frame in decode_span(path, span)]))


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setattr(features, "choose_devices", lambda _: ["cuda:0", "cuda:1"])


def test_span_file_has_features_and_thumbnail_of_each_frame(tmp_path):
    path, span = write_video(tmp_path)  # 72 frames, so shared memory grows while the model reads it
    increments = []
    precision = FeatureWorker(FakeModelSpec(), "cpu").write_span(
        path, span, str(tmp_path / "span"), 64, 60, increments.append
    )
    table = pq.read_table(tmp_path / "span", page_checksum_verification=True)
    assert (precision, sum(increments)) == ("fake", len(span.frames))
    assert table.select(["frame", "time", "thumbnail"]).to_pylist() == [
        {"frame": frame.frame_index, "time": frame.time, "thumbnail": frame.thumbnail}
        for frame in decode_span(path, span, 64)
    ]
    np.testing.assert_array_equal(extract_pool5_array(table), compute_expected_features(path, span))


def test_span_without_decodable_frames_has_no_rows(tmp_path):
    path, span = write_video(tmp_path)
    write_file(tmp_path, bytes(len(encode_video())), "a.ts")
    worker, increments = FeatureWorker(FakeModelSpec(), "cpu"), []
    worker.write_span(path, span, str(tmp_path / "span"), None, 60, increments.append)
    assert (len(pq.read_table(tmp_path / "span")), sum(increments)) == (0, len(span.frames))
    assert worker.extract_span(path, span, 60).features.shape == (0, 25088)


def test_write_error_is_not_attributed_to_recording(tmp_path):
    path, span = write_video(tmp_path, fps=1)
    with pytest.raises(OSError, match="No space left"):
        FeatureWorker(FakeModelSpec(), "cpu").write_span(path, span, "/dev/full", None, 60)


def test_batches_end_where_image_size_changes(tmp_path):
    data = encode_video(frames=range(75)) + encode_video(frames=range(75, 150), size=(96, 96))
    path, span = write_video(tmp_path, data=data, fps=2)
    geometry = ImageGeometry(shorter_side=48)
    frames = list(decode_span(path, span, geometry=geometry))
    assert {frame.pixels.shape for frame in frames} == {(48, 96, 3), (48, 48, 3)}
    result = FeatureWorker(FakeModelSpec(geometry, 100), "cpu").extract_span(path, span, 60)
    assert result.frame_indices.tolist() == list(span.frames)
    np.testing.assert_array_equal(result.features, [sample_pixels(frame.pixels[None], 100)[0] for frame in frames])


@pytest.mark.usefixtures("two_gpus")
def test_concurrent_spans_do_not_share_memory(tmp_path):
    videos = [write_video(tmp_path, f"{fps}.ts", fps=fps) for fps in (3, 5, 7, 11)]
    worker = FeatureWorker(FakeModelSpec(), "auto")
    with ThreadPoolExecutor(2) as executor:
        results = list(executor.map(lambda video: worker.extract_span(*video, 60), videos))
    for video, result in zip(videos, results, strict=True):
        np.testing.assert_array_equal(result.features, compute_expected_features(*video))


@pytest.mark.usefixtures("two_gpus")
def test_least_busy_device_is_acquired():
    worker = FeatureWorker(FakeModelSpec(), "auto")
    with worker.acquire_model() as first_model:
        for _ in range(2):
            with worker.acquire_model() as second_model:
                assert (first_model.device, second_model.device) == ("cuda:0", "cuda:1")


def test_extract_pixels_keeps_input_order():
    pixels = np.random.default_rng(0).integers(0, 256, (23, 8, 8, 3), np.uint8)
    actual = FeatureWorker(FakeModelSpec(feature_size=10), "cpu").extract_pixels(pixels)
    np.testing.assert_array_equal(actual, sample_pixels(pixels, 10))


@pytest.mark.usefixtures("two_gpus")
def test_gpu_that_fails_probe_writes_nothing(tmp_path):
    worker = FeatureWorker(FakeModelSpec(gains=(("cuda:1", 1.1),)), "auto")
    with pytest.raises(RensouError, match="on cuda:1 differ") as error:
        worker.write_span(*write_video(tmp_path), str(tmp_path / "span"), None, 60)
    assert not isinstance(error.value, InputError)
    assert not (tmp_path / "span").exists()


@pytest.mark.usefixtures("two_gpus")
@pytest.mark.parametrize("fault", ["crash", "hang"])
def test_nvdec_crash_or_hang_is_retried_in_software(tmp_path, monkeypatch, fault):
    monkeypatch.setattr(span_tasks, "decode_to_memory", fail_midway)
    path, span = write_video(tmp_path, f"{fault}-on-cuda:0.ts")
    increments = []
    result = FeatureWorker(FakeModelSpec(), "auto").extract_span(path, span, 8, increments.append)
    np.testing.assert_array_equal(result.features, compute_expected_features(path, span))
    assert sum(increments) == len(span.frames)


def test_repeated_crash_is_an_input_error(tmp_path, monkeypatch):
    monkeypatch.setattr(span_tasks, "decode_to_memory", fail_midway)
    with pytest.raises(InputError, match=r"crashed the decoder \(SIGSEGV\)"):
        FeatureWorker(FakeModelSpec(), "cpu").extract_span(*write_video(tmp_path, "crash-on-any.ts"), 60)
