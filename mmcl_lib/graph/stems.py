"""Stems turn an image (B, 3, H, W) into one node for each patch (B, N, C), in reading order."""

from functools import partial
from itertools import pairwise
from typing import Any, Self

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmcl_lib.graph.adapters import add_adapters
from mmcl_lib.graph.architecture import Architecture
from mmcl_lib.graph.block import normed_linear

CLIP = "vit_base_patch16_clip_quickgelu_224.openai"
CLIP_FILE = {
    "hf_hub_id": "timm/vit_base_patch16_clip_224.openai",
    "hf_hub_filename": "open_clip_model.safetensors",
}
CLIP_MIXED = {"clip": 1, "clip_mixed": 4}  # how many blocks each of these stems averages


class Stem(nn.Module):
    patch_size: int
    pretrained = False
    mean = std = (0.5, 0.5, 0.5)  # of the pixels that it expects, on a scale of 0 to 1


class VigStem(Stem):
    """ViG's own: 3×3 convolutions that halve the image `depth` times, and one more that does not."""

    def __init__(self, depth: int, width: int) -> None:
        super().__init__()
        self.patch_size = 2**depth
        self.convs = nn.Sequential()
        for narrow, wide in pairwise([3, *(width // 2**i for i in reversed(range(depth)))]):
            self.convs += nn.Sequential(nn.Conv2d(narrow, wide, 3, 2, 1), nn.BatchNorm2d(wide), nn.GELU())
        self.convs += nn.Sequential(nn.Conv2d(width, width, 3, 1, 1), nn.BatchNorm2d(width))

    def forward(self, images: Tensor) -> Tensor:
        return self.convs(images).flatten(2).mT


class TimmStem(Stem):
    """The first stages of a convolutional network from timm."""

    def __init__(self, name: str, depth: int, width: int, pretrained: bool) -> None:
        super().__init__()
        self.network = _timm_network(name, pretrained, features_only=True, out_indices=[depth])
        self.pretrained = pretrained
        self.mean, self.std = self.network.pretrained_cfg["mean"], self.network.pretrained_cfg["std"]
        (self.patch_size,) = self.network.feature_info.reduction()
        (channels,) = self.network.feature_info.channels()
        self.project = nn.Identity() if channels == width else normed_linear(channels, width)

    def forward(self, images: Tensor) -> Tensor:
        return self.project(self.network(images)[0].flatten(2).mT)


class ClipStem(Stem):
    """The first blocks of CLIP ViT-B/16, frozen and always pretrained, then a trainable projection.

    Its tokens are the mean over the last `mixed` of those blocks: the earlier see texture, the later meaning.
    Its adapters, if it has any, are frozen too until an objective lets them learn.
    """

    patch_size = 32  # a node is 2×2 of CLIP's patches
    pretrained = True

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        depth, width, rank = architecture.stem_depth, architecture.width, architecture.adapter_rank
        self.mixed = min(CLIP_MIXED[architecture.stem], depth)
        options = {"dynamic_img_size": True, "drop_path_rate": architecture.drop_path if rank else 0}
        clip = _timm_network(CLIP, True, num_classes=0, pretrained_cfg_overlay=CLIP_FILE, **options)
        clip.blocks, clip.norm = clip.blocks[:depth], nn.Identity()
        if rank:
            add_adapters(clip.blocks, rank)
        self.frozen = clip.requires_grad_(False).eval()
        self.mean, self.std = clip.pretrained_cfg["mean"], clip.pretrained_cfg["std"]
        self.from_patch = normed_linear(clip.num_features, width)
        self.from_class = nn.Linear(clip.num_features, width, bias=False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.frozen.train(mode and any(weight.requires_grad for weight in self.frozen.parameters()))
        return self

    def tokens(self, images: Tensor) -> Tensor:
        """The frozen part, which can be cached: (B, 1 + N, 768), the class token and then the patches."""
        blocks = self.frozen.forward_intermediates(
            images.to(self.frozen.pos_embed.dtype),
            self.mixed,
            return_prefix_tokens=True,
            intermediates_only=True,
        )
        return torch.stack([_pooled(*block) for block in blocks]).float().mean(dim=0)

    def project(self, tokens: Tensor) -> Tensor:
        """The trainable part: (B, 1 + N, 768) -> (B, N, C). Every node also hears the class token."""
        tokens = tokens.to(self.from_class.weight.dtype)
        return self.from_patch(tokens[:, 1:]) + self.from_class(tokens[:, :1])

    def forward(self, images: Tensor) -> Tensor:
        return self.project(self.tokens(images))


def _pooled(patches: Tensor, class_token: Tensor) -> Tensor:
    """From (B, C, H, W) and (B, 1, C). Normalised first, or a few huge tokens would drown the rest."""
    normalised = partial(F.layer_norm, normalized_shape=class_token.shape[-1:])
    grid = normalised(patches.movedim(1, -1)).movedim(-1, 1)
    return torch.cat([normalised(class_token), F.avg_pool2d(grid, 2).flatten(2).mT], dim=1)


def build_stem(architecture: Architecture, pretrained: bool) -> Stem:
    if architecture.stem == "vig":
        return VigStem(architecture.stem_depth, architecture.width)
    if architecture.stem in CLIP_MIXED:
        return ClipStem(architecture)
    return TimmStem(architecture.stem, architecture.stem_depth, architecture.width, pretrained)


def _timm_network(name: str, pretrained: bool, **options: Any) -> Any:
    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except OSError as error:
        raise ConnectionError(
            f"The stem {name} is not in the Hugging Face cache and could not be downloaded from "
            "huggingface.co. Connect to the internet once, or point HF_HOME at a cache that has it."
        ) from error
