"""One arm of an ablation: train an encoder in one way, from one seed, and score it on held-out images."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch.optim.swa_utils import update_bn

from mmcl_lib.age.batching import read_faces
from mmcl_lib.age.finetuning import Parts
from mmcl_lib.age.network import AgeNetwork, Reader, fixed_views
from mmcl_lib.age.objective import AgeObjective, Supervision
from mmcl_lib.datasets.crops import Images
from mmcl_lib.elm.search import HeadSettings
from mmcl_lib.experiments.data import shortened
from mmcl_lib.experiments.heads import compare_heads
from mmcl_lib.experiments.probes import ridge_probe, top1
from mmcl_lib.graph import Architecture, GraphEncoder
from mmcl_lib.graph.hardware import best_device
from mmcl_lib.mmcl.baselines import CAE, MAE, MoCo, SimCLR
from mmcl_lib.mmcl.objective import MMCL, Loss, MMCLSettings, joint_loss
from mmcl_lib.training.batches import Plan
from mmcl_lib.training.loop import train
from mmcl_lib.training.objective import Objective
from mmcl_lib.training.schedule import Schedule

PROBE_FACES = 4000


@dataclass(frozen=True)
class Stage:
    """A length in optimiser steps, so that arms cost the same however many images they have."""

    steps: int
    schedule: Schedule

    def __str__(self) -> str:
        return f"{self.steps:,} steps at batch {self.schedule.batch_size}"

    def on(self, images: Images) -> Schedule:
        steps_per_epoch = Plan.of(self.schedule, len(images), self.schedule.processes, 0).steps_per_epoch
        return shortened(replace(self.schedule, epochs=self.steps / steps_per_epoch), images.table, epochs=1)


@dataclass(frozen=True)
class Arm:
    dataset: str
    architecture: Architecture  # a timm stem starts from its public weights, and all else from random ones
    pretraining: Stage | None
    finetuning: Stage
    method: str = "MMCL"
    mmcl: MMCLSettings = field(default_factory=MMCLSettings)
    loss: Loss = joint_loss
    images: int | None = None  # how many training images it may see; None is all
    labels: int | None = None  # how many of those come with their label
    probe: bool = True
    heads: HeadSettings | None = None  # also compare Figure 9's heads, on this grid
    scored_on: Literal["tune", "calibrate"] = "calibrate"
    one_seed: bool = False

    def summary(self, parts: Parts) -> str:
        """The scale of the arm, in words."""
        shape, images = self.architecture, min(self.images or np.inf, len(parts.train))
        stages = [f"{shape.stem} stem, {shape.depth} blocks of width {shape.width}, {shape.image_size} px"]
        if self.pretraining:
            stages.append(f"{self.pretraining} on {images:,} unlabelled {self.dataset} images")
        stages.append(f"{self.finetuning} on {min(self.labels or images, images):,} {self.dataset} labels")
        return "; ".join([*stages, f"scored on {len(getattr(parts, self.scored_on)):,}"])


METHODS: dict[str, Callable[[GraphEncoder, Arm, int], Objective]] = {
    "MMCL": lambda encoder, arm, images: MMCL(encoder, arm.mmcl, images, arm.loss),
    "MoCo": lambda encoder, arm, images: MoCo(encoder, min(arm.mmcl.queue_size, images // 2)),
    "SimCLR": lambda encoder, arm, images: SimCLR(encoder),
    "MAE-style": lambda encoder, arm, images: MAE(encoder),
    "CAE-style": lambda encoder, arm, images: CAE(encoder),
}


def run_arm(arm: Arm, parts: Parts, seed: int, folder: Path) -> dict[str, float]:
    """The arm's errors: MAE in years, or top-1 error in % where the images have classes.

    Arms with one seed share their starting weights, their labelled images and the order of their batches.
    """
    order = np.random.default_rng(seed).permutation(len(parts.train))
    images, labelled = (parts.train.take(order[:count]) for count in (arm.images, arm.labels or arm.images))
    scored = getattr(parts, arm.scored_on)
    torch.manual_seed(seed)
    network = AgeNetwork(GraphEncoder(arm.architecture, pretrained=True))
    scores: dict[str, float] = {"parameters": sum(weight.numel() for weight in network.encoder.parameters())}

    if arm.pretraining:
        objective = METHODS[arm.method](network.encoder, arm, len(images))
        history = train(objective, images, arm.pretraining.on(images), folder, seed)
        scores |= history.drop(columns="epoch").tail(max(1, len(history) // 10)).mean().to_dict()
    if arm.probe:
        _settle_batch_norm(network.encoder, images)
    schedule = arm.finetuning.on(labelled)
    if "label" in images.table:
        for name, frozen in [("probe", True)] * arm.probe + [("fine-tuned", False)]:
            scores[name] = 100 * (1 - top1(network, labelled, scored, frozen, schedule, folder, seed))
        return scores

    if arm.probe:
        probed = ridge_probe(network, images.take(slice(PROBE_FACES)), scored)
        scores |= {"probe": probed["probe MAE"], "effective rank": probed["effective rank"]}
    ages = labelled.table.age.to_numpy(float)
    train(AgeObjective(network, Supervision()), labelled, schedule, folder, seed, ages)
    scores["fine-tuned"] = np.abs(read_faces(Reader(network), scored).median - scored.table.age).mean()
    return scores | (
        compare_heads(network, labelled, parts.tune, scored, arm.heads, seed) if arm.heads else {}
    )


def _settle_batch_norm(encoder: GraphEncoder, images: Images) -> None:
    """Measure batch norm's statistics on whole images. Those of masked ones would handicap a frozen probe."""
    device, size = best_device(), encoder.architecture.image_size
    batches = np.array_split(np.arange(min(len(images), 512)), 4)
    encoder.to(device)
    views = (fixed_views(torch.from_numpy(images[rows]).to(device), size)[0] for rows in batches)
    update_bn(map(encoder.normalise, views), encoder)
    encoder.cpu()
