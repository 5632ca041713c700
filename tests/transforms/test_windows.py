import numpy as np
import pytest

from rensou.schemas.captions import Turn
from rensou.transforms.windows import compute_frame_windows


@pytest.mark.parametrize(
    ("start", "end", "missing_indices", "expected_window"),
    [
        (1.0, 2.5, [], range(2, 5)),
        (1.1, 1.2, [], range(2, 3)),
        (1.3, 1.45, [], range(3, 4)),
        (50, 60, [], range(9, 10)),
        (0, 4, [2], range(3, 8)),
        (1, 2, [1, 2, 3], range(4, 5)),
    ],
)
def test_window_is_longest_run_within_turn_or_nearest_frame(start, end, missing_indices, expected_window):
    frame_indices = np.delete(np.arange(10), missing_indices)
    assert compute_frame_windows([Turn(0, start, end, None, "dialogue", "", ())], frame_indices, frame_indices / 2) == [
        expected_window
    ]
