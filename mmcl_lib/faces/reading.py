"""The one photo reader: a file, a Pillow image or an array becomes upright 8-bit sRGB."""

import math
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile
from pillow_heif import register_heif_opener

from mmcl_lib.faces.pixels import Decoded, UnreadablePhoto, naming_the_cause, opaque, solid_alpha
from mmcl_lib.files import StrPath

PhotoSource = StrPath | Image.Image | np.ndarray

MAX_PIXELS = 250_000_000
WORKING_PIXELS = 64_000_000  # a larger photo is read at half size
PREVIEW_PIXELS = 16_000_000  # a larger photo is first searched at half of the size that it is read at
FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "HEIF", "AVIF", "WEBP", "TIFF", "JPEG2000")
RAW_SUFFIXES = {".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".raf", ".rw2"}
_LOCK = threading.RLock()

register_heif_opener()


def read_photo(source: PhotoSource, longest_side: int | None = None) -> np.ndarray:
    """The photo as it is meant to be seen, (height, width, 3) uint8, shrunk to fit `longest_side`."""
    return decode(source, longest_side, MAX_PIXELS).pixels()


def read_preview(
    source: PhotoSource, longest_side: int
) -> tuple[np.ndarray, float, Callable[[], Decoded] | None]:
    """Pixels to search, the width of each in the photo and, if they are halved, a way to the sharper ones."""
    photo = decode(source, longest_side, preview=True)
    if photo.halved:
        return photo.pixels(), photo.scale, partial(decode, source, longest_side)
    if math.prod(photo.size) > PREVIEW_PIXELS:
        return photo.pixels(shrink=2), 2 * photo.scale, lambda: photo
    return photo.pixels(), photo.scale, None


def decode(
    source: PhotoSource, longest_side: int | None = None, pixels: int = WORKING_PIXELS, preview: bool = False
) -> Decoded:
    """The photo within these bounds. The `preview` of a large JPEG is half of that size."""
    if not isinstance(source, str | os.PathLike | Image.Image | np.ndarray):
        raise TypeError(f"A photo is a path, a Pillow image or an array, not {type(source).__name__}.")
    with naming_the_cause(), ExitStack() as stack:
        if isinstance(source, np.ndarray):
            image = _from_array(source)
        else:
            image = source if isinstance(source, Image.Image) else stack.enter_context(open_photo(source))
        area, full = _checked_area(*image.size), max(image.size)
        if area > (Image.MAX_IMAGE_PIXELS or math.inf):
            stack.enter_context(_pillow_limit_lifted())
        side = min(longest_side or full, full if area <= pixels else full // 2)
        is_jpeg_file = image is not source and isinstance(image, JpegImageFile)
        if halved := preview and is_jpeg_file and area * (side / full) ** 2 > PREVIEW_PIXELS:
            side //= 2
        if side < full and image is not source:  # a JPEG then decodes straight to a half, a quarter...
            image.draft(None, _fitted(image.size, side))
        with _LOCK if image is source else nullcontext():  # the caller's image may be in a batch twice
            image.load()
            orientation = _orientation(image)
        profile = image.info.get("icc_profile")
        if image.mode[0] in "IF":  # 16 bits or more, which `convert` would clip to white
            image = _from_array(np.asarray(image))
        if side < max(image.size):
            image = opaque(image, solid_alpha(image))
            image = image.resize(_fitted(image.size, side), Image.Resampling.BICUBIC, reducing_gap=2)
        return Decoded(image, orientation, profile, full / side, halved)


def open_photo(path: StrPath) -> Image.Image:
    """Read a file's header, and none of its pixels. The content decides the format, not the suffix."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise UnreadablePhoto("not a file that can be opened" if path.exists() else "no such file")
    if path.stat().st_size == 0:
        raise UnreadablePhoto("the file is empty")
    if path.suffix.lower() in RAW_SUFFIXES:  # Pillow would read the thumbnail, or the sensor's mosaic
        raise UnreadablePhoto("a camera RAW file: export it as a JPEG")
    with _pillow_limit_lifted():
        image = Image.open(path, formats=FORMATS)
    image.filename = ""  # or Pillow maps an uncompressed file into memory, and garbles a turned TIFF
    return image


@contextmanager
def _pillow_limit_lifted() -> Iterator[None]:
    """Pillow's own limit is lower than ours and can only be set globally, so it is put back at once."""
    with _LOCK:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _checked_area(width: int, height: int) -> int:
    if width * height > MAX_PIXELS:
        raise UnreadablePhoto(f"{width} x {height} is past the limit of {MAX_PIXELS // 10**6} megapixels")
    if width * height == 0:
        raise UnreadablePhoto("the image has no pixels")
    return width * height


def _fitted(size: tuple[int, int], side: int) -> tuple[int, int]:
    return max(1, size[0] * side // max(size)), max(1, size[1] * side // max(size))


def _orientation(image: Image.Image) -> int | None:
    with suppress(Exception):  # damaged EXIF does not spoil the pixels
        return int(image.getexif()[0x0112])
    return None


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim != 2 and not (array.ndim == 3 and 1 <= array.shape[2] <= 4):
        raise UnreadablePhoto(f"an array of shape {array.shape}, not (height, width) or (height, width, 3)")
    _checked_area(array.shape[1], array.shape[0])
    if array.dtype != np.uint8:  # the scale is the narrowest usual one that holds the values
        array = np.nan_to_num(array.astype(np.float32), posinf=0, neginf=0)
        top = array.max()
        white = 1 if top < 2 else 255 if top < 300 else 4095 if top < 4096 else max(top, 65535)
        if array.min() < -0.25 * white:
            raise UnreadablePhoto("pixel values below zero: give them from 0 to 1 or from 0 to 255")
        array = (array * (255 / white)).round().clip(0, 255).astype(np.uint8)
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
