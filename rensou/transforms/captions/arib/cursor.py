"""The text cursor: the active position, character size and colour, updated by control codes."""

from dataclasses import dataclass
from typing import NamedTuple

from rensou.transforms.captions.arib.charsets import COLOURS
from rensou.transforms.captions.arib.codes import ControlCode


class CharacterCell(NamedTuple):
    """A character and its bounding box in pixels. x is the inline axis and y the row axis, also in vertical writing."""

    text: str
    colour: str
    x: float
    y: float  # bottom edge
    width: float
    height: float
    is_small: bool


@dataclass(frozen=True, slots=True)
class CaptionPlane:
    """A writing format: the size of the caption plane, and its default font size and spacing, in pixels."""

    width: int
    height: int
    is_vertical: bool = False
    font_size: int = 36
    character_spacing: int = 4
    row_spacing: int = 24


# Keyed by the parameter of the SWF control code, which is the management data's display format minus 1.
PLANES = {
    5: CaptionPlane(1920, 1080),
    6: CaptionPlane(1920, 1080, is_vertical=True),
    7: CaptionPlane(960, 540),
    8: CaptionPlane(960, 540, is_vertical=True, character_spacing=12),
    9: CaptionPlane(720, 480, row_spacing=16),
    10: CaptionPlane(720, 480, is_vertical=True, character_spacing=8),
    11: CaptionPlane(1280, 720),
    12: CaptionPlane(1280, 720, is_vertical=True),
}
DEFAULT_PLANE = PLANES[7]
ONE_SEG_PLANE = CaptionPlane(320, 180, font_size=18, character_spacing=2, row_spacing=6)

_SCALES: dict[int, tuple[float, float]] = {
    ControlCode.SMALL_SIZE: (0.5, 0.5),
    ControlCode.MIDDLE_SIZE: (0.5, 1),
    ControlCode.NORMAL_SIZE: (1, 1),
}
_EXTENDED_SCALES = {0x60: (0.25, 1 / 6), 0x41: (1, 2), 0x44: (2, 1), 0x45: (2, 2)}
_CURSOR_OFFSETS: dict[int, tuple[int, int]] = {
    ControlCode.CURSOR_BACK: (-1, 0),
    ControlCode.CURSOR_FORWARD: (1, 0),
    ControlCode.CURSOR_DOWN: (0, 1),
    ControlCode.CURSOR_UP: (0, -1),
}
_MAX_ARGUMENT_DIGITS = 4


class TextCursor:
    def __init__(self, plane: CaptionPlane, is_narrow: bool) -> None:
        """With `is_narrow`, as in Latin captions, the initial character size is middle size."""
        self._initial_scale = _SCALES[ControlCode.MIDDLE_SIZE if is_narrow else ControlCode.NORMAL_SIZE]
        self._set_plane(plane)
        self.reset_state()

    def reset_state(self) -> None:
        self._scale = self._initial_scale
        self._palette, self._colour = 0, COLOURS[7]
        # None is the first cell of the display area. It is resolved lazily, because it depends on the character size.
        self._position: tuple[float, float] | None = None

    @property
    def is_narrow(self) -> bool:
        return self._scale[0] < self._scale[1]

    def write_character(self, text: str) -> CharacterCell:
        width, height = self._get_cell_size()
        x, y = self._get_position()
        left, _, right = self._get_area_bounds()
        if x + width > right and x > left:
            x, y = left, y + height
        self._position = x + width, y
        is_small = self._scale[1] < 1 or self._font_size[1] * self._scale[1] <= self.plane.font_size / 2
        return CharacterCell(text, self._colour, x, y, width, height, is_small)

    def count_remaining_columns(self) -> int:
        """Return the number of cells between the cursor and the end of the row."""
        return int((self._get_area_bounds()[2] - self._get_position()[0]) // self._get_cell_size()[0])

    def apply_control(self, code: int, parameters: bytes) -> None:
        values = [byte & 0x3F for byte in parameters]
        if code in _SCALES:
            self._scale = _SCALES[code]
        elif ControlCode.BLACK <= code <= ControlCode.WHITE:
            self._colour = COLOURS[self._palette * 16 + code - ControlCode.BLACK]
        elif code == ControlCode.CSI and parameters:
            arguments = parameters[:-1].strip().split(b";")
            if all(argument.isdigit() and len(argument) <= _MAX_ARGUMENT_DIGITS for argument in arguments):
                self._apply_control_sequence(chr(parameters[-1]), [int(argument) for argument in arguments])
        elif code == ControlCode.SET_POSITION and len(values) == 2:
            self._position = None
            self._move_position(values[1], values[0])
        elif code == ControlCode.NEW_ROW:
            self._position = self._get_area_bounds()[0], self._get_position()[1] + self._get_cell_size()[1]
        elif code in _CURSOR_OFFSETS:
            self._move_position(*_CURSOR_OFFSETS[code])
        elif code == ControlCode.CURSOR_FORWARD_BY and values:
            self._move_position(values[0], 0)
        elif code == ControlCode.EXTENDED_SIZE and values:
            self._scale = _EXTENDED_SCALES.get(parameters[0], (1, 1))
        elif code == ControlCode.COLOUR and len(values) == 2:
            self._palette = values[1] & 7
        elif code == ControlCode.COLOUR and values and parameters[0] >> 4 == 4:
            # 0x4n sets the foreground colour; other values set background and outline colours.
            self._colour = COLOURS[self._palette * 16 + values[0]]

    def _set_plane(self, plane: CaptionPlane) -> None:
        self.plane = plane
        self._area_origin, self._area_size = (0, 0), (plane.width, plane.height)
        self._font_size = plane.font_size, plane.font_size
        self._character_spacing, self._row_spacing = plane.character_spacing, plane.row_spacing
        self._position = None

    def _apply_control_sequence(self, final_character: str, arguments: list[int]) -> None:
        match final_character, arguments:
            case "S", [writing_format, *_]:  # SWF
                self._set_plane(PLANES.get(writing_format, self.plane))
            case "V", [width, height]:  # SDF
                self._area_size = width, height
            case "_", [x, y]:  # SDP
                self._area_origin = x, y
            case "W", [width, height] if width and height:  # SSM
                self._font_size = (height, width) if self.plane.is_vertical else (width, height)
            case "X", [spacing]:  # SHS
                self._character_spacing = spacing
            case "Y", [spacing]:  # SVS
                self._row_spacing = spacing
            case "a", [x, y] if self.plane.is_vertical:  # ACPS; (x, y) is the centre of the cell's top edge
                self._position = y, self.plane.width - x + self._get_cell_size()[1] / 2
            case "a", [x, y]:
                self._position = x, y

    def _get_cell_size(self) -> tuple[float, float]:
        return (self._font_size[0] + self._character_spacing) * self._scale[0], (
            self._font_size[1] + self._row_spacing
        ) * self._scale[1]

    def _get_area_bounds(self) -> tuple[float, float, float]:
        """Return the left, top and right coordinates of the display area."""
        (x, y), (width, height) = self._area_origin, self._area_size
        return (y, self.plane.width - x - width, y + height) if self.plane.is_vertical else (x, y, x + width)

    def _get_position(self) -> tuple[float, float]:
        if self._position is None:
            left, top, _ = self._get_area_bounds()
            return left, top + self._get_cell_size()[1]
        return self._position

    def _move_position(self, column_offset: int, row_offset: int) -> None:
        (x, y), (width, height), (left, _, right) = self._get_position(), self._get_cell_size(), self._get_area_bounds()
        x, y = x + column_offset * width, y + row_offset * height
        if column_offset and not left <= x <= right and right - left >= width:
            wrapped_rows, column = divmod((x - left) // width, (right - left) // width)
            x, y = left + column * width, y + wrapped_rows * height
        self._position = x, y
