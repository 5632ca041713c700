from pathlib import Path

import pytest

from rensou.pipelines.workers import pools


@pytest.fixture(scope="package", autouse=True)
def importable_decoder_pool():
    """A decoder pool whose processes can import `tests.support`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[3]), prepend=":")
        patch.setattr(pools, "_DECODER_POOL", pools.DecoderPool())
        yield
