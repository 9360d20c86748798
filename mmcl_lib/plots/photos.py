"""Photos with their faces boxed and labelled. Pillow draws them, so a file's name is only ever text."""

import math
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import pandas as pd
from PIL import Image, ImageDraw, ImageFont, ImageOps

from mmcl_lib.faces.reading import PhotoSource, decode
from mmcl_lib.plots.theme import COLOURS

FONT = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
ANSWERED, UNANSWERED = COLOURS.as_hex()[0], COLOURS.as_hex()[3]
CELL, GAP, CAPTION = 400, 12, 28  # pixels of a contact sheet


def annotate(photo: PhotoSource, faces: pd.DataFrame, longest_side: int = 1600) -> Image.Image:
    """The upright photo with a box, an age and its range for each of its rows from `predict`."""
    decoded = decode(photo, longest_side)
    image, scale = Image.fromarray(decoded.pixels()), decoded.scale
    draw = ImageDraw.Draw(image)
    for face in faces.dropna(subset="x").to_dict("records"):
        x, y, width, height = (face[key] / scale for key in ("x", "y", "width", "height"))
        answered = face["status"] == "ok"
        label = (
            f"{face['age']:.0f} ({face['age_low']:.0f}–{face['age_high']:.0f})" if answered else "too small"
        )
        colour = ANSWERED if answered else UNANSWERED
        size = round(max(11, min(width / 4.5, max(image.size) / 20)))
        font, margin = ImageFont.truetype(FONT, size), size // 4
        across, down = font.getlength(label) + 2 * margin, size + 2 * margin
        left, top = max(0, min(x, image.width - across)), max(0, y - down)
        draw.rectangle((x, y, x + width, y + height), outline=colour, width=max(1, size // 7))
        draw.rectangle((left, top, left + across, top + down), fill=colour)
        draw.text((left + margin, top + down / 2), label, "white", font, anchor="lm")
    return image


def contact_sheet(photos: Sequence[tuple[str, Image.Image]]) -> Image.Image:
    """Captioned photos in rows of up to four."""
    columns = max(1, min(4, len(photos)))
    across, down = CELL + GAP, CELL + CAPTION + GAP
    sheet = Image.new("RGB", (columns * across + GAP, math.ceil(len(photos) / columns) * down + GAP), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.truetype(FONT, 15)
    for place, (caption, photo) in enumerate(photos):
        x, y = GAP + place % columns * across, GAP + place // columns * down
        shown = ImageOps.contain(photo, (CELL, CELL)) if max(photo.size) > CELL else photo
        sheet.paste(shown, (x + (CELL - shown.width) // 2, y + CELL - shown.height))
        while font.getlength(caption) > CELL:
            caption = "…" + caption[2:]
        draw.text((x + CELL / 2, y + CELL + CAPTION / 2), caption, "black", font, anchor="mm")
    return sheet
