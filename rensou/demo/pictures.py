"""Procedurally drawn animations, one for each topic of the sample programmes."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from rensou.demo.model import RgbImage

WIDTH, HEIGHT = 480, 270

Colour = tuple[int, int, int]
Point = tuple[float, float]

_WHITE, _BLACK, _RED, _SKIN = (250, 250, 250), (25, 25, 30), (215, 45, 40), (240, 195, 155)
_BROWN, _GREEN, _YELLOW, _GREY = (115, 75, 45), (60, 150, 70), (255, 215, 50), (125, 130, 140)
_SKY = (110, 185, 250)
_RANDOM_POINTS = np.random.default_rng(0).random((90, 2)) * (WIDTH, HEIGHT)


class Canvas:
    def __init__(self) -> None:
        self.image = np.zeros((HEIGHT, WIDTH, 3), np.uint8)

    def fill_background(self, sky_colour: Colour, ground_colour: Colour, horizon_y: int) -> None:
        self.draw_rectangle(0, 0, WIDTH, horizon_y, sky_colour)
        self.draw_rectangle(0, horizon_y, WIDTH, HEIGHT, ground_colour)

    def draw_rectangle(self, x: float, y: float, width: float, height: float, colour: Colour) -> None:
        cv2.rectangle(self.image, (round(x), round(y), round(width), round(height)), colour, cv2.FILLED)

    def draw_ellipse(
        self, x: float, y: float, radius_x: float, radius_y: float, colour: Colour, thickness: int = cv2.FILLED
    ) -> None:
        cv2.ellipse(self.image, ((x, y), (2 * radius_x, 2 * radius_y), 0), colour, thickness)

    def draw_circle(self, x: float, y: float, radius: float, colour: Colour) -> None:
        cv2.circle(self.image, (round(x), round(y)), round(radius), colour, cv2.FILLED)

    def draw_line(self, start: Point, end: Point, colour: Colour, thickness: int = 2) -> None:
        cv2.line(self.image, (round(start[0]), round(start[1])), (round(end[0]), round(end[1])), colour, thickness)

    def draw_polygon(self, colour: Colour, *vertices: Point) -> None:
        cv2.fillPoly(self.image, [np.array(vertices, np.int32)], colour)

    def draw_person(self, x: float, y: float, body_colour: Colour, body_radius: float = 38) -> None:
        self.draw_ellipse(x, y + 72, body_radius, 50, body_colour)
        self.draw_circle(x, y - 6, 27, _BLACK)
        self.draw_circle(x, y + 3, 24, _SKIN)
        for offset_x in (-9, 9):
            self.draw_circle(x + offset_x, y, 3, _BLACK)


def _compute_particle_positions(time: float, speed: float) -> list[Point]:
    return [((x - time * speed / 5) % WIDTH, (y + time * speed) % HEIGHT) for x, y in _RANDOM_POINTS.tolist()]


def _convert_polar_to_point(x: float, y: float, radius: float, angle: float) -> Point:
    return x + radius * math.cos(angle), y + radius * math.sin(angle)


def _draw_studio(canvas: Canvas, time: float) -> None:
    canvas.fill_background((30, 60, 130), (20, 35, 80), 200)
    canvas.draw_rectangle(270, 35, 170, 110, _SKY)
    canvas.draw_ellipse(355, 90, 5 + 40 * abs(math.cos(time)), 45, _GREEN)
    canvas.draw_person(160 + 4 * math.sin(time * 2), 95, _GREY)
    canvas.draw_ellipse(160, 110, 7, 2 + 3 * abs(math.sin(time * 7)), _RED)
    canvas.draw_rectangle(50, 190, 380, 80, (205, 205, 215))


def _draw_snow(canvas: Canvas, time: float) -> None:
    canvas.fill_background((135, 145, 170), (230, 235, 245), 190)
    for tree_x in (50, 130, 420):
        canvas.draw_polygon((35, 85, 65), (tree_x - 38, 200), (tree_x, 70), (tree_x + 38, 200))
    canvas.draw_circle(280, 190, 48, _WHITE)
    canvas.draw_circle(280, 122, 32, _WHITE)
    canvas.draw_rectangle(262, 72, 36, 24, _RED)
    for eye_x in (268, 292):
        canvas.draw_circle(eye_x, 117, 4, _BLACK)
    for x, y in _compute_particle_positions(time, 40):
        canvas.draw_circle(x, y, 3, _WHITE)


def _draw_sun(canvas: Canvas, time: float) -> None:
    canvas.fill_background(_SKY, (105, 195, 85), 210)
    for ray_index in range(12):
        angle = ray_index * math.pi / 6 + time / 3
        canvas.draw_line(
            _convert_polar_to_point(240, 105, 62, angle), _convert_polar_to_point(240, 105, 95, angle), _YELLOW, 6
        )
    canvas.draw_circle(240, 105, 52, (255, 160, 30))
    canvas.draw_ellipse(time * 15 % WIDTH, 170, 50, 15, _WHITE)


def _draw_rain(canvas: Canvas, time: float) -> None:
    canvas.fill_background((70, 80, 100), (45, 55, 70), 220)
    for cloud_x in range(30, WIDTH, 85):
        canvas.draw_ellipse(cloud_x, 15, 62, 35, (45, 50, 60))
    canvas.draw_ellipse(240, 150, 85, 60, _RED)
    canvas.draw_rectangle(150, 150, 180, 65, (70, 80, 100))
    canvas.draw_line((240, 150), (240, 240), _WHITE, 4)
    for x, y in _compute_particle_positions(time, 230):
        canvas.draw_line((x, y), (x - 4, y + 20), (175, 205, 245), 1)


def _draw_train(canvas: Canvas, time: float) -> None:
    canvas.fill_background((190, 220, 240), (140, 125, 105), 205)
    canvas.draw_polygon((95, 115, 160), (90, 205), (260, 25), (430, 205))
    canvas.draw_line((0, 215), (WIDTH, 215), _BLACK, 4)
    for car_index in range(-1, 3):
        x = car_index * 220 + time * 70 % 220
        canvas.draw_rectangle(x, 115, 210, 85, (225, 228, 232))
        canvas.draw_rectangle(x, 168, 210, 14, _GREEN)
        for window_index in range(4):
            canvas.draw_rectangle(x + 12 + 50 * window_index, 128, 36, 30, (40, 70, 110))
            canvas.draw_circle(x + 30 + 50 * window_index, 203, 11, _BLACK)


def _draw_sumo(canvas: Canvas, time: float) -> None:
    canvas.fill_background((65, 30, 55), (200, 160, 105), 165)
    for x, y in _RANDOM_POINTS.tolist():
        canvas.draw_circle(x, y / 2, 5, (150, 115, 110))
    canvas.draw_ellipse(240, 220, 200, 38, _WHITE, thickness=5)
    sway_x = 25 * math.sin(time * 1.5)
    for x, belt_colour in ((188 + sway_x, (40, 45, 140)), (292 + sway_x, _BLACK)):
        for offset_x in (-28, 28):
            canvas.draw_line((x + offset_x, 180), (x + offset_x * 1.4, 228), _SKIN, 22)
        canvas.draw_person(x, 78, _SKIN, body_radius=56)
        canvas.draw_rectangle(x - 50, 168, 100, 20, belt_colour)


def _draw_sea(canvas: Canvas, time: float) -> None:
    canvas.fill_background((200, 230, 250), (15, 95, 175), 110)
    for x, y in _RANDOM_POINTS[:30].tolist():
        canvas.draw_ellipse((x + time * 20) % WIDTH, 120 + y * 0.55, 16, 2, _WHITE)
    y = 150 + 6 * math.sin(time * 2)
    canvas.draw_polygon(_BROWN, (160, y), (320, y), (290, y + 35), (190, y + 35))
    canvas.draw_polygon(_WHITE, (240, y - 120), (240, y - 5), (310, y - 5))
    canvas.draw_polygon(_RED, (233, y - 95), (233, y - 5), (180, y - 5))


def _draw_blossom(canvas: Canvas, time: float) -> None:
    canvas.fill_background((205, 230, 250), (150, 205, 120), 220)
    canvas.draw_line((240, 235), (240, 110), _BROWN, 24)
    for index, (x, y) in enumerate(_RANDOM_POINTS[:45].tolist()):
        canvas.draw_circle(110 + x * 0.55, 35 + y * 0.4, 24, (250, 165 + index % 3 * 20, 205))
    for x, y in _compute_particle_positions(time, 25)[:40]:
        canvas.draw_ellipse(x, y, 4, 2, (255, 130, 175))


def _draw_ramen(canvas: Canvas, time: float) -> None:
    canvas.fill_background((235, 210, 165), _BROWN, 130)
    canvas.draw_ellipse(240, 165, 125, 85, _RED)
    canvas.draw_ellipse(240, 130, 130, 52, _WHITE)
    canvas.draw_ellipse(240, 130, 116, 43, (195, 130, 50))
    for noodle_index in range(5):
        canvas.draw_ellipse(
            215 + 10 * noodle_index, 132, 30 + 8 * noodle_index, 8 + 5 * noodle_index, _YELLOW, thickness=2
        )
    canvas.draw_ellipse(300, 122, 24, 15, _WHITE)
    canvas.draw_circle(300, 122, 9, (255, 160, 30))
    for index in range(3):
        canvas.draw_line((250, 115 + index % 2 * 10), (420, 50 + index % 2 * 22), _BLACK, 4)
        canvas.draw_ellipse(
            190 + 45 * index + 8 * math.sin(time * 3 + index), 70 - (time * 20 + index * 15) % 45, 5, 18, _WHITE
        )


def _draw_cat(canvas: Canvas, time: float) -> None:
    fur_colour = (235, 150, 60)
    canvas.fill_background((240, 232, 210), (170, 180, 115), 175)
    canvas.draw_line((320, 200), _convert_polar_to_point(320, 200, 85, -0.9 + 0.5 * math.sin(time * 3)), fur_colour, 14)
    canvas.draw_ellipse(260, 190, 80, 48, fur_colour)
    canvas.draw_circle(190, 125, 52, fur_colour)
    for direction in (-1, 1):
        canvas.draw_polygon(
            fur_colour, (190 + direction * 50, 110), (190 + direction * 45, 48), (190 + direction * 8, 80)
        )
        canvas.draw_ellipse(190 + direction * 20, 118, 9, 11, _GREEN)
        canvas.draw_ellipse(190 + direction * 20, 118, 3, 9, _BLACK)
        for offset_y in (-10, 2, 14):
            canvas.draw_line((190 + direction * 18, 142), (190 + direction * 78, 140 + offset_y), _BLACK, 1)
    canvas.draw_circle(190, 137, 5, _RED)


def _draw_fireworks(canvas: Canvas, time: float) -> None:
    canvas.fill_background((10, 10, 40), _BLACK, 235)
    for index, (x, y, colour) in enumerate(((120, 100, _RED), (255, 85, _YELLOW), (375, 125, _SKY))):
        radius = 35 + (time * 30 + index * 20) % 50
        for ray_index in range(20):
            angle = ray_index * math.pi / 10
            canvas.draw_line(
                _convert_polar_to_point(x, y, radius * 0.4, angle), _convert_polar_to_point(x, y, radius, angle), colour
            )


def _draw_room(canvas: Canvas, time: float) -> None:
    canvas.fill_background((225, 205, 175), (150, 110, 75), 200)
    canvas.draw_rectangle(195, 30, 90, 80, _SKY)
    canvas.draw_line((240, 30), (240, 110), _WHITE, 4)
    canvas.draw_person(115, 105 + 3 * math.sin(time * 3), (225, 180, 40))
    canvas.draw_person(365, 105 + 3 * math.cos(time * 3), (50, 165, 185))
    canvas.draw_ellipse(240, 215, 115, 28, _BROWN)


PICTURES: dict[str, Callable[[Canvas, float], None]] = {
    "studio": _draw_studio,
    "snow": _draw_snow,
    "sun": _draw_sun,
    "rain": _draw_rain,
    "train": _draw_train,
    "sumo": _draw_sumo,
    "sea": _draw_sea,
    "blossom": _draw_blossom,
    "ramen": _draw_ramen,
    "cat": _draw_cat,
    "fireworks": _draw_fireworks,
    "room": _draw_room,
}


def draw_picture(name: str, time: float) -> RgbImage:
    """Render the animation `name`, a key of PICTURES, at `time` seconds."""
    canvas = Canvas()
    PICTURES[name](canvas, time)
    return canvas.image
