"""Supervised training: a distribution over years, from labels and perhaps from a teacher."""

import math
from dataclasses import dataclass, field
from typing import Self

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from mmcl_lib.age.network import YEARS, AgeNetwork
from mmcl_lib.age.teaching import TRAITS, blend
from mmcl_lib.graph.adapters import adapter_weights, merge_adapters
from mmcl_lib.training.augmentation import PHOTOS, Augmentation, augment, move
from mmcl_lib.training.objective import Objective
from mmcl_lib.training.schedule import check_settings


@dataclass(frozen=True)
class Supervision:
    augmentation: Augmentation = PHOTOS
    dropout: float = 0.1  # of the features, before the softmax
    teaching: float = 0.7  # with a teacher: its share of the target
    blend: float = 0.5  # with a teacher: the share of faces blended with another face, which it alone labels
    steadiness: float = field(default=0.0, repr=False)  # the weight of `disagreement`; it doubles the views
    imitation: float = field(default=0.0, repr=False)  # the weight of predicting a teacher's traits
    adapt_stem: bool = field(default=False, repr=False)  # let a frozen stem's adapters learn
    fixed_norms: bool = field(default=False, repr=False)  # batch norm keeps its statistics, as in predicting

    def __post_init__(self) -> None:
        weights = dict.fromkeys(("steadiness", "imitation"), (0, math.inf))
        check_settings(self, dropout=(0, 1), teaching=(0, 1), blend=(0, 1), **weights)


def soft_label(ages: Tensor) -> Tensor:
    """A Gaussian over the years that widens with age: 2 looks unlike 4, but 62 looks like 64."""
    years = torch.arange(YEARS, device=ages.device)
    return (-0.5 * ((years - ages[:, None]) / (0.6 + 0.05 * ages[:, None])) ** 2).softmax(dim=1)


def age_loss(logits: Tensor, target: Tensor) -> dict[str, Tensor]:
    """Cross-entropy with the target distribution, plus a tenth of the years between their means."""
    years = torch.arange(YEARS, device=logits.device)
    error = ((logits.softmax(dim=1) - target) * years).sum(dim=1).abs().mean()
    return {"loss": F.cross_entropy(logits, target) + 0.1 * error, "error": error}


def disagreement(logits: Tensor) -> Tensor:
    """The earth mover's distance between the answers for a batch's halves, which show the same faces."""
    first, second = logits.softmax(dim=1).cumsum(dim=1).chunk(2)
    return (first - second).abs().sum(dim=1).mean()


def _standard(columns: Tensor) -> Tensor:
    return F.layer_norm(columns.T, [len(columns)]).T


class AgeObjective(Objective):
    """Trains `network` in place. A live teacher labels each face in a framing of its own, unspoilt.

    A label is an age or, for `imitation` without a live teacher, an age and then the face's traits.
    """

    def __init__(
        self,
        network: AgeNetwork,
        settings: Supervision,
        teacher: AgeNetwork | None = None,
        to_traits: nn.Module | None = None,  # from a live teacher's features
    ) -> None:
        super().__init__()
        self.network, self.settings, self.teacher, self.to_traits = network, settings, teacher, to_traits
        if teacher:
            merge_adapters(teacher.requires_grad_(False))
        if settings.imitation:
            self.traits = nn.Parameter(torch.zeros(network.encoder.num_features, TRAITS))
        if settings.adapt_stem and not adapter_weights(network):
            raise ValueError(
                "adapt_stem needs a CLIP stem with adapters. Use mmcl_clip, and set adapter_rank."
            )
        for weight in adapter_weights(network):
            weight.requires_grad_(settings.adapt_stem)

    def extra_repr(self) -> str:
        extras = {name: getattr(self.settings, name) for name in ("steadiness", "imitation", "fixed_norms")}
        used = "".join(f", {name}={value}" for name, value in extras.items() if value)
        return f"{self.settings}, {self.network.encoder.architecture}{used}"

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.network.modules():
            if self.settings.fixed_norms and isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
                module.eval()
        return self

    def forward(self, crops: Tensor, labels: Tensor, generator: Generator) -> dict[str, Tensor]:
        ages, traits = labels.view(len(labels), -1).tensor_split([1], dim=1)
        target = soft_label(ages[:, 0])
        if self.teacher:
            crops, blended = blend(crops, ages[:, 0], self.settings.blend, generator)
            opinion, traits = self._ask(self.teacher.eval(), crops, generator)
            target = torch.lerp(target, opinion, torch.where(blended, 1.0, self.settings.teaching)[:, None])
        if self.settings.steadiness:
            crops, target, traits = (torch.cat([values, values]) for values in (crops, target, traits))
        features = self.features(crops, generator)
        thinned = F.dropout(features, self.settings.dropout, self.training)
        with torch.autocast(crops.device.type, enabled=False):
            logits = self.network.years(thinned.float())
            scalars = age_loss(logits, target)
            if self.settings.steadiness:
                scalars["disagreement"] = disagreement(logits)
                scalars["loss"] = scalars["loss"] + self.settings.steadiness * scalars["disagreement"]
            if self.settings.imitation:
                scalars["imitation"] = F.mse_loss(_standard(features.float()) @ self.traits, traits)
                scalars["loss"] = scalars["loss"] + self.settings.imitation * scalars["imitation"]
        return scalars

    def features(self, crops: Tensor, generator: Generator) -> Tensor:
        size = self.network.encoder.architecture.image_size
        return self.network.features(augment(crops, size, self.settings.augmentation, generator))

    @torch.no_grad()
    def _ask(self, teacher: AgeNetwork, crops: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        """The teacher's distribution over the years, and the traits that it sees."""
        size = self.network.encoder.architecture.image_size
        views = move(crops, size, self.settings.augmentation, generator)
        views = F.interpolate(views, teacher.encoder.architecture.image_size, mode="bicubic")
        features = teacher.features(views).float()
        with torch.autocast(crops.device.type, enabled=False):
            # Standardised anew, because blends stray along directions in which real faces hardly vary.
            traits = _standard(self.to_traits(features)) if self.to_traits else features[:, :0]
            return teacher.years(features).softmax(dim=1), traits
