"""One block of the encoder: build a graph, pass messages along it, then transform each node."""

import torch
import torch.nn.functional as F
from timm.layers import DropPath
from torch import Tensor, nn

from mmcl_lib.graph import kernels
from mmcl_lib.graph.architecture import Architecture
from mmcl_lib.graph.convs import CONVS
from mmcl_lib.graph.edges import drop_edges, nearest_neighbours


class Linear(nn.Linear):
    def forward(self, nodes: Tensor) -> Tensor:
        return kernels.linear(nodes, self.weight, self.bias)


class Normed(nn.Module):
    """A layer, then batch norm over all the nodes of all the images, then perhaps GELU."""

    def __init__(self, layer: nn.Module, width: int, gelu: bool = False) -> None:
        super().__init__()
        self.layer = layer
        self.norm = nn.BatchNorm1d(width)
        self.gelu = gelu

    def forward(self, *inputs: Tensor) -> Tensor:
        nodes = self.layer(*inputs)
        nodes = self.norm(nodes.flatten(0, -2)).view_as(nodes)
        return F.gelu(nodes) if self.gelu else nodes


def normed_linear(in_width: int, out_width: int, gelu: bool = False) -> Normed:
    return Normed(Linear(in_width, out_width), out_width, gelu)


class GraphBlock(nn.Module):
    """ViG's Grapher and feed-forward layers. Deeper blocks take more neighbours, from further away."""

    def __init__(self, architecture: Architecture, index: int) -> None:
        super().__init__()
        if architecture.conv not in CONVS:
            raise ValueError(f"conv is {architecture.conv!r}; choose one of {', '.join(CONVS)}.")
        width, last = architecture.width, max(architecture.depth - 1, 1)
        self.k = architecture.neighbours + architecture.neighbours * index // last
        self.dilation = index // 4 + 1
        self.graph_in = normed_linear(width, width)
        self.conv = Normed(CONVS[architecture.conv](width, 2 * width), 2 * width, gelu=True)
        self.graph_out = normed_linear(2 * width, width)
        self.feed_in = normed_linear(width, architecture.expansion * width, gelu=True)
        self.feed_out = normed_linear(architecture.expansion * width, width)
        self.drop_path = DropPath(architecture.drop_path * index / last)

    def forward(
        self, nodes: Tensor, drop_ratio: float = 0.0, generator: torch.Generator | None = None
    ) -> Tensor:
        features = self.graph_in(nodes)  # (B, N, C)
        neighbours = nearest_neighbours(features, self.k, self.dilation)  # (B, N, k)
        if drop_ratio:
            neighbours = drop_edges(neighbours, drop_ratio, generator)
        nodes = nodes + self.drop_path(self.graph_out(self.conv(features, neighbours)))
        return nodes + self.drop_path(self.feed_out(self.feed_in(nodes)))

    def start_as_identity(self) -> None:
        """Zero both branches' outputs, so that a new block does not scramble a trained stem's nodes."""
        nn.init.zeros_(self.graph_out.norm.weight)
        nn.init.zeros_(self.feed_out.norm.weight)
