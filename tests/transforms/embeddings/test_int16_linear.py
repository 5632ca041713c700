import numpy as np
import pytest

from rensou.transforms.embeddings.int16_linear import Int16Linear

pytestmark = pytest.mark.skipif(not Int16Linear.supports_shape(64, 64), reason="the CPU has no int16 multiply-add")


@pytest.mark.parametrize("shape", [(1, 64), (2, 7, 128), (0, 64), (700, 1024)])
def test_matches_float32_with_outlier_activations(shape):
    rng = np.random.default_rng(0)
    weight, bias = rng.normal(size=(192, shape[-1])).astype("f4"), rng.normal(size=192).astype("f4")
    inputs = rng.normal(size=shape).astype("f4")
    inputs[..., 3] *= 30
    expected = inputs @ weight.T + bias
    outputs = Int16Linear(weight, bias)(inputs)
    assert outputs.shape == expected.shape
    assert np.linalg.norm(outputs - expected) <= 1e-3 * np.linalg.norm(expected)


def test_extreme_rows_do_not_overflow():
    rows = np.zeros((64, 128), np.float32)  # most rows are zero
    rows[0], rows[1], rows[2, 5] = 1e6, -1e6, 1e6
    np.testing.assert_allclose(Int16Linear(rows, None)(rows), rows @ rows.T, rtol=1e-3)


def test_strided_input_gives_the_same_result_as_a_copy():
    values = np.random.default_rng(0).normal(size=(64, 64)).astype("f4")
    layer = Int16Linear(values, None)
    assert np.array_equal(layer(values.T), layer(values.T.copy()))
