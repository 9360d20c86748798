"""Many photos: finding them in a folder, and working through them on every core."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

import cv2

from mmcl_lib.faces.reading import RAW_SUFFIXES, open_photo
from mmcl_lib.files import StrPath

Item = TypeVar("Item")
Result = TypeVar("Result")

SUFFIXES = RAW_SUFFIXES | {
    *(".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".webp", ".avif", ".heic", ".heif", ".hif"),
    *(".tif", ".tiff", ".bmp", ".gif", ".pgm", ".ppm", ".jp2", ".jxl"),
}
SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}
MAX_THREADS = 8  # each may hold a large photo, and beyond this they queue for Python's lock


def list_photos(folder: StrPath) -> list[Path]:
    """Every file under `folder` that is a photo by its suffix or its content, in order of path."""
    folder = Path(folder).expanduser()
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is not a folder.")
    return list(_walk(folder, set()))


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    if folder.resolve() in visited:  # links can lead in a circle
        return
    visited.add(folder.resolve())
    for path in sorted(folder.iterdir(), key=lambda path: path.name):
        if path.name.startswith(".") or path.name in SYSTEM_FOLDERS:
            continue
        if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises where it may not look)
            try:
                yield from _walk(path, visited)
            except OSError:
                yield path  # it may hide photos, so it is reported as unreadable
        elif path.suffix.lower() in SUFFIXES or _is_photo(path):
            yield path


def _is_photo(path: Path) -> bool:
    try:
        open_photo(path).close()
    except Exception:
        return False
    return True


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MAX_THREADS)


def map_photos(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, on one thread a core, and never more than a few items ahead of the caller."""
    threads = thread_count()
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Result]] = deque()
    opencv_threads = cv2.getNumThreads()
    cv2.setNumThreads(1)  # its own threads would only spin against ours
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 4 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        if opencv_threads > 1:
            cv2.setNumThreads(opencv_threads)


def portraits() -> list[Path]:
    """The public-domain portraits of Grace Hopper and Eileen Collins in matplotlib and scikit-image."""
    files = {"matplotlib": "mpl-data/sample_data/grace_hopper.jpg", "skimage": "data/astronaut.png"}
    paths = []
    for package, file in files.items():
        if (spec := find_spec(package)) is None or spec.origin is None:
            raise ModuleNotFoundError(f"A portrait comes with {package}: install mmcl[notebooks].")
        paths.append(Path(spec.origin).parent / file)
    return paths
