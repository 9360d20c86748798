"""A frozen stem is most of its network's cost, so it sees a few fixed views once and its tokens are kept."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Generator, Tensor
from tqdm import tqdm

from mmcl_lib.age.batching import map_batches, map_views
from mmcl_lib.age.network import AgeNetwork, Reader, Reading
from mmcl_lib.age.objective import AgeObjective
from mmcl_lib.datasets.crops import Images
from mmcl_lib.files import cache_root, replacing
from mmcl_lib.graph import GraphEncoder
from mmcl_lib.graph.adapters import adapter_weights
from mmcl_lib.graph.stems import ClipStem
from mmcl_lib.training.augmentation import Augmentation
from mmcl_lib.training.fingerprint import describe

SHARD_FACES = 1024


class Tokens(Images):
    """A row for each view of each face, indexed like a float16 array of shape (rows, 1 + nodes, 768)."""

    def __init__(self, table: pd.DataFrame, size: int, shards: list[Path]) -> None:
        lengths = [len(np.load(shard, "r")) for shard in shards]
        super().__init__(table, size, np.array([(i, j) for i, n in enumerate(lengths) for j in range(n)]))
        self.shards = shards

    def __getitem__(self, rows: Any) -> np.ndarray:
        return np.apply_along_axis(self._read, -1, self._places[rows])

    def _read(self, place: np.ndarray) -> np.ndarray:
        shard, slot = place
        return np.load(self.shards[shard], "r")[slot]


def stored_tokens(
    network: AgeNetwork, faces: Images, views: int, augmentation: Augmentation | None, wide: bool = False
) -> Tokens:
    """Every face's centre view, then `views` − 1 augmented ones, of which `wide` replaces the last.

    Only what the cache lacks is computed.
    """
    reader = Reader(network)
    encoder, stem, shape = reader.encoder, reader.encoder.stem, reader.encoder.architecture
    if not isinstance(stem, ClipStem):
        raise ValueError(f"Only a frozen stem's views can be stored, and {shape.stem} learns. Use mmcl_clip.")
    settings = shape.stem, shape.stem_depth, shape.image_size, shape.monochrome, encoder.positions.dtype
    adapters = adapter_weights(network)

    def tokens(views: Tensor) -> tuple[np.ndarray]:
        return (stem.tokens(encoder.normalise(views[-1])).half().cpu().numpy(),)

    def shard(view: int, start: int) -> Path:
        is_wide = wide and 0 < view == views - 1
        some, reader.test_crops = (
            faces.take(slice(start, start + SHARD_FACES)),
            "wide" if is_wide else "centre",
        )
        how = augmentation if view and not is_wide else None
        key = describe((settings, "wide" if is_wide else view, how, some[:], *adapters))
        if not (file := cache_root() / "tokens" / f"{key}.npy").exists():
            (computed,) = map_views(tokens, reader, some, how, seed=int(key[:6], 16))
            with replacing(file) as scratch:
                np.save(scratch, computed)
        return file

    wanted = [(view, start) for view in range(views) for start in range(0, len(faces), SHARD_FACES)]
    shards = [shard(*part) for part in tqdm(wanted, "Storing tokens", unit="shard", delay=1)]
    return Tokens(pd.concat([faces.table] * views), faces.size, shards)


class TokenObjective(AgeObjective):
    """The same loss, from stored tokens in place of crops."""

    def features(self, crops: Tensor, generator: Generator) -> Tensor:
        return _nodes(self.network.encoder, crops).mean(dim=1)


def read_tokens(reader: Reader, tokens: Tokens) -> Reading:
    def read(rows: list[int]) -> Reading:
        nodes = _nodes(reader.encoder, torch.from_numpy(tokens[rows]).to(reader.device))
        return reader.read_features(nodes.float().mean(dim=1))

    return Reading.join(map_batches(read, range(len(tokens)), 64))


def _nodes(encoder: GraphEncoder, tokens: Tensor) -> Tensor:
    assert isinstance(encoder.stem, ClipStem)
    return encoder.propagate(encoder.stem.project(tokens))
