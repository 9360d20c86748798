"""The shape of an encoder, and the shapes that have a name."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Architecture:
    """All that is needed to build an encoder again. The defaults are ViG-S (Han et al. 2022)."""

    stem: str = "vig"  # "vig", "clip", "clip_mixed", or a timm network such as "resnet50.a1_in1k"
    stem_depth: int = 4  # vig: halvings of the image; clip: transformer blocks; timm: the last stage kept
    width: int = 320
    depth: int = 16
    expansion: int = 4  # the feed-forward layer's width, in multiples of `width`
    neighbours: int = 9  # in the first block; twice as many in the last
    conv: str = "max_relative"
    image_size: int = 224  # what the positions are learned for; other sizes work too
    drop_path: float = 0.0  # in the last block; none in the first
    monochrome: bool = False  # `normalise` drops colour, so that no tint or fading can change a result
    adapter_rank: int = field(default=0, repr=False)  # clip: of a correction to each of its linear layers

    def __post_init__(self) -> None:
        if self.adapter_rank < 0 or (self.adapter_rank and not self.stem.startswith("clip")):
            raise ValueError("adapter_rank is 0 or, for a CLIP stem such as mmcl_clip's, a number above 0.")


ENCODERS = {
    "mmcl_vig_s": Architecture(),
    "mmcl_vig_tiny": Architecture(stem_depth=3, width=96, depth=4, expansion=2, neighbours=6, image_size=64),
    "mmcl_resnet18": Architecture("resnet18.a1_in1k", 3, width=256, depth=4, expansion=2, image_size=112),
    "mmcl_resnet50": Architecture("resnet50.a1_in1k", 3, depth=8),
    "mmcl_clip": Architecture("clip", 9, width=384, depth=2),
    "mmcl_clip_mixed": Architecture("clip_mixed", 12, width=384, depth=2, expansion=2),
}
