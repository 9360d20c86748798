"""The terms of the pretraining loss (the paper's Section 3.3)."""

import torch
import torch.nn.functional as F
from torch import Tensor


def scaled_cosine_error(predicted: Tensor, original: Tensor, masked: Tensor, gamma: float) -> Tensor:
    """Mean of (1 - cosine)^gamma over the masked nodes (Eq. 12); zero when none is masked."""
    # F.cosine_similarity would first make a normalised copy of both tensors, which is slower.
    lengths = (predicted.norm(dim=-1) * original.norm(dim=-1)).clamp(min=1e-8)  # (batch, nodes)
    error = (1 - torch.linalg.vecdot(predicted, original) / lengths).clamp(min=0) ** gamma
    return (error * masked).sum() / masked.sum().clamp(min=1)


def info_nce(queries: Tensor, keys: Tensor, negatives: Tensor, temperature: float) -> Tensor:
    """Each unit query must pick its own key among the batch's keys and the `negatives` (Eq. 14)."""
    logits = queries @ torch.cat([keys, negatives]).T / temperature  # (batch, batch + negatives)
    return F.cross_entropy(logits, torch.arange(len(queries), device=queries.device))


def invariance(queries: Tensor, keys: Tensor, temperature: float) -> Tensor:
    """KL divergence between how the two views of an image each rank the batch (Eq. 13, as in ReLIC)."""
    similarity = queries @ keys.T / temperature  # (batch, batch)
    log_p, log_q = similarity.log_softmax(dim=1), similarity.T.log_softmax(dim=1)
    negative_entropy = (log_p.exp() * log_p).sum(dim=1).detach()
    return (negative_entropy - (log_p.exp() * log_q).sum(dim=1)).mean()


def standardise(patches: Tensor) -> Tensor:
    """Each patch at zero mean and unit variance, so that its texture counts; a flat one becomes zero."""
    return F.layer_norm(patches, patches.shape[-1:], eps=1e-6)
