"""What a teacher adds to the labels: traits to imitate, and faces that nobody has labelled."""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.decomposition import PCA
from torch import Generator, Tensor, nn

TRAITS = 48  # how many principal directions of a teacher's features can be imitated


def traits_of(features: np.ndarray) -> nn.Linear:
    """A fixed map to the main directions of these features, whitened so that age cannot drown the rest."""
    pca = PCA(min(TRAITS, len(features) - 1, features.shape[1]), svd_solver="full").fit(features)
    weight = np.zeros((TRAITS, features.shape[1]), np.float32)
    weight[: pca.n_components_] = pca.components_ / np.sqrt(pca.explained_variance_ + 1e-9)[:, None]
    layer = nn.utils.skip_init(nn.Linear, features.shape[1], TRAITS)
    layer.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(-weight @ pca.mean_)})
    return layer.requires_grad_(False)


def blend(crops: Tensor, ages: Tensor, share: float, generator: Generator) -> tuple[Tensor, Tensor]:
    """Aligned crops, of which a share fade into another face of a roughly similar age, and which those are.

    The fade varies smoothly over the crop: one blend is a double exposure, another has a new mouth.
    """
    count, side = crops.shape[:2]
    uniform = partial(torch.rand, generator=generator, device=crops.device)
    order = ((ages + 3).log() + 2 * uniform(count) ** 2).argsort()
    partners = order[(order.argsort() - 1).abs() % count]  # the next younger, if there is one
    blended = uniform(count) < share
    fade = uniform(count, 1, 1, 1) / 2 + 2 * uniform(count, 1, 1, 1) * (2 * uniform(count, 1, 4, 4) - 1)
    fade = F.interpolate(fade, side, mode="bilinear").clamp(0, 1).movedim(1, -1)
    return torch.lerp(crops.float(), crops[partners].float(), fade * blended.view(-1, 1, 1, 1)), blended
