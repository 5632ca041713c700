import pickle

import numpy as np
import pytest

from rensou.schemas.errors import RensouError
from rensou.training.smt.storage import load_model, save_model
from tests.training.smt.corpora import generate_random_pairs, get_replies, train_smt


@pytest.fixture
def saved_model(tmp_path):
    model = train_smt(generate_random_pairs(0, 80), lm_order=4, beam=7)
    save_model(model, tmp_path)
    return model


def test_loaded_model_is_memory_mapped_and_gives_identical_replies(saved_model, tmp_path):
    loaded_model = load_model(tmp_path)
    assert get_replies(loaded_model, "a b ? c", k=5, explain=True) == get_replies(
        saved_model, "a b ? c", k=5, explain=True
    )
    for array in (*loaded_model.decoder.table, *loaded_model.decoder.language_model[:3]):
        while isinstance(array.base, np.ndarray):
            array = array.base
        assert isinstance(array, np.memmap)


CORRUPTIONS = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-8]),
    "empty": lambda path: path.write_bytes(b""),
    "missing": lambda path: path.unlink(),
    "wrong shape and dtype": lambda path: np.save(path, np.zeros(3)),
    "pickle file": lambda path: path.write_bytes(pickle.dumps([1])),
    "object array": lambda path: np.save(path, np.array([{}])),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_file_error_names_the_file(saved_model, tmp_path, corruption):
    CORRUPTIONS[corruption](tmp_path / "ngrams.npy")
    with pytest.raises(RensouError, match=r"ngrams\.npy is missing or corrupt"):
        load_model(tmp_path)
