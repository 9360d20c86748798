"""Pictures of a face as a graph. An image is (3, H, W) in 0..1, and a graph is what `to_data` gives."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import torch
from matplotlib.collections import LineCollection
from torch import Tensor

from mmcl_lib.graph import patchify
from mmcl_lib.graph.patches import blank_patches
from mmcl_lib.plots.theme import COLOURS

HIGHLIGHTS = [COLOURS[0], COLOURS[3], COLOURS[2]]


def plot_patches(photo: Any, image: Tensor, patch_size: int) -> None:
    """The photo, the aligned face, and its patches pulled apart."""
    whole, aligned, cut = _panels(3)
    whole.imshow(photo)
    whole.set_title("The photo")
    _face(aligned, image, "The face, aligned")
    rows = image.shape[1] // patch_size
    for node, patch in enumerate(patchify(image[None], patch_size)[0]):
        x, y = node % rows, node // rows
        cut.imshow(patch.view(3, patch_size, -1).permute(1, 2, 0), extent=(x, x + 0.88, y + 0.88, y))
    cut.set(xlim=(0, rows), ylim=(rows, 0), title=f"{rows**2} patches, one node each")


def plot_structures(image: Tensor, graph: Any, nodes: Sequence[int]) -> None:
    """Whom `nodes` are linked to in a grid, in a sequence and in the graph (the paper's Figure 1)."""
    apart, order = torch.cdist(graph.pos, graph.pos), torch.arange(graph.num_nodes)
    structures = {
        "Grid: the patches around": ((apart > 0) & (apart < 1.5 * apart[0, 1])).nonzero().T,
        "Sequence: the one before and after": ((order - order[:, None]).abs() == 1).nonzero().T,
        "Graph: the most similar patches": graph.edge_index,
    }
    for ax, (title, edges) in zip(_panels(3), structures.items(), strict=True):
        _face(ax, image, title, alpha=0.6)
        _edges(ax, graph.pos, edges, nodes)


def plot_augmentations(image: Tensor, graph: Any, mask: Tensor, kept: Tensor, nodes: Sequence[int]) -> None:
    """The graph, its masked nodes, and the edges that are `kept` after dropping (the paper's Figure 3)."""
    whole, masked, thinned = _panels(3)
    patch_size = int(graph.pos[1, 0] - graph.pos[0, 0])
    _face(whole, image, "The graph", alpha=0.6)
    _edges(whole, graph.pos, graph.edge_index, nodes)
    _face(masked, blank_patches(image[None] - 0.5, mask, patch_size)[0] + 0.5, "Online network: masked nodes")
    masked.scatter(*graph.pos[mask[0]].T, marker="x", color="white", s=25)
    _face(thinned, image, "Target network: dropped edges (dotted)", alpha=0.6)
    _edges(thinned, graph.pos, graph.edge_index, nodes, dotted=True)
    _edges(thinned, graph.pos, kept, nodes)


def plot_depth(image: Tensor, graphs: Sequence[Any], nodes: Sequence[int]) -> None:
    """The neighbours of `nodes` in up to four blocks, from the first to the last."""
    shown = torch.linspace(0, len(graphs) - 1, min(len(graphs), 4)).round().int().tolist()
    for ax, block in zip(_panels(len(shown)), shown, strict=True):
        _face(ax, image, f"Block {block + 1}", alpha=0.6)
        _edges(ax, graphs[block].pos, graphs[block].edge_index, nodes)


def _panels(count: int) -> list[Any]:
    _, axes = plt.subplots(1, count, figsize=(3.4 * count, 3.6), squeeze=False)
    for ax in axes[0]:
        ax.set_axis_off()
    return list(axes[0])


def _face(ax: Any, image: Tensor, title: str, alpha: float = 1.0) -> None:
    _, height, width = image.shape
    ax.imshow(image.permute(1, 2, 0).clamp(0, 1), extent=(0, width, height, 0), alpha=alpha)
    ax.set_title(title)


def _edges(ax: Any, centres: Tensor, edges: Tensor, nodes: Sequence[int], dotted: bool = False) -> None:
    """Every node as a dot, and in colour the edges that lead into each of `nodes`."""
    ax.scatter(*centres.T, color="0.25", s=6)
    for node, colour in zip(nodes, HIGHLIGHTS, strict=False):
        ends = centres[edges[:, edges[1] == node].T]  # (edges, 2 ends, x and y)
        style = ":" if dotted else "-"
        ax.add_collection(LineCollection(ends.tolist(), colors=[colour], linestyles=style, linewidths=1.6))
        ax.scatter(*ends[:, 0].T, color="white" if dotted else colour, edgecolor=colour, s=30, zorder=3)
        ax.scatter(*centres[node], color=colour, edgecolor="white", s=150, zorder=4)
