"""Random views of a whole batch at once, on whichever device holds it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from mmcl_lib.graph.patches import luma

Uniform = Callable[..., Tensor]  # (low, high, *shape) -> that many random values for each image


@dataclass(frozen=True)
class Augmentation:
    shift: float = 1 / 14  # the largest, as a share of the view's side: 16 px of 224
    zoom: float = 0.0  # the largest change of scale, as a logarithm
    turn: float = 0.0  # degrees
    mirror: bool = True
    colour: float = 0.0  # strength of changes to exposure, contrast, saturation and tint
    grey: float = 0.0  # the share of images made grey
    worn: float = 0.0  # the share made blurred, grainy or blocky, as small and old photos are
    banded: float = 0.0  # the share reduced to a few shades
    erase: float = 0.0  # the share with a rectangle covered


PHOTOS = Augmentation(zoom=0.1, turn=10, colour=0.3, grey=0.2, worn=0.4, banded=0.15, erase=0.25)


def augment(crops: Tensor, size: int, how: Augmentation, generator: Generator) -> Tensor:
    """From uint8 crops (batch, side, side, 3) to views (batch, 3, size, size) in 0..1, around the centre."""
    return spoil(move(crops, size, how, generator), how, generator)


def two_views(crops: Tensor, size: int, how: Augmentation, generator: Generator) -> tuple[Tensor, Tensor]:
    """Wear goes by place in the batch, so with any the second view is made in reverse order."""
    order = [0] if how.worn else []
    one, other = (augment(batch, size, how, generator) for batch in (crops, crops.flip(order)))
    return one, other.flip(order)


def move(crops: Tensor, size: int, how: Augmentation, generator: Generator) -> Tensor:
    """The half of `augment` that frames the face."""
    images, uniform = crops.permute(0, 3, 1, 2).float() / 255, partial(_uniform, len(crops), generator)
    view = size / images.shape[-1]
    scale = view * uniform(-how.zoom, how.zoom, 1).exp()
    angle = uniform(-1, 1, 1) * math.radians(how.turn)
    side = torch.where(uniform(0, 1, 1) < 0.5 * how.mirror, -1.0, 1.0)
    x, y = (2 * view * uniform(-how.shift, how.shift, 2)).split(1, dim=1)
    cos, sin = scale * angle.cos(), scale * angle.sin()
    matrix = torch.cat([side * cos, -sin, x, side * sin, cos, y], dim=1).view(-1, 2, 3)
    with torch.autocast(crops.device.type, enabled=False):
        grid = F.affine_grid(matrix, [len(images), 3, size, size], align_corners=False)
        # Reflection, because MPS has no border mode. Only the far corners of a turned view need it.
        return F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def spoil(images: Tensor, how: Augmentation, generator: Generator) -> Tensor:
    """The half of `augment` that makes the photo worse."""
    uniform = partial(_uniform, len(images), generator)
    with torch.autocast(images.device.type, enabled=False):
        if how.colour:
            images = _recolour(images, how.colour, uniform)
        if how.banded:
            images = _band(images, how.banded, uniform)
        if how.worn:
            images = _wear(images, how.worn, uniform)
        if how.grey:
            images = torch.where(uniform(0, 1) < how.grey, luma(images), images)
        if how.erase:
            images = _erase(images, how.erase, uniform)
    return images.clamp(0, 1).contiguous(memory_format=torch.channels_last)


def _uniform(batch: int, generator: Generator, low: float, high: float, *shape: int) -> Tensor:
    values = torch.rand(batch, *(shape or (1, 1, 1)), generator=generator, device=generator.device)
    return low + (high - low) * values


def _band(images: Tensor, share: float, uniform: Uniform) -> Tensor:
    """Few shades, more or less dithered, as in a GIF. The steps in brightness can pass for wrinkles."""
    step, offset = 0.02 + 0.1 * uniform(0, 1) ** 2, uniform(0, 1, 3, 1, 1)
    dither = uniform(0, 1) ** 3 * uniform(-0.5, 0.5, *images.shape[1:])
    banded = ((images / step + offset + dither).round() - offset) * step
    return torch.where(uniform(0, 1) < share, banded, images)


def _recolour(images: Tensor, strength: float, uniform: Uniform) -> Tensor:
    images = torch.lerp(luma(images), images, uniform(1 - 2 * strength, 1 + strength))
    images = torch.lerp(
        images.mean((1, 2, 3), keepdim=True), images, uniform(1 - 1.5 * strength, 1 + strength)
    )
    gain = uniform(1 - strength, 1 + strength) * uniform(1 - strength / 3, 1 + strength / 3, 3, 1, 1)
    return (images * gain).clamp(1e-4, 1) ** uniform(-strength, strength).exp()


def _wear(images: Tensor, share: float, uniform: Uniform) -> Tensor:
    """Blur, grain and JPEG blocks on the first images of the batch, which is in random order."""
    count, size = round(share * len(images)), images.shape[-1]
    worn = images[:count]
    pixels = torch.arange(size, device=images.device)
    sigma = (0.05 + size / 56 * uniform(0, 1) ** 1.5)[:count]  # up to the blur of a face 25 px wide
    blur = (-0.5 * ((pixels[:, None] - pixels) / sigma) ** 2).softmax(-1)  # (count, 1, size, size)
    worn = blur @ worn @ blur.mT
    worn = worn + (0.06 * uniform(0, 1) ** 3 * uniform(-1, 1, 1, size, size))[:count]
    if size % 8 == 0:
        blocky = count // 2
        worn[:blocky] = _quantise(worn[:blocky], uniform(0.004, 0.05)[:blocky])
    return torch.cat([worn, images[count:]])


def _quantise(images: Tensor, coarseness: Tensor) -> Tensor:
    """What JPEG does: round the cosine coefficients of each 8 × 8 block, the high frequencies most."""
    size = images.shape[-1]
    eight = torch.arange(8, device=images.device)
    cosines = F.normalize((math.pi / 8 * eight[:, None] * (eight + 0.5)).cos(), dim=1)
    transform = torch.kron(torch.eye(size // 8, device=images.device), cosines)
    frequency = eight.repeat(size // 8)
    step = coarseness * (2 + frequency[:, None] + frequency)
    return transform.T @ ((transform @ images @ transform.T / step).round() * step) @ transform


def _erase(images: Tensor, share: float, uniform: Uniform) -> Tensor:
    places = torch.linspace(0, 1, images.shape[-1], device=images.device)
    rows, columns = ((places - uniform(0, 1)).abs() < uniform(0.05, 0.25) for _ in range(2))
    return torch.where(rows.mT & columns & (uniform(0, 1) < share), uniform(0, 1, 3, 1, 1), images)
