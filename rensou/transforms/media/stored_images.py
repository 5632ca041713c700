"""Decodes the JPEGs that a dataset stores."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image


def decode_jpeg(jpeg: bytes, max_size: int | None = None) -> NDArray[np.uint8]:
    """Return (height, width, 3) RGB pixels, scaled down so that the longer side is at most `max_size`."""
    image = Image.open(io.BytesIO(jpeg))
    if max_size:
        image.thumbnail((max_size, max_size))
    return np.asarray(image.convert("RGB"))
