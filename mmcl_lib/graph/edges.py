"""A graph's edges, held as each node's list of neighbours: long (B, N, k)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mmcl_lib.graph import kernels


@torch.no_grad()
def nearest_neighbours(nodes: Tensor, k: int, dilation: int = 1) -> Tensor:
    """Every `dilation`-th of each node's k · dilation nearest nodes by cosine: itself first, ties aside.

    In a graph too small for that, the dilation shrinks first and then k.
    """
    count = nodes.shape[1]
    k = min(k, count)
    dilation = min(dilation, count // k)
    with torch.autocast(nodes.device.type, enabled=False):  # 16 bits cannot rank cosines that are near 1
        unit = F.normalize(nodes.to(torch.promote_types(nodes.dtype, torch.float32)), dim=-1)
        similarity = kernels.dot_products(unit)
    return kernels.ranking(similarity, (k - 1) * dilation + 1, dilation)


def drop_edges(neighbours: Tensor, ratio: float, generator: torch.Generator | None) -> Tensor:
    """Drop each edge with probability `ratio`: it points back at its own node, and so carries nothing."""
    if not 0 <= ratio <= 1:
        raise ValueError(f"The edge drop ratio is {ratio}; give a share between 0 and 1.")
    dropped = torch.rand(neighbours.shape, generator=generator, device=neighbours.device) < ratio
    itself = torch.arange(neighbours.shape[1], device=neighbours.device)[:, None]
    return torch.where(dropped, itself, neighbours)


def adjacency(neighbours: Tensor) -> Tensor:
    """(B, N, N), 1 at [i, j] when j is a neighbour of i. No self-loops: each layer adds its own."""
    batch, count, _ = neighbours.shape
    matrix = torch.zeros(batch, count, count, device=neighbours.device).scatter_(2, neighbours, 1.0)
    matrix.diagonal(dim1=1, dim2=2).zero_()
    return matrix
