"""Align each face once. Rows are cached one by one, so slices and unions of tables cost nothing more.

The cache is a folder of shards for each set of settings. A shard holds its rows' crops and then
their records. It appears whole or not at all and never changes, so a killed build resumes.
"""

import hashlib
from collections.abc import Iterator
from functools import partial
from io import FileIO
from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock
from tqdm import tqdm

from mmcl_lib.datasets.choice import Outcome, Wanted, choose_face
from mmcl_lib.faces import CROP_RULE, UnreadablePhoto, map_photos
from mmcl_lib.faces.yunet import detector
from mmcl_lib.files import cache_root, replacing

VERSION = 2  # of the shards' layout, the search for faces and the choice of one
SHARD_ROWS = 2048
RECORD = np.dtype([("key", "<u8"), ("digest", "<u8"), ("outcome", "u1")])


def cached_crops(wanted: pd.DataFrame, size: int) -> pd.DataFrame:
    """For each row of `Wanted` columns: `outcome`, `digest`, and the `shard` and `slot` of its crop."""
    settings = repr((VERSION, CROP_RULE, _hash(detector().weights)))
    folder = cache_root().resolve() / "faces" / f"{size}px-{_hash(settings.encode()):016x}"
    folder.mkdir(parents=True, exist_ok=True)
    keys = np.fromiter(map(_key, _rows(wanted)), np.uint64, len(wanted))
    known = _records(folder, size, keys)
    new = np.flatnonzero(~pd.Index(keys).isin(known.index) & ~pd.Index(keys).duplicated())
    with tqdm(total=len(new), desc="Aligning faces", unit="photo", delay=1) as progress:
        for start in range(0, len(new), SHARD_ROWS):
            part = new[start : start + SHARD_ROWS]
            shard = folder / f"{_hash(keys[part].tobytes()):016x}.shard"
            with FileLock(shard.with_suffix(".lock")):  # a process with the same rows waits, then reuses
                if not shard.exists():
                    _write_shard(shard, wanted.iloc[part], keys[part], size, progress)
    return (_records(folder, size, keys) if len(new) else known).loc[keys].reset_index(drop=True)


def read_crop(shard: str, slot: int, size: int) -> np.ndarray:
    crop = np.empty((size, size, 3), np.uint8)
    with FileIO(shard) as file:  # np.fromfile takes several times as long to set up
        file.seek(int(slot) * crop.size)
        if file.readinto(crop.data) < crop.size:
            raise OSError(f"The crop cache {shard} was cut short. Delete it, and run again.")
    return crop


def _hash(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def _rows(wanted: pd.DataFrame) -> Iterator[Wanted]:
    return map(Wanted._make, wanted.itertuples(index=False, name=None))


def _key(row: Wanted) -> int:
    status = Path(row.path).stat()
    return _hash(repr((*row, status.st_size, status.st_mtime_ns)).encode())


def _records(folder: Path, size: int, keys: np.ndarray) -> pd.DataFrame:
    """What the shards know about these keys, indexed by key."""
    asked, length = pd.Index(keys).unique(), size * size * 3
    parts = [pd.DataFrame(np.zeros(0, RECORD)).assign(shard="", slot=0)]
    for shard in sorted(folder.glob("[!.]*.shard")):
        rows = shard.stat().st_size // (length + RECORD.itemsize)
        records = np.fromfile(shard, RECORD, offset=rows * length)
        slots = np.flatnonzero(asked.get_indexer(records["key"].copy()) >= 0)
        if len(slots):
            parts.append(pd.DataFrame(records[slots]).assign(shard=str(shard), slot=slots))
    return pd.concat(parts).drop_duplicates("key").set_index("key")


def _write_shard(shard: Path, wanted: pd.DataFrame, keys: np.ndarray, size: int, progress: tqdm) -> None:
    for leftover in shard.parent.glob(f".*{shard.name}"):  # of a build that was killed
        leftover.unlink()
    records = np.zeros(len(keys), RECORD)
    with replacing(shard) as scratch, scratch.open("wb") as file:
        for slot, (digest, outcome, crop) in enumerate(map_photos(partial(_align, size=size), _rows(wanted))):
            records[slot] = keys[slot], digest, outcome
            file.write(bytes(size * size * 3) if crop is None else crop.tobytes())
            progress.update()
        file.write(records.tobytes())


def _align(row: Wanted, size: int) -> tuple[int, Outcome, np.ndarray | None]:
    """The digest is the start of the file's SHA-256, plus the number of the face."""
    try:
        outcome, number, crop = choose_face(row, size)
    except UnreadablePhoto:
        return 0, Outcome.UNREADABLE, None
    return (_hash(Path(row.path).read_bytes()) + number) % 2**64, outcome, crop
