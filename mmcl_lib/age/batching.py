"""Running the network over many faces: small batches, one to a core."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import TypeVar

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor
from tqdm import tqdm

from mmcl_lib.age.network import Reader, Reading, fixed_views
from mmcl_lib.datasets.crops import Images
from mmcl_lib.faces import map_photos
from mmcl_lib.training.augmentation import Augmentation, augment

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_batches(
    function: Callable[[list[Item]], Result], items: Iterable[Item], size: int
) -> Iterator[Result]:
    """`function` of each batch, in order. A core to each batch is quicker than all cores on every layer."""
    items = iter(items)
    batches = iter(lambda: list(islice(items, size)), [])
    first = list(islice(batches, 2))
    if len(first) < 2:
        yield from map(function, first)
        return
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1, "blas"):  # NumPy's idle threads spin, and would cost a third of the speed
            yield from map_photos(function, chain(first, batches))
    finally:
        torch.set_num_threads(threads)


def map_views(
    function: Callable[[Tensor], tuple[np.ndarray, ...]],
    reader: Reader,
    faces: Images,
    augmentation: Augmentation | None = None,
    seed: int = 0,
) -> list[np.ndarray]:
    """The arrays that `function` makes of each face: of the reader's fixed views, or of an augmented one."""

    def show(rows: list[int]) -> tuple[np.ndarray, ...]:
        crops = torch.from_numpy(faces[rows]).to(reader.device)
        if augmentation is None:
            return function(fixed_views(crops, reader.size, reader.test_crops))
        generator = torch.Generator(reader.device).manual_seed(seed * len(faces) + rows[0])
        return function(augment(crops, reader.size, augmentation, generator)[None])

    # Augmentation goes by place in the batch, and data sets come sorted by age.
    order = np.random.default_rng(seed).permutation(len(faces)) if augmentation else np.arange(len(faces))
    count = -(-len(faces) // reader.batch_size)
    batches = map_batches(show, order.tolist(), reader.batch_size)
    results = tqdm(batches, "Reading faces", count, leave=None, unit="batch", delay=1)
    return [np.concatenate(arrays)[order.argsort()] for arrays in zip(*results, strict=True)]


def read_faces(
    reader: Reader, faces: Images, augmentation: Augmentation | None = None, seed: int = 0
) -> Reading:
    return Reading(*map_views(reader.read_views, reader, faces, augmentation, seed))
