"""Figure 6's other ways to pretrain, each with its own views and loss, on the same encoder as MMCL.

A convolutional stem cannot leave patches out as a transformer does. So the two masked methods hide them
as MMCL does, and are called MAE-style and CAE-style.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from mmcl_lib.graph import GraphEncoder, patchify, random_mask
from mmcl_lib.mmcl.losses import standardise
from mmcl_lib.mmcl.momentum import follow, frozen_copy, momentum_for
from mmcl_lib.mmcl.objective import Branch
from mmcl_lib.mmcl.queue import KeyQueue
from mmcl_lib.training.augmentation import Augmentation, augment, two_views
from mmcl_lib.training.objective import Objective

STRONG = Augmentation(shift=0.15, zoom=0.4, colour=0.4, grey=0.2, worn=0.5)
CROP_AND_MIRROR = Augmentation(zoom=0.2)
PROJECTION_WIDTH = 128


def strong_views(encoder: GraphEncoder, crops: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
    one, other = two_views(crops, encoder.architecture.image_size, STRONG, generator)
    return encoder.normalise(one), encoder.normalise(other)


class MoCo(Objective):
    """MoCo v2 (Chen et al. 2020): a query picks its key, from a slow encoder, out of a queue of old keys."""

    temperature = 0.2

    def __init__(self, encoder: GraphEncoder, queue_size: int) -> None:
        super().__init__()
        self.online = Branch(encoder, PROJECTION_WIDTH)
        self.target = frozen_copy(self.online)
        self.queue = KeyQueue(queue_size, PROJECTION_WIDTH)
        self.new_keys: list[Tensor] = []

    def forward(self, crops: Tensor, labels: Tensor, generator: Generator) -> dict[str, Tensor]:
        one, other = strong_views(self.online.encoder, crops, generator)
        queries = self.online.project(self.online.encoder.forward_features(one))
        order = torch.randperm(len(crops), generator=generator, device=crops.device)  # shuffled batch norm
        nodes = torch.cat([self.target.encoder.forward_features(half) for half in other[order].chunk(2)])
        keys = self.target.project(nodes)[order.argsort()]
        self.new_keys.append(keys)
        with torch.autocast(crops.device.type, enabled=False):
            logits = torch.cat([(queries * keys).sum(dim=1, keepdim=True), queries @ self.queue.keys.T], 1)
            return {"loss": -(logits / self.temperature).log_softmax(dim=1)[:, 0].mean()}

    def after_step(self, gather: Callable[[Tensor], Tensor], steps: int) -> None:
        follow(self.target, self.online, momentum_for(steps))
        self.queue.push(gather(torch.cat(self.new_keys)))
        self.new_keys.clear()


class SimCLR(Objective):
    """SimCLR (Chen et al. 2020): each view picks its twin out of all the other views of the pass."""

    temperature = 0.1

    def __init__(self, encoder: GraphEncoder) -> None:
        super().__init__()
        self.online = Branch(encoder, PROJECTION_WIDTH)

    def forward(self, crops: Tensor, labels: Tensor, generator: Generator) -> dict[str, Tensor]:
        views = torch.cat(strong_views(self.online.encoder, crops, generator))
        points = self.online.project(self.online.encoder.forward_features(views))
        twins = torch.arange(len(views), device=views.device).roll(len(crops))
        with torch.autocast(crops.device.type, enabled=False):
            logits = (points @ points.T / self.temperature).fill_diagonal_(-torch.inf)
            return {"loss": F.cross_entropy(logits, twins)}


class Masked(Objective):
    """What the masked methods share: a view with hidden patches, and a small transformer that draws them."""

    mask_ratio: float

    def __init__(self, encoder: GraphEncoder) -> None:
        super().__init__()
        self.encoder, width = encoder, encoder.num_features
        self.mask_token = nn.Parameter(torch.zeros(width))
        self.positions = nn.Parameter(0.02 * torch.randn(encoder.positions.shape[:2].numel(), width))
        self.decoder = nn.Sequential(
            *_transformer(nn.TransformerEncoderLayer, width),
            nn.LayerNorm(width),
            nn.Linear(width, 3 * encoder.patch_size**2),
        )

    def hide(self, crops: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        """A view in 0..1, and which of its patches are hidden."""
        view = augment(crops, self.encoder.architecture.image_size, CROP_AND_MIRROR, generator)
        return view, random_mask(len(view), len(self.positions), self.mask_ratio, generator)

    def encode(self, view: Tensor, hidden: Tensor) -> Tensor:
        nodes = self.encoder.forward_features(self.encoder.normalise(view), hidden, self.mask_token)
        return F.layer_norm(nodes, nodes.shape[-1:])

    def pixels(self, view: Tensor) -> Tensor:
        return standardise(patchify(view, self.encoder.patch_size))


class MAE(Masked):
    """After He et al. 2022: hide three quarters of the patches, and draw them with least squared error."""

    mask_ratio = 0.75

    def forward(self, crops: Tensor, labels: Tensor, generator: Generator) -> dict[str, Tensor]:
        view, hidden = self.hide(crops, generator)
        drawn = self.decoder(self.encode(view, hidden) + self.positions).float()
        error = (drawn - self.pixels(view)).square().mean(dim=-1)  # (batch, nodes)
        return {"loss": (error * hidden).sum() / hidden.sum()}


class CAE(Masked):
    """After Chen et al. 2022: predict the hidden patches' features, and draw them from that prediction alone.

    The decoder draws pixels, where the original names the tokens of a separately trained tokeniser.
    """

    mask_ratio = 0.5
    alignment_weight = 2.0

    def __init__(self, encoder: GraphEncoder) -> None:
        super().__init__(encoder)
        self.regressor = nn.ModuleList(_transformer(nn.TransformerDecoderLayer, encoder.num_features))
        self.norm = nn.LayerNorm(encoder.num_features)

    def forward(self, crops: Tensor, labels: Tensor, generator: Generator) -> dict[str, Tensor]:
        view, hidden = self.hide(crops, generator)
        count = round(self.mask_ratio * hidden.shape[1])
        order = (~hidden).byte().argsort(dim=1, stable=True)[..., None]
        unseen, seen = order[:, :count], order[:, count:]
        context = (self.encode(view, hidden) + self.positions).take_along_dim(seen, dim=1)
        with torch.no_grad():
            wanted = self.encode(view, ~hidden).take_along_dim(unseen, dim=1)
        predicted = places = self.positions[None].take_along_dim(unseen, dim=1)
        for layer in self.regressor:
            predicted = layer(predicted, context)
        predicted = self.norm(predicted)
        drawn = self.decoder(predicted + places).float()
        reconstruction = F.mse_loss(drawn, self.pixels(view).take_along_dim(unseen, dim=1))
        return {
            "loss": reconstruction + self.alignment_weight * F.mse_loss(predicted.float(), wanted.float())
        }


def _transformer(layer: Callable[..., nn.Module], width: int) -> list[nn.Module]:
    """Two layers, as in MMCL's decoder."""
    return [layer(width, 4, 2 * width, 0.0, "gelu", batch_first=True, norm_first=True) for _ in range(2)]
