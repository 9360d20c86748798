"""Algorithm 1: a masked view rebuilds itself, and must match an edge-dropped view of the same image."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from mmcl_lib.graph import GraphEncoder, patchify, random_mask
from mmcl_lib.mmcl.decoder import GraphDecoder
from mmcl_lib.mmcl.losses import info_nce, invariance, scaled_cosine_error, standardise
from mmcl_lib.mmcl.momentum import follow, frozen_copy, momentum_for
from mmcl_lib.mmcl.queue import KeyQueue
from mmcl_lib.training.augmentation import Augmentation, two_views
from mmcl_lib.training.fingerprint import describe
from mmcl_lib.training.objective import Objective
from mmcl_lib.training.schedule import check_settings

GREY_AND_SHIFTED = Augmentation(mirror=False, grey=0.5)  # the paper's views


@dataclass(frozen=True)
class MMCLSettings:
    views: Augmentation = GREY_AND_SHIFTED
    mask_ratio: float = 0.5
    drop_ratio: float = 0.2
    masking: Literal["nodes", "parts"] = "nodes"  # parts: half of each masked node's vector (Eq. 10)
    reconstruct: Literal["pixels", "features"] = "pixels"  # features: the target network's stem output
    decoder: Literal["gcn", "gin", "gat"] = "gcn"
    gamma: float = 2.0  # Eq. 12
    temperature: float = 0.07  # Eq. 14, with the next two
    alpha: float = 1.0
    eta: float = 1.0
    mu: float = 0.5  # Eq. 15
    momentum: float | None = None  # None: scaled to the length of the run
    queue_size: int = 4096  # at most half of the images
    projection_width: int = 128

    def __post_init__(self) -> None:
        shares = dict.fromkeys(("mask_ratio", "drop_ratio", "mu", "momentum"), (0, 1))
        check_settings(
            self, gamma=(1, math.inf), temperature=(1e-4, math.inf), queue_size=(0, math.inf), **shares
        )


class Outputs(NamedTuple):
    """Everything that a loss may use, in float32."""

    queries: Tensor  # (batch, projection): the masked view through the online network; unit length
    keys: Tensor  # (batch, projection): the other view through the target network; unit length
    negatives: Tensor  # (queue, projection): earlier keys
    predicted: Tensor  # (batch, nodes, values): the decoder's output
    original: Tensor  # (batch, nodes, values): what it should be
    masked: Tensor  # (batch, nodes), bool


Loss = Callable[[Outputs, MMCLSettings], dict[str, Tensor]]


def joint_loss(outputs: Outputs, settings: MMCLSettings) -> dict[str, Tensor]:
    """μ × reconstruction + (1 - μ) × contrastive (Eq. 15), and those two."""
    queries, keys, negatives, predicted, original, masked = outputs
    reconstruction = scaled_cosine_error(predicted, original, masked, settings.gamma)
    contrastive = settings.alpha * info_nce(queries, keys, negatives, settings.temperature)
    contrastive = contrastive + settings.eta * invariance(queries, keys, settings.temperature)
    loss = settings.mu * reconstruction + (1 - settings.mu) * contrastive
    return {"loss": loss, "reconstruction": reconstruction, "contrastive": contrastive}


def _not_scalar(value: object) -> bool:
    return not isinstance(value, Tensor) or value.ndim > 0


class Branch(nn.Module):
    """An encoder and its projection head."""

    def __init__(self, encoder: GraphEncoder, projection_width: int) -> None:
        super().__init__()
        self.encoder, width = encoder, encoder.num_features
        self.head = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, projection_width))

    def project(self, nodes: Tensor) -> Tensor:
        return F.normalize(self.head(nodes.mean(dim=1)).float(), dim=1)


class MMCL(Objective):
    """Trains `encoder` in place. `images` is the size of the data set, which bounds the queue."""

    def __init__(
        self, encoder: GraphEncoder, settings: MMCLSettings, images: int, loss: Loss = joint_loss
    ) -> None:
        super().__init__()
        self.settings, self.loss, width = settings, loss, encoder.num_features
        self.online = Branch(encoder, settings.projection_width)
        self.target = frozen_copy(self.online)
        self.mask_token = nn.Parameter(torch.zeros(width))
        values = 3 * encoder.patch_size**2 if settings.reconstruct == "pixels" else width
        self.decoder = GraphDecoder(settings.decoder, width, values, encoder.architecture.neighbours)
        self.queue = KeyQueue(min(settings.queue_size, images // 2), settings.projection_width)
        self.new_keys: list[Tensor] = []

    def extra_repr(self) -> str:
        return f"{self.settings}, {self.online.encoder.architecture}, {describe(self.loss)}"

    def forward(self, crops: Tensor, labels: Tensor, generator: Generator) -> dict[str, Tensor]:
        outputs = self.outputs(*self.views(crops, generator), generator)
        if self.training:
            self.new_keys.append(outputs.keys)
        with torch.autocast(crops.device.type, enabled=False):
            scalars = self.loss(outputs, self.settings)
        if not isinstance(scalars, dict) or "loss" not in scalars or any(map(_not_scalar, scalars.values())):
            raise TypeError(
                'A loss must return {"loss": ..., "name": ...}, each value a tensor of no dimensions.'
            )
        # Several processes wait for a gradient of every weight, also of those that a loss leaves unused.
        return scalars | {"loss": scalars["loss"] + 0 * (outputs.predicted.mean() + outputs.queries.mean())}

    def after_step(self, gather: Callable[[Tensor], Tensor], steps: int) -> None:
        momentum = self.settings.momentum
        follow(self.target, self.online, momentum_for(steps) if momentum is None else momentum)
        for keys in self.new_keys:
            self.queue.push(gather(keys))
        self.new_keys.clear()

    def views(self, crops: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        return two_views(crops, self.online.encoder.architecture.image_size, self.settings.views, generator)

    def outputs(self, view: Tensor, other_view: Tensor, generator: Generator) -> Outputs:
        """Both networks on two views (batch, 3, size, size) in 0..1."""
        encoder = self.online.encoder
        original = self._original(view)
        masked = random_mask(len(view), original.shape[1], self.settings.mask_ratio, generator)
        mask = masked
        if self.settings.masking == "parts":
            chance = torch.rand(*masked.shape, encoder.num_features, generator=generator, device=view.device)
            mask = masked[..., None] & (chance < 0.5)
        nodes = encoder.forward_features(encoder.normalise(view), mask, self.mask_token)
        queries, keys = self.online.project(nodes), self._keys(other_view, generator)
        return Outputs(queries, keys, self.queue.keys, self.decoder(nodes).float(), original, masked)

    @torch.no_grad()
    def _original(self, view: Tensor) -> Tensor:
        encoder = self.target.encoder
        if self.settings.reconstruct == "features":
            return encoder.embed(encoder.normalise(view)).float()
        return standardise(patchify(view, encoder.patch_size))

    @torch.no_grad()
    def _keys(self, view: Tensor, generator: Generator) -> Tensor:
        """Two random halves, so that a key's batch-norm statistics are not those of its query."""
        encoder, drop_ratio = self.target.encoder, self.settings.drop_ratio
        order = torch.randperm(len(view), generator=generator, device=view.device)
        halves = encoder.normalise(view[order]).chunk(2)
        nodes = [
            encoder.forward_features(half, drop_ratio=drop_ratio, generator=generator) for half in halves
        ]
        return self.target.project(torch.cat(nodes))[order.argsort()]
