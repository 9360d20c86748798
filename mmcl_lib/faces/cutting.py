"""Cutting a square of any size and tilt out of a photo.

Points are complex numbers x + iy, so that a similarity transform is `centre + axis * point`.
"""

import math

import cv2
import numpy as np

MIDDLE = 0.5 + 0.5j


def pyramid_of(pixels: np.ndarray) -> list[np.ndarray]:
    """The photo, and copies of a half, a quarter... of its size."""
    pyramid = [pixels]
    while min(pyramid[-1].shape[:2]) >= 32:
        pyramid.append(_halved(pyramid[-1]))
    return pyramid


def cut(
    pyramid: list[np.ndarray], centre: complex, axis: complex, size: int, border: int = cv2.BORDER_REPLICATE
) -> np.ndarray:
    """Resample a square at twice the size, from a level no finer than that, and halve it: no aliasing."""
    level = min(int(math.log2(max(1, abs(axis) / size / 1.25))), len(pyramid) - 1)
    step = axis / (2 * size) / 2**level
    first = (centre - axis * MIDDLE) / 2**level + (step - 1) * MIDDLE  # from edges to centres
    matrix = np.array([[step.real, -step.imag, first.real], [step.imag, step.real, first.imag]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return _halved(cv2.warpAffine(pyramid[level], matrix, (2 * size,) * 2, flags=flags, borderMode=border))


def _halved(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
