"""How fast the training loop is, and whether each graph layer and optimiser learns.

    python benchmarks/training.py [step] [convs] [waiting] [learning]

step       an MMCL step of ViG-S beside a plain torch_geometric version
convs      that step with each graph layer, relative to max_relative
waiting    the share of the loop's time that goes on waiting for images (needs UTKFace)
learning   tuning MAE after a short run with each graph layer and optimiser (needs UTKFace)

MMCL_DEVICE and MMCL_PRECISION choose the hardware.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from benchmarks.timing import take_turns, timer
from mmcl_lib.age.batching import read_faces
from mmcl_lib.age.model import AgeModel
from mmcl_lib.age.network import Reader
from mmcl_lib.age.objective import AgeObjective, Supervision
from mmcl_lib.datasets import AlignedFaces, aligned_faces, load_dataset
from mmcl_lib.graph import ENCODERS, GraphEncoder
from mmcl_lib.graph.convs import geometric
from mmcl_lib.graph.hardware import best_device, best_precision
from mmcl_lib.mmcl.objective import MMCL, MMCLSettings
from mmcl_lib.training.augmentation import Augmentation
from mmcl_lib.training.loop import Job, train
from mmcl_lib.training.schedule import OPTIMIZERS, Schedule

CONVS = ("max_relative", "gcn", "gin", "gat")
DEVICE = best_device()
PRECISION = best_precision(DEVICE)
pyg = geometric()


def edge_list(nodes: Tensor, k: int, dilation: int = 1) -> Tensor:
    """The batch as one graph, (2, edges), from neighbour to node."""
    batch, count, _ = nodes.shape
    with torch.no_grad(), torch.autocast(nodes.device.type, enabled=False):
        unit = F.normalize(nodes.float(), dim=-1)
        nearest = (unit @ unit.mT).topk(k * dilation).indices[..., ::dilation]
    sources = nearest + count * torch.arange(batch, device=nodes.device)[:, None, None]
    return torch.stack(
        [sources.flatten(), torch.arange(batch * count, device=nodes.device).repeat_interleave(k)]
    )


class PlainBlock(pyg.nn.MessagePassing):
    """One of our blocks, with its weights, as torch_geometric's tutorials would write it."""

    def __init__(self, block: Any) -> None:
        super().__init__(aggr="max")
        self.block = block

    def message(self, x_i: Tensor, x_j: Tensor) -> Tensor:
        return x_j - x_i

    def forward(self, nodes: Tensor, drop_ratio: float = 0.0, generator: Generator | None = None) -> Tensor:
        def normed(part: Any, x: Tensor) -> Tensor:
            return part.norm(F.linear(x, part.layer.weight, part.layer.bias))

        block, x = self.block, nodes.flatten(0, 1)
        features = normed(block.graph_in, x)
        edges = edge_list(features.view_as(nodes), block.k, block.dilation)
        edges, _ = pyg.utils.dropout_edge(edges, drop_ratio)
        relative = self.propagate(edges, x=features)
        groups = zip(
            features.chunk(4, 1), relative.chunk(4, 1), block.conv.layer.weight.chunk(4), strict=True
        )
        mixed = torch.cat([F.linear(torch.cat([own, most], 1), weight) for own, most, weight in groups], 1)
        mixed = block.conv.norm(mixed + block.conv.layer.bias.to(mixed.dtype))
        x = x + normed(block.graph_out, F.gelu(mixed))
        return (x + normed(block.feed_out, F.gelu(normed(block.feed_in, x)))).view_as(nodes)


class PlainDecoder(nn.Module):
    def __init__(self, decoder: Any, side: int) -> None:
        super().__init__()
        self.norm, self.neighbours, self.layers = decoder.norm, decoder.neighbours, nn.ModuleList()
        for dense in (decoder.first, decoder.second):
            self.layers.append(pyg.nn.GCNConv(dense.in_channels, dense.out_channels))
            self.layers[-1].load_state_dict(dense.state_dict())
        grid = pyg.utils.grid(side, side)
        beside = (grid[1][grid[0][0]] - grid[1][grid[0][1]]).abs().sum(dim=1) == 1
        self.register_buffer("grid", grid[0][:, beside])

    def forward(self, nodes: Tensor) -> Tensor:
        grids = [self.grid + image * nodes.shape[1] for image in range(len(nodes))]
        edges = pyg.utils.to_undirected(torch.cat([edge_list(nodes, self.neighbours), *grids], dim=1))
        hidden = F.gelu(self.layers[0](self.norm(nodes).flatten(0, 1), edges))
        return self.layers[1](hidden, edges).unflatten(0, nodes.shape[:2])


def mmcl(encoder: str, conv: str = "max_relative") -> MMCL:
    torch.manual_seed(0)
    return MMCL(GraphEncoder(replace(ENCODERS[encoder], conv=conv)), MMCLSettings(), 10_000)


def plain(ours: MMCL) -> MMCL:
    theirs = deepcopy(ours)
    for encoder in (theirs.online.encoder, theirs.target.encoder):
        encoder.blocks = nn.ModuleList(map(PlainBlock, encoder.blocks))
    theirs.decoder = PlainDecoder(theirs.decoder, len(encoder.positions))
    return theirs


def stepper(objective: MMCL, batch: int) -> Callable[[], dict[str, Tensor]]:
    """Views, both networks, the losses, the backward pass, AdamW, the momentum update and the queue."""
    optimizer = Schedule().create_optimizer(objective.to(DEVICE))
    crops = torch.randint(256, (batch, 256, 256, 3), generator=Generator().manual_seed(0)).byte().to(DEVICE)

    def step() -> dict[str, Tensor]:
        with torch.autocast(DEVICE.type, PRECISION, enabled=torch.float32 != PRECISION):
            scalars = objective(crops, crops[:, 0, 0, 0], Generator(DEVICE).manual_seed(0))
        scalars["loss"].backward()
        optimizer.step()
        optimizer.zero_grad()
        objective.after_step(lambda keys: keys, 1000)
        return scalars

    return step


def step(options: argparse.Namespace) -> None:
    ours = mmcl("mmcl_vig_s")
    timers = [timer(stepper(one, options.batch)) for one in (ours, plain(ours))]
    ratios = np.divide(*take_turns(timers, options.rounds, warm=True)[::-1])
    print(f"  {np.median(ratios):.2f}x as fast as the plain one ({ratios.min():.2f} to {ratios.max():.2f})")


def convs(options: argparse.Namespace) -> None:
    timers = [timer(stepper(mmcl("mmcl_vig_s", conv), options.batch)) for conv in CONVS]
    medians = np.median(take_turns(timers, options.rounds, warm=True), axis=1)
    for conv, seconds in zip(CONVS, medians, strict=True):
        print(f"  {conv:16} {options.batch / seconds:7.2f} images/s  {seconds / medians[0]:.2f}x the time")


def utkface(split: str, count: int, size: int) -> AlignedFaces:
    table = load_dataset("utkface").query("split == @split")
    return aligned_faces(table.sample(min(count, len(table)), random_state=0), size)


def waiting(options: argparse.Namespace) -> None:
    """By the clock, and without the first step, in which workers start."""
    batches, batch = Job._batches, 64 if DEVICE.type == "cpu" else 256

    def timed(*arguments: Any) -> Iterator:
        asked = time.perf_counter()
        for item in batches(*arguments):
            marks.append((asked, time.perf_counter()))
            yield item
            asked = time.perf_counter()

    for name, workers in [("mmcl_vig_tiny", 0), ("mmcl_resnet18", 0), ("mmcl_resnet18", 2)]:
        marks: list[tuple[float, float]] = []
        model = AgeModel.fresh(ENCODERS[name], pretrained=False)
        faces = utkface("train", 4 * options.rounds * batch, model.crop_size)
        objective, ages = AgeObjective(model.network, Supervision()), faces.table.age.to_numpy()
        with TemporaryDirectory() as folder, patch.object(Job, "_batches", timed):
            train(objective, faces, Schedule(batch_size=batch, workers=workers), Path(folder), labels=ages)
        asked, given = np.array(marks[1:]).T
        print(f"  {name}, {workers} workers: {(given - asked)[:-1].sum() / (asked[-1] - asked[0]):.1%}")


def tuning_error(conv: str, schedule: Schedule, training: AlignedFaces, tuning: AlignedFaces) -> float:
    torch.manual_seed(0)
    network = AgeModel.fresh(replace(ENCODERS["mmcl_vig_tiny"], conv=conv)).network
    objective = AgeObjective(network, Supervision(Augmentation()))
    with TemporaryDirectory() as folder:
        train(objective, training, schedule, Path(folder), labels=training.table.age.to_numpy())
    return np.abs(read_faces(Reader(network), tuning).median - tuning.table.age).mean()


def learning(options: argparse.Namespace) -> None:
    size = AgeModel.fresh(ENCODERS["mmcl_vig_tiny"]).crop_size
    training, tuning = utkface("train", options.faces, size), utkface("tune", 1000, size)
    guess = (tuning.table.age - training.table.age.median()).abs().mean()
    print(f"  mmcl_vig_tiny from scratch, an epoch of {len(training):,} faces. The median age: {guess:.2f}")
    pairs = [(conv, "adamw") for conv in CONVS] + [(CONVS[0], optimizer) for optimizer in OPTIMIZERS]
    for conv, optimizer in dict.fromkeys(pairs):
        error = tuning_error(conv, Schedule(batch_size=32, optimizer=optimizer), training, tuning)
        print(f"  {conv:13} {optimizer:6} {error:.2f}", flush=True)


def main() -> None:
    parts = {"step": step, "convs": convs, "waiting": waiting, "learning": learning}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts)[:3])
    parser.add_argument("--batch", type=int, default=8, help="of the ViG-S steps")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--faces", type=int, default=5000, help="that each learning run trains on")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"There is no part {unknown.pop()}; choose from {', '.join(parts)}.")
    print(f"{DEVICE}, {PRECISION}, {torch.get_num_threads()} thread(s)")
    for name in options.parts:
        print(name, flush=True)
        parts[name](options)


if __name__ == "__main__":
    main()
