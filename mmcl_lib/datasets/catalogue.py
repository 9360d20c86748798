"""Find a data set, read it, and count what is dropped."""

from collections import Counter
from importlib import import_module
from os.path import isfile
from pathlib import Path
from types import ModuleType

import pandas as pd

from mmcl_lib.files import StrPath, data_root

# The name of a file in `readers/`, and which face of a photo its labels mean (see `choice.py`)
DATASETS = {
    "adience": "central",
    "folder": "largest",
    "imdb_wiki": "central",
    "lap2016": "central",
    "morph2": "central",
    "table": "clear",
    "utkface": "central",
}
STAND_IN_MARK = "STAND-IN.txt"


class DatasetAbsent(FileNotFoundError):
    """A data set is not under the data root. The message says how to get it."""


def load_dataset(name: StrPath, root: StrPath | None = None) -> pd.DataFrame:
    """The usable photos of a data set, or of a file of labels: `path`, `age` and what else is known.

    `root` is the data set's own folder, by default the one of its name under the data root.
    `attrs` holds `name`, `dropped` ({reason: count}), `listed` (usable rows in the labels, with or
    without an image), `unlabelled` (rows kept with no age) and `stand_in`.
    """
    labels = load_labels(name, root)
    present = labels["path"].map(isfile)
    if not present.any():
        tried = f"None of the {len(labels):,} images listed for {name} is there; tried {labels['path'][0]}."
        raise _not_found(str(name), root, tried)
    photos = labels[present].reset_index(drop=True)
    missing = {} if present.all() else {"image missing": len(labels) - len(photos)}
    photos.attrs |= {
        "dropped": labels.attrs["dropped"] | missing,
        "unlabelled": int(photos["age"].isna().sum()),
    }
    return photos


def load_labels(name: StrPath, root: StrPath | None = None) -> pd.DataFrame:
    """As `load_dataset`, but every usable row of the labels, whether or not its image is there."""
    if name not in DATASETS:
        if root is not None or not Path(name).expanduser().is_file():
            known = ", ".join(DATASETS)
            raise FileNotFoundError(f"{name} is not a data set ({known}), nor a file of labels given alone.")
        name, root = "table", name
    name = str(name)
    place = (data_root() / name if root is None else Path(root)).expanduser().resolve()
    try:
        if not (place.is_file() if name == "table" else place.is_dir()):
            raise FileNotFoundError(f"{name} is not at {data_root() / name if root is None else root}.")
        rows = _reader(name).read(place)
    except FileNotFoundError as error:
        raise _not_found(name, root, str(error)) from None
    reasons = rows.pop("dropped") if "dropped" in rows else pd.Series("", index=rows.index)
    dropped = dict(Counter(reasons[reasons != ""]))
    rows = rows[reasons == ""].reset_index(drop=True)
    if rows.empty:
        raise ValueError(f"{place} has no usable row; dropped: {dropped}.")
    face_rule, name = DATASETS[name], place.name if name == "table" else name
    rows = rows.assign(path=rows["path"].map(str), dataset=name, face_rule=face_rule)
    stand_in = any((above / STAND_IN_MARK).is_file() for above in (place, *place.parents[:1]))
    rows.attrs = {"name": name, "dropped": dropped, "listed": len(rows), "stand_in": stand_in}
    return rows


def _reader(name: str) -> ModuleType:
    return import_module(f"mmcl_lib.datasets.readers.{name}")


def _not_found(name: str, root: StrPath | None, cause: str) -> FileNotFoundError:
    """A place that the user gave is a mistake; the default place is merely empty."""
    if root is not None or name not in DATASETS:
        return FileNotFoundError(f"{cause} Check the path.")
    return DatasetAbsent(f"{cause} {_reader(name).SOURCE}. See data/README.md for where it goes.")
