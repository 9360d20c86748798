"""The data that a notebook runs on: the real set where it is present, and drawn faces where it is not."""

import os
from dataclasses import replace

import pandas as pd

from mmcl_lib.datasets import DatasetAbsent, load_dataset, write_stand_in
from mmcl_lib.datasets.catalogue import DATASETS
from mmcl_lib.datasets.stand_in import LAYOUTS
from mmcl_lib.experiments.notebook import Run, say
from mmcl_lib.files import data_root
from mmcl_lib.training.schedule import Schedule

STAND_IN_FACES = {"smoke": 80, "cpu": 240, "gpu": 80, "paper": 80}


def obtain(name: str, run: Run, nearest_report: str = "utkface") -> pd.DataFrame:
    """A data set's table. If it is absent, say so and how to get it, and draw a stand-in in its layout."""
    reader = "folder" if name == "imagenet" else name if name in LAYOUTS else "table"
    if name not in (*DATASETS, "imagenet"):
        raise ValueError(f"There is no data set {name!r}; choose from {', '.join(DATASETS)} and imagenet.")
    absence = "The smoke profile reads no real data."
    if run.profile != "smoke":
        try:
            return _imagenet() if name == "imagenet" else load_dataset(name)
        except DatasetAbsent as error:
            absence = str(error)
    say(
        f"> **This run uses drawn stand-in faces for {name}, and its figures mean nothing.** {absence} "
        f"For real results see [the {nearest_report} report](../reports/{nearest_report}.ipynb)."
    )
    run.stand_ins.add(name)
    folder = run.folder / f"stand-in-{os.environ.get('RANK', 0)}" / name  # each process draws its own
    root = write_stand_in(reader, folder, STAND_IN_FACES[run.profile], run.seed)
    return load_dataset(reader, root).assign(dataset=f"stand-in {name}")


def _imagenet() -> pd.DataFrame:
    if not (data_root() / "imagenet").is_dir():
        raise DatasetAbsent(
            "Download ImageNet-1K from https://image-net.org into imagenet/ in the data root."
        )
    return load_dataset("folder", data_root() / "imagenet").assign(dataset="imagenet")


def is_stand_in(table: pd.DataFrame) -> bool:
    return bool(table.attrs.get("stand_in") or table["dataset"].str.startswith("stand-in").any())


def shortened(schedule: Schedule, table: pd.DataFrame, epochs: int = 3) -> Schedule:
    """Drawn faces test the plumbing, which takes no more than a few epochs."""
    return replace(schedule, epochs=min(schedule.epochs, epochs)) if is_stand_in(table) else schedule


def at_most(table: pd.DataFrame, count: int | None, seed: int) -> pd.DataFrame:
    """A random `count` of the rows, in their order."""
    return (
        table if count is None or len(table) <= count else table.sample(count, random_state=seed).sort_index()
    )


def title(text: str, table: pd.DataFrame) -> str:
    return f"{text} (stand-in faces)" if is_stand_in(table) else text
