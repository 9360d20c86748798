"""From photos to a table with one row for each face."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from tqdm import tqdm

from mmcl_lib.age.batching import map_batches
from mmcl_lib.age.model import Answering
from mmcl_lib.age.network import Reader
from mmcl_lib.faces import MIN_FACE_WIDTH, PhotoSource, UnreadablePhoto, find_faces, list_photos
from mmcl_lib.faces.folders import thread_count

BOX, AGES = ["x", "y", "width", "height"], ["age", "age_low", "age_high"]
COLUMNS = {
    "photo": str,
    **dict.fromkeys(["face", *BOX], "Int64"),
    **dict.fromkeys(AGES, float),
    "status": str,
}

Photos = PhotoSource | Iterable[PhotoSource]


def predict(
    photos: Photos, reader: Reader, answering: Answering, crop_size: int, progress: bool
) -> pd.DataFrame:
    sources = _sources(photos)
    work = partial(_rows, reader=reader, answering=answering, crop_size=crop_size)
    a_core = -(-len(sources) // thread_count())  # a few photos still use each core
    size = min(reader.batch_size * (2 if reader.size < 160 else 1), a_core)  # small views gain from more
    rows: list[tuple[Any, ...]] = []
    with tqdm(desc="Photos", total=len(sources), delay=1, **({} if progress else {"disable": True})) as bar:
        for batch in map_batches(work, enumerate(sources), size):
            rows += batch
            bar.update(min(size, len(sources) - bar.n))
    return pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)


def _sources(photos: Photos) -> list[PhotoSource]:
    """One wrong path is an error. One among many gets its row, like any unreadable photo."""
    if isinstance(photos, str | os.PathLike) and not Path(photos).expanduser().exists():
        raise FileNotFoundError(f"{photos} is neither a photo nor a folder.")
    if isinstance(photos, pd.DataFrame):
        raise TypeError("predict takes photos, not a table. Pass table.path, or use evaluate(table).")
    if isinstance(photos, str | os.PathLike | Image.Image) or (
        isinstance(photos, np.ndarray) and photos.ndim < 4 and photos.dtype.kind not in "OU"  # not paths
    ):
        photos = [photos]
    sources: list[PhotoSource] = []
    for photo in photos:
        if not isinstance(photo, str | os.PathLike | Image.Image | np.ndarray):
            raise TypeError(f"A photo is a path, a PIL image or an RGB array, not {type(photo).__name__}.")
        is_folder = isinstance(photo, str | os.PathLike) and Path(photo).expanduser().is_dir()
        sources += list_photos(photo) if is_folder else [photo]  # type: ignore[arg-type]
    return sources


def _rows(
    photos: list[tuple[int, PhotoSource]], reader: Reader, answering: Answering, crop_size: int
) -> list[tuple[Any, ...]]:
    """The faces of a batch of photos go through the network together."""
    found: list[tuple[Any, ...]] = []
    crops = []
    for place, photo in photos:
        name = os.fspath(photo) if isinstance(photo, str | os.PathLike) else f"image {place}"
        try:
            faces, problem = find_faces(photo, crop_size), "no face"
        except UnreadablePhoto as cause:
            faces, problem = [], f"unreadable: {cause}"
        if not faces:
            found.append((name, *[None] * 5, problem))
        for number, face in enumerate(faces):
            status = "ok" if face.width >= MIN_FACE_WIDTH else "too small"
            found.append((name, number, face.x, face.y, face.width, face.height, status))
            crops += [face.crop] * (status == "ok")
    most = 3 * reader.batch_size  # a crowd goes in parts
    batches = (np.stack(crops[start : start + most]) for start in range(0, len(crops), most))
    answers = (answer for batch in batches for answer in answering(reader(batch)).tolist())
    return [(*row, *(next(answers) if status == "ok" else [None] * 3), status) for *row, status in found]
