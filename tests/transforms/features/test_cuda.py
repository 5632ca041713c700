import numpy as np
import pytest
import torch
from torch.nn import functional

from benchmarks.dataset.features import compute_cosine_similarities
from rensou.schemas.errors import RensouError
from rensou.transforms.features.cuda import AdaptiveBatcher, ChannelsLastVgg16
from rensou.transforms.features.extractor import FeatureExtractor
from rensou.transforms.features.weights import load_layers

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")


def create_memory_limited_function(max_frames, batch_sizes):
    def run_batch(batch):
        batch_sizes.append(len(batch))
        if len(batch) > max_frames:
            raise torch.OutOfMemoryError
        return batch * 2

    return run_batch


def test_out_of_memory_halves_batch_size_permanently():
    batch_sizes = []
    batcher = AdaptiveBatcher(create_memory_limited_function(5, batch_sizes), 16)
    np.testing.assert_array_equal(batcher(np.arange(18)), np.arange(18) * 2)
    assert batch_sizes == [16, 8, 4, 4, 4, 4, 2]
    assert batcher.batch_size == 4


def test_out_of_memory_at_batch_size_one_raises():
    with pytest.raises(RensouError, match="too little free memory"):
        AdaptiveBatcher(create_memory_limited_function(0, []), 16)(np.arange(3))


def test_channels_last_model_matches_torchvision_on_cpu(weights_file, images, expected_features):
    def emulate_cudnn_convolution(feature_maps, weight, bias, *convolution_arguments):
        for tensor in (feature_maps, weight):
            assert tensor.is_contiguous(memory_format=torch.channels_last)
            assert (tensor.dtype, tensor.shape[1] % 8) == (torch.float16, 0)
        return (
            functional.conv2d(feature_maps.float(), weight.float(), bias.float(), *convolution_arguments).relu().half()
        )

    model = ChannelsLastVgg16(load_layers(weights_file), "cpu", torch.float16, emulate_cudnn_convolution)
    assert (
        compute_cosine_similarities(model(torch.from_numpy(images[3:6])).numpy(), expected_features[3:6]).min() >= 0.999
    )


@requires_gpu
@pytest.mark.parametrize("frame_count", [1, 5, 64, 150, 600])
def test_gpu_features_match_torchvision(weights_file, images, expected_features, frame_count):
    indices = np.random.default_rng(frame_count).integers(len(images), size=frame_count)
    extractor = FeatureExtractor(weights_file, "cuda:0")
    assert extractor.precision == "float16"
    assert compute_cosine_similarities(extractor(images[indices]), expected_features[indices]).min() >= 0.999


@requires_gpu
def test_low_gpu_memory_reduces_batch_size(weights_file, images, expected_features):
    indices = np.arange(64) % len(images)
    extractor = FeatureExtractor(weights_file, "cuda:0")
    torch.cuda.empty_cache()
    memory_limit = torch.cuda.memory_reserved(0) + 400e6
    torch.cuda.set_per_process_memory_fraction(memory_limit / torch.cuda.get_device_properties(0).total_memory, 0)
    try:
        features = extractor(images[indices])
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, 0)
    assert extractor.batch_size < 64
    assert compute_cosine_similarities(features, expected_features[indices]).min() >= 0.999
