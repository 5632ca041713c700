import pytest

from rensou.pipelines.workers.pools import get_decoder_pool
from rensou.schemas.errors import InputError
from tests.support.pipelines.decoder_faults import log_and_raise


def test_decoder_warnings_and_tracebacks_reach_parent_log(caplog):
    values = get_decoder_pool().run_function(60, log_and_raise)
    assert next(values) == "value"
    with pytest.raises(InputError, match=r"KeyError.*see the log"):
        next(values)
    assert caplog.messages[0] == "frame 7 is late"
    assert 'raise KeyError("missing")' in caplog.text
