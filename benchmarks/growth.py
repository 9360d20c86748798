"""How each feature's time and memory grow at ten times the size, for notebook 10."""

import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import psutil

from benchmarks import elm, genet, photos, training, vig
from benchmarks.speed import Row, Sizes, random_images, read_and_align
from benchmarks.timing import timer
from mmcl_lib import AgeEstimator, MLIELMRegressor
from mmcl_lib.datasets import write_stand_in


def tenfold(sizes: Sizes, folder: str | None) -> Iterator[Row]:
    """Each size in a new process, whose peak memory is then its own, imports included."""
    counts = {
        "photo to age": 5 * sizes.photo_count // 2,
        "encoder": sizes.batch,
        "MMCL step": max(2, sizes.batch // 4),
        "ML-IELM": sizes.elm_rows,
        "GENet": sizes.genet_faces // 10,
        "readers": sizes.files,
    }
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        for feature in sizes.grow:
            runs = (fresh.submit(_measure, feature, n * counts[feature], sizes, folder) for n in (1, 10))
            (seconds, memory), (longer, more) = (run.result() for run in runs)
            row = {"feature": feature, "size": counts[feature], "seconds": seconds, "MB": memory}
            yield row | {"time at 10x": longer / seconds, "memory at 10x": more / memory}


def _measure(feature: str, count: int, sizes: Sizes, folder: str | None) -> tuple[float, float]:
    peak = 0

    def watch() -> None:
        nonlocal peak
        while True:
            peak = max(peak, psutil.Process().memory_info().rss)
            time.sleep(0.01)

    with tempfile.TemporaryDirectory() as scratch:
        work = _work(feature, count, sizes, folder, Path(scratch))
        if feature in ("encoder", "MMCL step"):
            work()
        threading.Thread(target=watch, daemon=True).start()
        return timer(work)(), peak / 1e6


def _work(feature: str, count: int, sizes: Sizes, folder: str | None, scratch: Path) -> Callable[[], Any]:
    match feature:
        case "photo to age":
            return partial(AgeEstimator.load().predict, photos.small_photos(folder, scratch, count))
        case "encoder":
            return vig.Trial(
                training.mmcl(sizes.encoder).online.encoder, random_images(sizes, count), False, True
            ).step
        case "MMCL step":
            return training.stepper(training.mmcl(sizes.encoder), count)
        case "ML-IELM":
            return partial(MLIELMRegressor(sizes.widths).fit, *elm.made_up_faces(count, 320))
        case "GENet":
            return partial(genet.stack().fit, *genet.made_up_people(count))
        case _:
            return partial(read_and_align, write_stand_in("morph2", scratch, count, 0), None)
