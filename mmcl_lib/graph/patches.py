"""Pixels: the grid of patches that become nodes, masks over it, and brightness."""

import torch
import torch.nn.functional as F
from torch import Tensor


def pad_to_patches(images: Tensor, patch_size: int) -> Tensor:
    """Add zeros below and to the right until the sides are whole numbers of patches."""
    below, right = (-side % patch_size for side in images.shape[-2:])
    return F.pad(images, (0, right, 0, below)) if below or right else images


def patchify(images: Tensor, patch_size: int) -> Tensor:
    """(B, 3, H, W) -> (B, N, 3·p·p): each node's pixels, channel by channel, with nodes in reading order."""
    images = pad_to_patches(images, patch_size)
    return F.pixel_unshuffle(images, patch_size).flatten(2).transpose(1, 2)


def random_mask(batch: int, nodes: int, ratio: float, generator: torch.Generator) -> Tensor:
    """(B, N) on the generator's device, true for round(ratio · N) nodes of each image."""
    if not 0 <= ratio <= 1:
        raise ValueError(f"The mask ratio is {ratio}; give a share between 0 and 1.")
    order = torch.rand(batch, nodes, generator=generator, device=generator.device).argsort(dim=1)
    return order < round(ratio * nodes)


def blank_patches(images: Tensor, mask: Tensor, patch_size: int) -> Tensor:
    """Set to zero the pixels of the patches where `mask` (B, N) is true."""
    height, width = images.shape[-2:]
    grid = mask.reshape(len(images), 1, -(-height // patch_size), -(-width // patch_size))
    pixels = grid.repeat_interleave(patch_size, dim=2).repeat_interleave(patch_size, dim=3)
    return torch.where(pixels[..., :height, :width], 0, images)


def luma(images: Tensor) -> Tensor:
    """(..., 3, H, W) -> (..., 1, H, W): brightness, weighted as in a greyscale JPEG."""
    red, green, blue = images.split(1, dim=-3)
    return 0.299 * red + 0.587 * green + 0.114 * blue
