"""The one photo reader: a file, a Pillow image or an array becomes upright 8-bit sRGB."""

import io
import math
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageCms, UnidentifiedImageError
from pillow_heif import register_heif_opener

from mmcl_lib.files import StrPath

PhotoSource = StrPath | Image.Image | np.ndarray

MAX_PIXELS = 250_000_000
WORKING_PIXELS = 64_000_000  # a larger photo is read at half size
FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "HEIF", "AVIF", "WEBP", "TIFF", "JPEG2000")
RAW_SUFFIXES = {".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".raf", ".rw2"}
TO_UPRIGHT = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_LOCK = threading.RLock()

register_heif_opener()


class UnreadablePhoto(ValueError):
    """A photo that cannot be read. The message is the cause."""


def read_photo(source: PhotoSource, longest_side: int | None = None) -> np.ndarray:
    """The photo as it is meant to be seen, (height, width, 3) uint8, shrunk to fit `longest_side`."""
    return read_scaled(source, longest_side, MAX_PIXELS)[0]


def read_scaled(
    source: PhotoSource, longest_side: int | None = None, pixels: int = WORKING_PIXELS
) -> tuple[np.ndarray, float]:
    """The photo within these bounds, and the width of each of its pixels in the full-size photo."""
    if not isinstance(source, str | os.PathLike | Image.Image | np.ndarray):
        raise TypeError(f"A photo is a path, a Pillow image or an array, not {type(source).__name__}.")
    try:
        with ExitStack() as stack:
            if isinstance(source, np.ndarray):
                image = _from_array(source)
            else:
                image = source if isinstance(source, Image.Image) else stack.enter_context(open_photo(source))
            area, full = _checked_area(*image.size), max(image.size)
            if area > (Image.MAX_IMAGE_PIXELS or math.inf):
                stack.enter_context(_pillow_limit_lifted())
            side = min(longest_side or full, full if area <= pixels else full // 2)
            if side < full and image is not source:  # a JPEG then decodes straight to a half, a quarter...
                image.draft(None, _fitted(image.size, side))
            with _LOCK if image is source else nullcontext():  # the caller's image may be in a batch twice
                image.load()
                orientation = _orientation(image)
            image = _to_rgb(image)
            if side < max(image.size):
                image = image.resize(_fitted(image.size, side), Image.Resampling.BICUBIC, reducing_gap=2)
            if orientation in TO_UPRIGHT:
                image = image.transpose(TO_UPRIGHT[orientation])
            return _to_array(image), full / side
    except UnreadablePhoto:
        raise
    except UnidentifiedImageError as error:
        raise UnreadablePhoto("not an image in a known format") from error
    except Exception as error:  # decoders meet damaged files with errors of every kind
        cause = getattr(error, "strerror", None) or " ".join(str(error).split()) or type(error).__name__
        raise UnreadablePhoto(cause) from error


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
        return Image.open(path, formats=FORMATS)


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


def _to_array(image: Image.Image) -> np.ndarray:
    """In strips, because Pillow holds two more copies of whatever it hands over."""
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    for top in range(0, image.height, 128):
        strip = image.crop((0, top, image.width, min(top + 128, image.height)))
        padded = np.frombuffer(strip.tobytes("raw", "RGBX"), np.uint8)  # Pillow's own layout is the quickest
        cv2.cvtColor(padded.reshape(strip.height, -1, 4), cv2.COLOR_RGBA2RGB, pixels[top : top + 128])
    return pixels


def _to_rgb(image: Image.Image) -> Image.Image:
    profile, alpha = image.info.get("icc_profile"), None
    if image.mode[0] in "IF":  # 16 bits or more, which `convert` would clip to white
        image = _from_array(np.asarray(image))
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("RGB")
    if isinstance(profile, bytes) and (transform := _to_srgb(profile, image.mode)):
        image = transform.apply(image)
    if image.mode != "RGB":
        image = image.convert("RGB")
    if alpha and (levels := np.flatnonzero(alpha.histogram())).size > 1:
        # A cut-out stands on white, but the most opaque parts of a translucent photo stay as they are.
        mask = alpha.point([min(255, 255 * level // int(levels[-1])) for level in range(256)])
        image = Image.composite(image, Image.new("RGB", image.size, "white"), mask)
    return image


@lru_cache(maxsize=16)
def _to_srgb(icc: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    with suppress(OSError, ImageCms.PyCMSError):  # viewers too ignore a damaged or mismatched profile
        profile = ImageCms.ImageCmsProfile(io.BytesIO(icc))
        if "sRGB" not in ImageCms.getProfileDescription(profile):
            return ImageCms.buildTransform(profile, ImageCms.createProfile("sRGB"), mode, "RGB")
    return None
