"""From a decoded image, as its file stores it, to upright 8-bit sRGB."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache

import cv2
import numpy as np
from PIL import Image, ImageCms, UnidentifiedImageError

TO_UPRIGHT = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
STRIP = 128  # rows at a time: turning, recolouring and handing over each copy what they are given


class UnreadablePhoto(ValueError):
    """A photo that cannot be read. The message is the cause."""


@contextmanager
def naming_the_cause() -> Iterator[None]:
    try:
        yield
    except UnreadablePhoto:
        raise
    except UnidentifiedImageError as error:
        raise UnreadablePhoto("not an image in a known format") from error
    except Exception as error:  # decoders meet damaged files with errors of every kind
        cause = getattr(error, "strerror", None) or " ".join(str(error).split()) or type(error).__name__
        raise UnreadablePhoto(cause) from error


@dataclass(frozen=True)
class Decoded:
    image: Image.Image  # as stored, in any 8-bit mode, and perhaps on its side
    orientation: int | None
    profile: object  # its ICC profile, if it has one
    scale: float  # the width of each of its pixels in the full-size photo
    halved: bool  # it is a preview, and a sharper image can be had

    @property
    def size(self) -> tuple[int, int]:
        """The upright width and height."""
        return self.image.size[::-1] if self.orientation in (5, 6, 7, 8) else self.image.size

    @naming_the_cause()
    def pixels(self, left: int = 0, top: int = 0, side: int | None = None, shrink: int = 1) -> np.ndarray:
        """(height, width, 3) uint8: the upright photo, or as much of a square as lies within it."""
        right, bottom = self.size
        if side:
            right, bottom = min(right, left + side), min(bottom, top + side)
        pixels = np.empty((-((top - bottom) // shrink), -((left - right) // shrink), 3), np.uint8)
        for row in range(0, len(pixels), STRIP):
            first = top + row * shrink
            strip = self._part((left, right), (first, min(first + STRIP * shrink, bottom)))
            strip = strip.reduce(shrink) if shrink > 1 else strip
            padded = np.frombuffer(strip.tobytes("raw", "RGBX"), np.uint8)  # Pillow's own layout is quickest
            cv2.cvtColor(padded.reshape(strip.height, -1, 4), cv2.COLOR_RGBA2RGB, pixels[row : row + STRIP])
        return pixels

    @cached_property
    def _alpha(self) -> int | None:
        return solid_alpha(self.image)

    def _part(self, across: tuple[int, int], down: tuple[int, int]) -> Image.Image:
        (left, right), (top, bottom) = (down, across) if self.orientation in (5, 6, 7, 8) else (across, down)
        if self.orientation in (2, 3, 7, 8):
            left, right = self.image.width - right, self.image.width - left
        if self.orientation in (3, 4, 6, 7):
            top, bottom = self.image.height - bottom, self.image.height - top
        part = opaque(self.image.crop((left, top, right, bottom)), self._alpha)
        if self.orientation in TO_UPRIGHT:
            part = part.transpose(TO_UPRIGHT[self.orientation])
        if isinstance(self.profile, bytes) and (transform := _to_srgb(self.profile, part.mode)):
            part = transform.apply(part)
        return part if part.mode == "RGB" else part.convert("RGB")


def solid_alpha(image: Image.Image) -> int | None:
    """The alpha of an image's most opaque parts, or None if no part is more transparent than another."""
    if not image.has_transparency_data:
        return None
    boxes = ((0, top, image.width, min(top + STRIP, image.height)) for top in range(0, image.height, STRIP))
    ends = np.array([image.crop(box).convert("RGBA").getchannel("A").getextrema() for box in boxes])
    return int(ends.max()) if ends.min() < ends.max() else None


def opaque(image: Image.Image, solid: int | None) -> Image.Image:
    """An 8-bit image, or a part of one, as RGB, grey or CMYK, with no palette and no transparency."""
    if not image.has_transparency_data:
        return image if image.mode in ("RGB", "L", "CMYK") else image.convert("RGB")
    image = image.convert("RGBA")
    if solid is None:
        return image.convert("RGB")
    # A cut-out stands on white, but the most opaque parts of a translucent photo stay as they are.
    mask = image.getchannel("A").point([min(255, 255 * level // solid) for level in range(256)])
    return Image.composite(image.convert("RGB"), Image.new("RGB", image.size, "white"), mask)


@lru_cache(maxsize=16)
def _to_srgb(icc: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    with suppress(OSError, ImageCms.PyCMSError):  # viewers too ignore a damaged or mismatched profile
        profile = ImageCms.ImageCmsProfile(io.BytesIO(icc))
        if "sRGB" not in ImageCms.getProfileDescription(profile):
            return ImageCms.buildTransform(profile, ImageCms.createProfile("sRGB"), mode, "RGB")
    return None
