import subprocess
import sys

CALLEE_SOURCE = "from rensou.training.smt.kernels import jit_inline\n@jit_inline\ndef get_value():\n    return {}\n"
CALLER_SOURCE = """
from callee import get_value
from rensou.training.smt.kernels import jit_kernel
@jit_kernel
def call_callee():
    return get_value()
print(call_callee(), len(call_callee.stats.cache_hits))
"""


def test_kernel_cache_is_invalidated_when_callee_source_changes(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER_SOURCE)
    outputs = []
    for value in (1, 1, 22):
        (tmp_path / "callee.py").write_text(CALLEE_SOURCE.format(value))
        outputs.append(subprocess.check_output([sys.executable, tmp_path / "caller.py"], text=True).split())
    assert outputs == [["1", "0"], ["1", "1"], ["22", "0"]]
