"""The one crop rule: search a photo for faces, look at each again closely, and cut it out aligned.

Points are complex numbers x + iy, as in `cutting`.
"""

import cmath
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product

import cv2
import numpy as np

from mmcl_lib.faces.cutting import MIDDLE, cut, pyramid_of
from mmcl_lib.faces.pixels import Decoded
from mmcl_lib.faces.reading import PhotoSource, read_photo, read_preview
from mmcl_lib.faces.yunet import Detector, detector

CROP_RULE = "yunet-utkface-square-1"
MIN_FACE_WIDTH = 24

# Where the five landmarks lie, on average, in UTKFace's square; its centre is 0 and its side 1.
TEMPLATE = (np.array([58 + 57j, 137 + 56j, 97 + 101j, 64 + 137j, 131 + 137j]) - 100 - 100j) / 200
LEAST_SQUARES = np.linalg.pinv(np.column_stack([np.ones(5), TEMPLATE]))  # landmarks -> centre, axis
LIKELY, SURE = 0.73, 0.89  # scores at a close look: enough for a face, and for knowing which way is up
WINDOW, SQUARE = 96, 72  # the sides of a close look, and of the face's square within it
COARSE, PORTRAIT, FINE = 0.25, 0.38, 0.64  # scales of the copies that are searched
TILE, OVERLAP = 384, 64
LONGEST_SIDE = 32_000  # OpenCV cannot warp a longer panorama


@dataclass(frozen=True)
class Face:
    """A box in the upright, full-size photo, and the aligned face as (size, size, 3) uint8 RGB."""

    x: int
    y: int
    width: int
    height: int
    crop: np.ndarray = field(repr=False, compare=False)


@dataclass(frozen=True)
class Sighting:
    """A face's square (its centre, and its top edge as a vector), and the detector's box and score."""

    centre: complex
    axis: complex
    box_centre: complex
    box_size: complex
    score: float


def find_faces(source: PhotoSource, size: int) -> list[Face]:
    """Every face in a photo, largest first."""
    detect = detector()
    pixels, scale, read_sharper = read_preview(source, LONGEST_SIDE)
    pyramid = pyramid_of(pixels)
    sightings = _sightings(pyramid, detect, 2 if read_sharper else 1)
    boxes = [_box(seen, pyramid[0].shape[1::-1], scale) for seen in sightings]
    crops = [cut(pyramid, seen.centre, seen.axis, size) for seen in sightings]
    del pixels, pyramid
    if read_sharper and (small := [i for i, seen in enumerate(sightings) if abs(seen.axis) < size]):
        photo = read_sharper()
        for i in small:
            crops[i] = _sharper(photo, detect, sightings[i], scale / photo.scale, size)
    faces = [Face(*box, crop=crop) for box, crop in zip(boxes, crops, strict=True)]
    return sorted(faces, key=lambda face: (-face.width * face.height, face.x, face.y))


def centre_crop(source: PhotoSource, size: int) -> np.ndarray:
    """The largest square at the photo's centre, as (size, size, 3) uint8 RGB."""
    pixels = read_photo(source)
    side = min(pixels.shape[:2])
    top, left = (pixels.shape[0] - side) // 2, (pixels.shape[1] - side) // 2
    square = pixels[top : top + side, left : left + side]
    return cv2.resize(square, (size, size), interpolation=cv2.INTER_AREA if side > size else cv2.INTER_LINEAR)


def _box(seen: Sighting, within: tuple[int, ...], scale: float) -> tuple[int, int, int, int]:
    ends = seen.box_centre + seen.box_size * np.array([-0.5, 0.5])
    corners = np.clip(ends.view(float).reshape(2, 2), 0, within) * scale
    (left, top), (right, bottom) = np.rint(corners).astype(int).tolist()
    return left, top, right - left, bottom - top


def _sharper(photo: Decoded, detect: Detector, seen: Sighting, zoom: float, size: int) -> np.ndarray:
    """The crop of a face that was small in the preview, aligned again on the photo's own pixels."""
    centre, axis = seen.centre * zoom, seen.axis * zoom
    left, top = (max(0, round(middle - 1.5 * abs(axis))) for middle in (centre.real, centre.imag))
    pyramid = pyramid_of(photo.pixels(left, top, round(3 * abs(axis))))
    seen = _examined(pyramid, detect, replace(seen, centre=centre - complex(left, top), axis=axis))
    return cut(pyramid, seen.centre, seen.axis, size)


def _sightings(pyramid: list[np.ndarray], detect: Detector, zoom: int) -> list[Sighting]:
    """The faces of the photo as it stands or, with no sure one, of the quarter turn that shows them best."""
    best: list[Sighting] = []
    to_beat = 0.0
    for turns in (0, 1, 3, 2):  # scans have no EXIF to say which way is up
        found: list[Sighting] = []
        for guess in _search(pyramid, detect, turns, zoom):
            if not any(_same(guess, seen) for seen in found):
                seen = _examined(pyramid, detect, guess)
                if seen.score >= LIKELY and not any(_same(seen, other) for other in found):
                    found.append(seen)
        score = max((seen.score for seen in found), default=0)
        if score >= to_beat:
            best, to_beat = found, max(0.86, score + 0.02) if turns == 0 else score
            if score >= SURE:
                break
    return best


def _search(pyramid: list[np.ndarray], detect: Detector, turns: int, zoom: int) -> list[Sighting]:
    """Whatever might be a face, best first. YuNet sees faces of about 15 to 250 px, so it searches copies.

    The finest copy costs the most. A portrait gets a coarser one and a close-up none, which leaves out
    bystanders under about 40 and 60 px. `zoom` makes up for a photo that was read at half size.
    """
    shorter, longer = sorted(pyramid[0].shape[:2])
    guesses: list[Sighting] = []
    scale = zoom * COARSE
    while shorter * scale > 64:
        guesses += _scan(pyramid, detect, turns, scale)
        scale /= 4
    share = max((guess.box_size.imag / shorter for guess in guesses if guess.score >= SURE), default=0)
    if share < 1 / 2:
        finest = zoom * (PORTRAIT if share > 1 / 4 else FINE)
        guesses += _scan(pyramid, detect, turns, min(zoom, max(finest, 128 / longer)))
    return sorted(guesses, key=lambda guess: -guess.score)


def _scan(pyramid: list[np.ndarray], detect: Detector, turns: int, scale: float) -> Iterator[Sighting]:
    """Run the detector over one scaled and turned copy, in tiles that keep its memory small."""
    level = min(int(-math.log2(scale)), len(pyramid) - 1)
    height, width = (side * scale for side in pyramid[0].shape[:2])
    if min(height, width) < 8 or (turns and height * width > 1e6):  # other turns get a brief search
        return
    image = cv2.resize(pyramid[level], None, fx=scale * 2**level, fy=scale * 2**level)
    corner = (0, image.shape[1], complex(*image.shape[1::-1]), image.shape[0] * 1j)[turns]
    image = np.rot90(image, turns)
    for top, left in product(*(range(0, max(1, side - OVERLAP), TILE - OVERLAP) for side in image.shape[:2])):
        tile = cv2.cvtColor(image[top : top + TILE, left : left + TILE], cv2.COLOR_RGB2BGR)
        cv2.normalize(tile, tile, 0, 255, cv2.NORM_MINMAX)
        margin = 16 if scale > COARSE and max(tile.shape) <= 160 else 0  # for a small, tight crop
        down, across = (margin + -(side + margin) % 32 for side in tile.shape[:2])
        borders = down // 2, down - down // 2, across // 2, across - across // 2
        rows = detect(cv2.copyMakeBorder(tile, *borders, cv2.BORDER_CONSTANT))
        rows = rows[(rows[:, 14] > 0.4) | (rows[:, 3] < 32)]  # only its smallness excuses a poor score
        origin = corner + 1j**turns * complex(left - across // 2, top - down // 2)
        for i in cv2.dnn.NMSBoxes(rows[:, :4].tolist(), rows[:, 14].tolist(), 0, 0.3):
            yield _sighting(rows[i], origin / scale, 1j**turns / scale, rows[i, 14])


def _examined(pyramid: list[np.ndarray], detect: Detector, guess: Sighting) -> Sighting:
    """Two close looks: the first gives the box, the second the square. Few lookalikes survive both."""
    first = _look(pyramid, detect, guess, WINDOW)
    if first.score < 0.5 and guess.score < SURE:
        return first
    before = first
    for _ in range(4):  # YuNet underrates a tilt, so a tilted face takes a few more
        second = _look(pyramid, detect, before, SQUARE)
        if abs(cmath.phase(second.axis / before.axis)) < math.radians(3) or second.score < LIKELY:
            break
        before = second
    score = max((first.score + second.score) / 2, LIKELY if guess.score >= SURE else 0)
    return replace(first, centre=second.centre, axis=second.axis, score=score)


def _look(pyramid: list[np.ndarray], detect: Detector, guess: Sighting, shown: int) -> Sighting:
    """Detect a face again, upright, centred and at a fixed size, from the photo's own pixels.

    When only the face's square is `shown`, a tight crop aligns as its whole photo does.
    """
    step = guess.axis / SQUARE
    window = cut(pyramid, guess.centre, step * shown, shown, cv2.BORDER_CONSTANT)
    middle = window[shown // 2 - 20 : shown // 2 + 20, shown // 2 - 20 : shown // 2 + 20]
    gain = min(4, max(1, 160 / (1 + float(np.ptp(middle)))))  # YuNet doubts dim and faded faces
    if gain > 1:
        window = cv2.addWeighted(window, gain, window, 0, (1 - gain) * (middle.mean() - 32))
    rim = (WINDOW - shown) // 2
    window = cv2.copyMakeBorder(window, rim, rim, rim, rim, cv2.BORDER_CONSTANT)
    rows = detect(cv2.cvtColor(window, cv2.COLOR_RGB2BGR))
    rows = rows[abs(rows[:, :4].view(complex) @ (1, 0.5) - WINDOW * MIDDLE) < SQUARE / 3]
    rows = rows[rows[:, 3] > SQUARE / 2]
    if len(rows) == 0:
        return replace(guess, score=0)
    votes = rows[:, 14] ** 8  # the best row alone would jump with JPEG noise
    return _sighting(
        votes @ rows / votes.sum(), guess.centre - step * WINDOW * MIDDLE, step, rows[:, 14].max()
    )


def _sighting(row: np.ndarray, origin: complex, step: complex, score: float) -> Sighting:
    """Fit the square to a detector's row whose point p is `origin + step * p` in the photo."""
    points = row[:14].view(complex)
    corner, box = points[:2].tolist()
    centre, axis = (LEAST_SQUARES @ points[2:]).tolist()
    size = abs(step) * (box if abs(step.real) >= abs(step.imag) else complex(box.imag, box.real))
    return Sighting(origin + step * centre, step * axis, origin + step * (corner + box / 2), size, score)


def _same(one: Sighting, other: Sighting) -> bool:
    return abs(one.box_centre - other.box_centre) < 0.3 * max(abs(one.box_size), abs(other.box_size))
