"""Supervised training: a distribution over years, from labels and perhaps from a teacher."""

import math
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from mmcl_lib.age.network import YEARS, AgeNetwork
from mmcl_lib.training.augmentation import PHOTOS, Augmentation, move, spoil
from mmcl_lib.training.objective import Objective
from mmcl_lib.training.schedule import check_settings

TRAITS = 48  # how many principal directions of a teacher's features can be imitated


@dataclass(frozen=True)
class Supervision:
    augmentation: Augmentation = PHOTOS
    dropout: float = 0.1  # of the features, before the softmax
    teaching: float = 0.7  # with a teacher: its share of the target
    blend: float = 0.5  # with a teacher: the share of views blended with another face, which it alone labels
    steadiness: float = field(default=0.0, repr=False)  # the weight of `disagreement`; it doubles the views
    imitation: float = field(default=0.0, repr=False)  # the weight of predicting a stored teacher's traits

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


def disagreement(logits: Tensor, target: Tensor) -> Tensor:
    """How many years apart the answers lie for a batch's two halves, which show the same faces.

    It is the earth mover's distance, less whatever a teacher sees differently in the two views.
    """
    first, second = (logits.softmax(dim=1) - target).cumsum(dim=1).chunk(2)
    return (first - second).abs().sum(dim=1).mean()


class AgeObjective(Objective):
    """Trains `network` in place. A teacher labels each view as it is framed, before it is spoilt.

    A label is an age or, with `imitation`, an age and then the face's traits.
    """

    def __init__(self, network: AgeNetwork, settings: Supervision, teacher: AgeNetwork | None = None) -> None:
        super().__init__()
        self.network, self.settings, self.teacher = network, settings, teacher
        if teacher:
            teacher.requires_grad_(False)
        if settings.imitation:
            self.traits = nn.Parameter(torch.zeros(network.encoder.num_features, TRAITS))

    def extra_repr(self) -> str:
        weights = {"steadiness": self.settings.steadiness, "imitation": self.settings.imitation}
        used = "".join(f", {name}={weight}" for name, weight in weights.items() if weight)
        return f"{self.settings}, {self.network.encoder.architecture}{used}"

    def forward(self, crops: Tensor, labels: Tensor, generator: Generator) -> dict[str, Tensor]:
        if self.settings.steadiness:
            crops, labels = torch.cat([crops, crops]), torch.cat([labels, labels])
        ages, traits = labels.view(len(labels), -1).tensor_split([1], dim=1)
        features, target = self.features_and_target(crops, soft_label(ages[:, 0]), generator)
        thinned = F.dropout(features, self.settings.dropout, self.training)
        with torch.autocast(crops.device.type, enabled=False):
            logits = self.network.years(thinned.float())
            scalars = age_loss(logits, target)
            if self.settings.steadiness:
                scalars["disagreement"] = disagreement(logits, target)
                scalars["loss"] = scalars["loss"] + self.settings.steadiness * scalars["disagreement"]
            if self.settings.imitation:
                standard = F.batch_norm(features.float(), None, None, training=True)
                scalars["imitation"] = F.mse_loss(standard @ self.traits, traits)
                scalars["loss"] = scalars["loss"] + self.settings.imitation * scalars["imitation"]
        return scalars

    def features_and_target(
        self, crops: Tensor, target: Tensor, generator: Generator
    ) -> tuple[Tensor, Tensor]:
        size, how = self.network.encoder.architecture.image_size, self.settings.augmentation
        views = move(crops, size, how, generator)
        if self.teacher:
            views, target = self._taught(self.teacher.eval(), views, target, generator)
        return self.network.features(spoil(views, how, generator)), target

    @torch.no_grad()
    def _taught(
        self, teacher: AgeNetwork, views: Tensor, target: Tensor, generator: Generator
    ) -> tuple[Tensor, Tensor]:
        """Blended faces are new faces: they show the teacher's judgement between the labelled ones."""
        chance, weight = torch.rand(2, len(views), 1, generator=generator, device=views.device)
        blended = chance < self.settings.blend
        views = torch.lerp(views, views.roll(1, dims=0), (blended * weight / 2)[..., None, None])
        resized = F.interpolate(views, teacher.encoder.architecture.image_size, mode="bicubic")
        opinion = teacher.years(teacher.features(resized)).float().softmax(dim=1)
        return views, torch.lerp(target, opinion, torch.where(blended, 1.0, self.settings.teaching))
