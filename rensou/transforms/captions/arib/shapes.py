"""Shape recognition for the DRCS glyphs that determine turn boundaries. Their bitmaps differ between broadcasters."""

import itertools
from collections.abc import Sequence

BinaryImage = Sequence[Sequence[bool]]

_MIN_SIDE_PIXELS = 6


def recognise_shape(image: BinaryImage) -> str | None:
    """Return "➡", "((" or "))" if `image` has that shape, otherwise None."""
    rows = _trim_blank_lines(list(zip(*_trim_blank_lines(list(zip(*image, strict=True))), strict=True)))
    if len(rows) < _MIN_SIDE_PIXELS or len(rows[0]) < _MIN_SIDE_PIXELS:
        return None
    return "➡" if _is_right_arrow(rows) else _recognise_double_bracket(rows)


def _trim_blank_lines(lines: BinaryImage) -> BinaryImage:
    non_blank_indices = [index for index, line in enumerate(lines) if any(line)]
    return lines[non_blank_indices[0] : non_blank_indices[-1] + 1] if non_blank_indices else []


def _find_strokes(line: Sequence[bool]) -> list[tuple[int, int]]:
    """Return the (start, end) indices of each run of foreground pixels in `line`."""
    pixel_pairs = itertools.pairwise([False, *line, False])
    edges = [index for index, (previous, current) in enumerate(pixel_pairs) if previous != current]
    return list(zip(edges[::2], edges[1::2], strict=True))


def _is_right_arrow(rows: BinaryImage) -> bool:
    """Return True for a shaft of constant thickness followed by a tapering head, centred on a horizontal axis."""
    height, columns = len(rows), [_find_strokes(column) for column in zip(*rows, strict=True)]
    if not all(columns) or any(abs(column[0][0] + column[-1][1] - height) > 2 + height / 10 for column in columns):
        return False
    extents = [(column[-1][1] - column[0][0]) / height for column in columns]
    head_start = extents.index(max(extents))
    shaft, head = extents[: max(head_start - 2, 0)], extents[head_start:]
    if len(shaft) < len(extents) / 4 or len(head) < len(extents) / 6:
        return False
    is_uniform = max(shaft) < 0.6 and max(shaft) - min(shaft) < 0.1
    is_tapering = all(0 <= left - right < 0.35 for left, right in itertools.pairwise(head))
    return is_uniform and is_tapering and head[-1] < 0.3


def _recognise_double_bracket(rows: BinaryImage) -> str | None:
    """Match two tall, narrow, parallel strokes that curve in the same direction and are vertically symmetric."""
    height, strokes = len(rows), [_find_strokes(row) for row in rows]
    if len(rows[0]) > 0.7 * height or any(len(row) != 2 for row in strokes):
        return None
    left_centres, right_centres = ([sum(row[side]) / 2 for row in strokes] for side in (0, 1))
    distances = [right - left for left, right in zip(left_centres, right_centres, strict=True)]
    asymmetry = max(abs(upper - lower) for upper, lower in zip(left_centres, reversed(left_centres), strict=True))
    curvature = (left_centres[0] + left_centres[-1]) / 2 - left_centres[height // 2]
    if max(distances) - min(distances) > height / 9 or asymmetry > height / 9 or abs(curvature) < height / 10:
        return None
    return "((" if curvature > 0 else "))"
