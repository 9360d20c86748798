"""What the graph-building notebook needs: a face to draw on, and a few measures of a `to_data` graph."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmcl_lib.faces import find_faces, list_photos, portraits, read_photo
from mmcl_lib.training.schedule import check_settings


@dataclass(frozen=True)
class Damage:
    mask_ratio: float = 0.5
    drop_ratio: float = 0.3

    def __post_init__(self) -> None:
        check_settings(self, mask_ratio=(0, 1), drop_ratio=(0, 1))


PROFILES = dict.fromkeys(["smoke", "cpu", "gpu", "paper"], Damage())


def shown_face(photos: str | None, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The first photo with a face, in a folder or a file or else a portrait, and its largest face's crop."""
    source = Path(photos).expanduser() if photos else portraits()[1]
    for path in list_photos(source) if source.is_dir() else [source]:
        if faces := find_faces(path, size):
            return read_photo(path, longest_side=512), faces[0].crop
    raise ValueError(f"No face was found in {source}. Give another photo.")


def landmark_nodes(graph: Any) -> list[int]:
    """The nodes on an eye, a cheek and the mouth of an aligned face."""
    places = torch.tensor([[0.3, 0.25], [0.8, 0.52], [0.5, 0.72]]) * (graph.pos[0] + graph.pos[-1])
    return torch.cdist(places, graph.pos).argmin(dim=1).tolist()


def thinned(graph: Any, ratio: float, generator: torch.Generator) -> Tensor:
    """The edges that are left when each is dropped with probability `ratio`."""
    return graph.edge_index[:, torch.rand(graph.num_edges, generator=generator) >= ratio]


def mean_edge_length(graph: Any) -> float:
    """In patches."""
    start, end = graph.pos[graph.edge_index]
    return float((start - end).norm(dim=1).mean() / (graph.pos[1] - graph.pos[0]).norm())


def shared_edges(graph: Any, other: Any) -> float:
    """The share of `graph`'s edges that `other` has too."""
    ours, theirs = ({tuple(edge) for edge in one.edge_index.T.tolist()} for one in (graph, other))
    return len(ours & theirs) / len(ours)
