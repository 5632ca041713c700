import pytest

from tests.support.models.trained_runs import train_minimal_run


@pytest.fixture
def trained_run(tmp_path_factory):
    return train_minimal_run(tmp_path_factory.getbasetemp())
