"""The encoder with a softmax over whole years, and the views of a crop that it is shown."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmcl_lib.graph import GraphEncoder, for_inference
from mmcl_lib.graph.hardware import best_device, best_precision

YEARS = 121
LEAST_SPREAD = 1.0  # labels are whole years, and UTKFace has no 0: a narrower range would miss babies
# The centre alone, or with: its mirror image; the whole crop, mirrored and shrunk to fit; the four corners.
TestCrops = Literal["centre", "mirror", "wide", "five"]


class AgeNetwork(nn.Module):
    def __init__(self, encoder: GraphEncoder) -> None:
        super().__init__()
        self.encoder = encoder
        self.years = nn.Linear(encoder.num_features, YEARS)

    def features(self, views: Tensor) -> Tensor:
        """(batch, 3, size, size) in 0..1 -> (batch, width)."""
        return self.encoder(self.encoder.normalise(views))


def fixed_views(crops: Tensor, size: int, test_crops: TestCrops = "centre") -> Tensor:
    """uint8 (batch, side, side, 3) -> (views, batch, 3, size, size) in 0..1, the centre view first."""
    slack = crops.shape[1] - size
    corners = [(0, 0), (0, slack), (slack, 0), (slack, slack)] if test_crops == "five" else []
    views = [crops[:, top : top + size, left : left + size] for top, left in [(slack // 2,) * 2, *corners]]
    if test_crops == "mirror":
        views.append(views[0].flip(2))
    shown = torch.stack(views).permute(0, 1, 4, 2, 3) / 255
    if test_crops == "wide":
        whole = F.interpolate(crops.flip(2).permute(0, 3, 1, 2) / 255, size, mode="bicubic")
        return torch.stack([shown[0], whole.clamp(0, 1)])
    return shown


class Reading(NamedTuple):
    """What the network makes of some faces."""

    features: np.ndarray  # (faces, width)
    median: np.ndarray  # (faces,): the age by the network's own head
    spread: np.ndarray  # (faces,): how unsure that head is: its mean absolute deviation, a year at least

    @classmethod
    def join(cls, readings: Iterable["Reading"]) -> "Reading":
        return cls(*map(np.concatenate, zip(*readings, strict=True)))

    def take(self, rows: np.ndarray) -> "Reading":
        return Reading(*(values[rows] for values in self))


class Reader:
    """A snapshot of a network on the best device, for inference alone. Threads may share it."""

    def __init__(self, network: AgeNetwork, test_crops: TestCrops = "centre") -> None:
        self.device, self.test_crops = best_device(), test_crops
        self.encoder = for_inference(network.encoder).to(self.device, best_precision(self.device))
        self.years = deepcopy(network.years).cpu()
        self.size = network.encoder.architecture.image_size
        self.batch_size = 8 if self.device.type == "cpu" else 64

    def __call__(self, crops: np.ndarray) -> Reading:
        return self.read_views(fixed_views(torch.tensor(crops).to(self.device), self.size, self.test_crops))

    @torch.inference_mode()
    def read_views(self, views: Tensor) -> Reading:
        """(views, faces, 3, size, size): a face's features are the mean over its views."""
        nodes = self.encoder.forward_features(self.encoder.normalise(views.flatten(0, 1)))
        return self.read_features(nodes.float().mean(dim=1).unflatten(0, views.shape[:2]).mean(dim=0))

    @torch.inference_mode()
    def read_features(self, features: Tensor) -> Reading:
        features = features.cpu()
        chances = self.years(features).softmax(dim=1)
        median = median_age(chances)
        spread = (chances * (torch.arange(YEARS) - median[:, None]).abs()).sum(dim=1)
        return Reading(features.numpy(), median.numpy(), spread.clamp(min=LEAST_SPREAD).numpy())


def median_age(chances: Tensor) -> Tensor:
    """The median of distributions (batch, YEARS), each year's chance spread evenly over ±0.5."""
    below = chances.cumsum(dim=1) - chances
    return ((0.5 - below) / chances.clamp(min=1e-12)).clamp(0, 1).sum(dim=1) - 0.5
