"""The pretraining stage, as notebook 02 runs it."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from mmcl_lib.age.model import AgeModel
from mmcl_lib.datasets import FolderImages, aligned_faces, hold_out, load_dataset
from mmcl_lib.datasets.crops import Images
from mmcl_lib.experiments.data import at_most, obtain, shortened
from mmcl_lib.experiments.notebook import Run
from mmcl_lib.experiments.probes import ridge_probe, top1
from mmcl_lib.experiments.starting import Start
from mmcl_lib.mmcl.objective import MMCL, Loss, MMCLSettings, joint_loss
from mmcl_lib.training.loop import train
from mmcl_lib.training.schedule import Schedule


@dataclass(frozen=True)
class Pretraining:
    start: Start
    schedule: Schedule
    mmcl: MMCLSettings = field(default_factory=MMCLSettings)
    datasets: tuple[str, ...] = ("utkface",)  # their training splits; `photos` takes their place
    max_images: int | None = None
    probe_faces: int = 2000  # labelled faces for the age probe
    top1_epochs: float = 100  # of ImageNet's linear probe, and of its fine-tuning


LIGHT_MASK = MMCLSettings(mask_ratio=0.25)  # better than the paper's half in each seed of the ablations
PROFILES = {
    "smoke": Pretraining(
        Start("mmcl_vig_tiny"), Schedule(epochs=3, batch_size=16), datasets=("lap2016",), top1_epochs=1
    ),
    "cpu": Pretraining(Start(), Schedule(epochs=2), LIGHT_MASK, max_images=3000),
    "gpu": Pretraining(
        Start("mmcl_resnet50"), Schedule(epochs=100, batch_size=256, pass_size=128, workers=4), LIGHT_MASK
    ),
    "paper": Pretraining(
        Start("mmcl_vig_s"),  # the paper's
        Schedule(
            epochs=1600,  # the paper's, down to `warmup`
            batch_size=1024,
            learning_rate=1.5e-4,
            linear_scaling=True,
            weight_decay=0.01,
            warmup=50 / 1600,
            pass_size=64,  # ours, from here on
            workers=8,
            checkpoint_minutes=15,
        ),
        MMCLSettings(momentum=0.999, queue_size=65_536),  # the paper's momentum and ratios; the rest is ours
        datasets=("imagenet",),
    ),
}


class Data(NamedTuple):
    unlabelled: Images
    labelled: Images | None  # what a probe learns from
    held_out: Images | None  # what it is scored on: never pretrained on, and never test faces


def load_data(run: Run[Pretraining], size: int) -> Data:
    settings = run.settings
    if run.photos:
        table = load_dataset("folder", run.photos)
        faces = aligned_faces(table.drop(columns=["label", "split"], errors="ignore"), size)
        if faces.dropped:
            print(f"Photos that gave no face: {faces.dropped}.")
        return Data(faces, None, None)
    tables = [_with_split(obtain(name, run, "pretrain"), run.seed) for name in settings.datasets]
    table = pd.concat(tables, ignore_index=True)
    training = at_most(table[table.split == "train"], settings.max_images, run.seed)
    held_out = table[table.split.isin(["tune", "valid"])]
    if held_out.empty:
        print("No image is held out for validation, so there is no probe.")
        return Data((FolderImages if "label" in table else aligned_faces)(training, size), None, None)
    if "label" in table:
        return Data(FolderImages(training, size), FolderImages(training, size), FolderImages(held_out, size))
    labelled, held_out = (at_most(rows, settings.probe_faces, run.seed) for rows in (training, held_out))
    return Data(*(aligned_faces(rows, size) for rows in (training, labelled, held_out)))


def _with_split(table: pd.DataFrame, seed: int) -> pd.DataFrame:
    if "split" in table:
        return table
    return table.assign(split=np.where(hold_out(table, 0.1, seed), "valid", "train"))


class Pretrained(NamedTuple):
    model: AgeModel
    history: pd.DataFrame
    objective: MMCL


def pretrain(run: Run[Pretraining], model: AgeModel, data: Data, loss: Loss = joint_loss) -> Pretrained:
    """Train a copy of the model's encoder by MMCL. The age head no longer fits it, and is dropped."""
    images, network = data.unlabelled, deepcopy(model.network)
    torch.manual_seed(run.seed)
    objective = MMCL(network.encoder, run.settings.mmcl, len(images), loss)
    history = train(objective, images, shortened(run.settings.schedule, images.table), run.folder, run.seed)
    model = replace(model, network=network, answering=None).having_seen("MMCL", images.table)
    return Pretrained(model, history, objective)


def probe(run: Run[Pretraining], models: dict[str, AgeModel], data: Data) -> pd.DataFrame:
    """A row for each model: ImageNet's top-1 where the images have classes, else the age probe."""
    _, labelled, held_out = data
    if labelled is None or held_out is None:
        return pd.DataFrame(index=list(models))

    def scores(model: AgeModel) -> dict[str, float]:
        if "label" not in labelled.table:
            return ridge_probe(model.network, labelled, held_out)
        schedule = replace(run.settings.schedule, epochs=run.settings.top1_epochs, warmup=0.05)
        schedule = shortened(replace(schedule, optimizer="adamw", learning_rate=None), labelled.table)
        return {
            f"top-1, {name}": top1(model.network, labelled, held_out, frozen, schedule, run.folder, run.seed)
            for name, frozen in (("linear probe", True), ("fine-tuned", False))
        }

    return pd.DataFrame({name: scores(model) for name, model in models.items()}).T


def first_and_last(history: pd.DataFrame) -> pd.DataFrame:
    """Each loss's mean over the first and the last tenth of the steps."""
    losses, tenth = history.drop(columns="epoch"), max(1, len(history) // 10)
    return pd.DataFrame({"first tenth": losses[:tenth].mean(), "last tenth": losses[-tenth:].mean()}).T
