"""Figures of a training run: its losses, its reconstructions, and ML-IELM's grid."""

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
import torch
import torch.nn.functional as F

from mmcl_lib.faces import find_faces, portraits
from mmcl_lib.graph import patchify
from mmcl_lib.mmcl.objective import MMCL

UNITS = {"error": "years"}


def loss_curves(histories: dict[str, pd.DataFrame], title: str) -> None:
    """A panel for each scalar and a line for each run: the mean and spread of neighbouring steps."""
    steps = pd.concat(histories, names=["run"]).reset_index("run").reset_index(drop=True)
    stride = steps.epoch.max() / 40
    steps["epoch"] = steps.epoch.groupby(steps.epoch // stride).transform("mean")
    names = steps.columns.drop(["run", "epoch"])
    figure, axes = plt.subplots(1, len(names), figsize=(3.6 * len(names), 3), squeeze=False)
    for name, ax in zip(names, axes[0], strict=True):
        legend = len(histories) > 1 and name == names[0]
        sns.lineplot(steps, x="epoch", y=name, hue="run", errorbar="sd", legend=legend, ax=ax)
        ax.set(title=name, ylabel=UNITS.get(name, "value"))
    figure.suptitle(title)


@torch.no_grad()
def reconstructions(objective: MMCL, crop_size: int, seed: int) -> None:
    """Public-domain portraits: whole, masked, and with the decoder's patches in the gaps."""
    crops = torch.stack([torch.tensor(find_faces(photo, crop_size)[0].crop) for photo in portraits()])
    generator, side = torch.Generator().manual_seed(seed), objective.online.encoder.patch_size
    views, _ = objective.views(crops, generator)
    outputs = objective.outputs(views, views, generator)
    patches, masked = patchify(views, side), outputs.masked[..., None]
    panels = {"a view": patches, "masked": patches.where(~masked, 0.5)}
    if objective.settings.reconstruct == "pixels":  # the decoder gives a patch's pattern, not its brightness
        pattern = F.layer_norm(outputs.predicted, patches.shape[-1:])
        guess = pattern * patches.std(-1, keepdim=True) + patches.mean(-1, keepdim=True)
        panels["rebuilt"] = patches.where(~masked, guess)
    figure, axes = plt.subplots(len(crops), len(panels), figsize=(2.2 * len(panels), 4.8))
    for column, (name, nodes) in zip(axes.T, panels.items(), strict=True):
        images = F.pixel_shuffle(nodes.mT.unflatten(2, (round(nodes.shape[1] ** 0.5), -1)), side)
        for ax, image in zip(column, images, strict=True):
            ax.imshow(image.permute(1, 2, 0).clamp(0, 1))
            ax.set_axis_off()
        column[0].set_title(name)
    figure.suptitle("What the decoder makes of masked nodes")


def elm_grid(grid: pd.DataFrame, title: str) -> None:
    """Tuning error against λ for each routing; the band spans the widths L."""
    ax = plt.subplots(figsize=(6.5, 3.4))[1]
    sns.lineplot(grid, x="lambda", y="mae", hue="routing", errorbar=("pi", 100), marker="o", ax=ax)
    ax.axhline(grid.attrs["softmax"], color="0.3", linestyle="--", label="the network's own head")
    ax.scatter(
        "lambda", "mae", data=grid[grid.chosen], marker="*", s=160, c="black", zorder=3, label="chosen"
    )
    ax.set(xscale="log", xlabel="λ (larger fits the training faces more closely)", title=title)
    ax.set_ylabel("MAE on the tuning faces (years)")
    ax.legend()
