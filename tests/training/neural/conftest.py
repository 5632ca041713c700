import contextlib

import pytest
import torch

from rensou.training.data.loading import load_corpus
from tests.support.datasets.planted_datasets import generate_exchanges, write_dataset
from tests.support.models.tiny_models import train_stage


@contextlib.contextmanager
def limit_to_one_thread():
    """These models are too small to benefit from a second thread."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


@pytest.fixture(autouse=True)
def single_thread():
    with limit_to_one_thread():
        yield


def load_planted_corpus(directory, mention_topic):
    splits = ["train", "train", "dev"]
    return load_corpus(
        write_dataset(
            directory, [(split, generate_exchanges(32, seed, mention_topic)) for seed, split in enumerate(splits)]
        )
    )


@pytest.fixture(scope="session")
def visual_only_corpus(tmp_path_factory):
    """Only the frames determine the response."""
    return load_planted_corpus(tmp_path_factory.mktemp("visual-only"), mention_topic=False)


@pytest.fixture(scope="session")
def topic_corpus(tmp_path_factory):
    """The utterance mentions the topic that the frames show."""
    return load_planted_corpus(tmp_path_factory.mktemp("topic"), mention_topic=True)


@pytest.fixture(scope="session")
def three_step_run(topic_corpus, tmp_path_factory):
    """The run's path, and the metrics by step. Tests must not modify the directory."""
    run_path = tmp_path_factory.mktemp("three-steps")
    settings = {"step1": {"hidden_size": 32, "epochs": 30}, "step2": {"epochs": 40}, "step3": {"epochs": 5}}
    with limit_to_one_thread():
        return run_path, {
            name: train_stage(name, topic_corpus, run_path, **values) for name, values in settings.items()
        }
