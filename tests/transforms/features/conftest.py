import pytest

from benchmarks.dataset.features import TorchvisionReference, create_synthetic_images
from rensou.transforms.features.weights import locate_weights


@pytest.fixture(scope="session")
def weights_file():
    return locate_weights(None)


@pytest.fixture(scope="session")
def reference_model(weights_file):
    return TorchvisionReference(weights_file, "cpu")


@pytest.fixture(scope="session")
def images():
    return create_synthetic_images()


@pytest.fixture(scope="session")
def expected_features(reference_model, images):
    return reference_model(images)
