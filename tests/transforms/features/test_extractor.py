import dataclasses
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from benchmarks.dataset.features import compute_cosine_similarities, read_video_frames
from rensou.transforms.features.cpu import CpuNetwork
from rensou.transforms.features.extractor import FeatureExtractor, get_precisions
from rensou.transforms.features.weights import load_layers


@pytest.fixture(scope="module", params=get_precisions("cpu"))
def extractor(request, weights_file):
    return FeatureExtractor(weights_file, "cpu", request.param)


def assert_features_match(actual, expected_features):
    assert actual.dtype == np.float16
    assert compute_cosine_similarities(actual, expected_features).min() >= 0.9999
    np.testing.assert_allclose(
        np.linalg.norm(actual.astype(float), axis=1), np.linalg.norm(expected_features, axis=1), rtol=2e-3
    )


def test_synthetic_images_match_torchvision(extractor, images, expected_features):
    assert_features_match(extractor(images), expected_features)


def test_video_frames_match_torchvision(extractor, reference_model, shared_data_directory):
    frames = read_video_frames(sorted((shared_data_directory / "footage").iterdir()), frames_per_video=1)
    frames = np.concatenate([frames, frames[-1:] // 16])  # as in a fade to black
    assert len(frames) > 1
    assert_features_match(extractor(frames), reference_model(frames))


def test_features_are_independent_of_batch_and_thread(extractor, images):
    full_batch_features = extractor(images)
    index_lists = [[3], [7, 0], [6, 5, 4, 3, 2, 1, 0], [5, 5, 2]]
    with ThreadPoolExecutor(4) as pool:
        for indices, actual in zip(
            index_lists, pool.map(lambda indices: extractor(images[indices]), index_lists), strict=True
        ):
            assert actual.tobytes() == full_batch_features[indices].tobytes()


def test_read_only_strided_pixels_match_contiguous_copy(extractor, images):
    mirrored = images[2:3, :, ::-1]
    mirrored.flags.writeable = False
    np.testing.assert_array_equal(extractor(mirrored), extractor(mirrored.copy()))


def test_empty_batch_returns_empty_array(extractor, images):
    assert extractor(images[:0]).shape == (0, 25088)


@pytest.mark.parametrize("pixels", [np.zeros((1, 224, 224, 3), np.float32), np.zeros((1, 112, 224, 3), np.uint8)])
def test_invalid_dtype_or_shape_is_rejected_before_unchecked_kernels(extractor, pixels):
    with pytest.raises(ValueError, match="uint8 pixels"):
        extractor(pixels)


def test_unsupported_precision_raises(weights_file):
    with pytest.raises(ValueError, match="not float16"):
        FeatureExtractor(weights_file, "cpu", "float16")


def test_worst_case_sums_do_not_overflow(weights_file, images):
    """Equal weights on equal channels attain the Cauchy-Schwarz bound. An all-zero filter has a zero norm."""
    layers = []
    for layer in load_layers(weights_file):
        weight = np.full_like(layer.weight, 1 / layer.weight[0].size)
        weight[0] = 0
        layers.append(dataclasses.replace(layer, weight=weight, bias=np.zeros_like(layer.bias)))
    black, white = CpuNetwork(layers, get_precisions("cpu")[0])(images[:2]).reshape(2, 512, 7, 7)
    normalised = np.mean((1 - np.array([0.485, 0.456, 0.406])) / [0.229, 0.224, 0.225])
    nonzero_fraction = np.prod([1 - 1 / layer.weight.shape[1] for layer in layers[1:]])
    np.testing.assert_allclose(white[1:, 3, 3], normalised * nonzero_fraction, rtol=0.02)
    assert not white[0].any()
    assert not black.any()


EXTRACTION_SCRIPT = """
import sys, numpy
from rensou.transforms.features.devices import choose_devices
from rensou.transforms.features.extractor import FeatureExtractor
extractor = FeatureExtractor(sys.argv[1], choose_devices("cpu")[0])
numpy.save(sys.argv[2], extractor(numpy.load(sys.argv[2])))
print(extractor.precision, *{"torch", "torchvision", "av", "apache_beam"} & set(sys.modules))
"""


@pytest.mark.parametrize(("cpu_features", "precision"), [("", "float32"), ("+avx,+avx2,+fma", "int16")])
def test_older_instruction_sets_match_torchvision_without_heavy_imports(
    cpu_features, precision, weights_file, images, expected_features, tmp_path
):
    if precision not in get_precisions("cpu"):
        pytest.skip("this CPU has no AVX2")
    np.save(file := tmp_path / "frames.npy", images[4:6])
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": cpu_features}
    output = subprocess.check_output(
        [sys.executable, "-c", EXTRACTION_SCRIPT, weights_file, file], env=environment, text=True
    )
    assert output.split() == [precision]
    assert_features_match(np.load(file), expected_features[4:6])
