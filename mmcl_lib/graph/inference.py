"""A copy of an encoder that only predicts, and does so faster."""

from copy import deepcopy
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval, fuse_linear_bn_eval

from mmcl_lib.graph import kernels
from mmcl_lib.graph.adapters import merge_adapters
from mmcl_lib.graph.block import Linear, Normed
from mmcl_lib.graph.convs import MaxRelative
from mmcl_lib.graph.encoder import GraphEncoder
from mmcl_lib.graph.kernels import onednn


@torch.inference_mode(False)  # so that the copy's weights are ordinary tensors, whoever calls
def for_inference(encoder: GraphEncoder) -> GraphEncoder:
    """A frozen copy with batch norms, adapters and GELUs folded into their layers. Cast or move it at will.

    Only known types are folded: a subclass's last step need not be its linear map.
    """
    encoder = deepcopy(encoder).eval()
    merge_adapters(encoder)
    for module in list(encoder.modules()):
        for (name, layer), (norm_name, norm) in pairwise(list(module.named_children())):
            if type(layer) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                folded: nn.Module = Packed(fuse_conv_bn_eval(layer, norm))
            elif (type(layer) is Linear or type(layer) is MaxRelative) and type(norm) is nn.BatchNorm1d:
                folded = fuse_linear_bn_eval(layer, norm)
                folded = Packed(folded) if type(layer) is Linear else folded
            else:
                continue
            setattr(module, name, folded)
            setattr(module, norm_name, nn.Identity())
        if type(module) is Normed and type(module.layer) is Packed and module.gelu:
            module.layer.gelu, module.gelu = True, False
        if type(module) is nn.Sequential:
            _fold_gelus(module)
        if repr(getattr(module, "maxpool", None)) == repr(nn.MaxPool2d(3, 2, 1)):
            module.maxpool = HalvingPool()
    return encoder.eval().requires_grad_(False).to(memory_format=torch.channels_last)  # type: ignore[call-overload]


class Packed(nn.Module):
    """A frozen layer that keeps its weight in oneDNN's layout.

    Otherwise every call lays it out again, which is a large part of the time for one or two faces.
    """

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.layer, self.gelu = layer, False
        self.packed: tuple[Any, Any] = (None, None)  # which weight was laid out, and the result

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"packed": (None, None)}  # oneDNN's tensors cannot be copied

    def forward(self, inputs: Tensor) -> Tensor:
        layer, weight = self.layer, self.layer.weight
        if weight.requires_grad or not _suits_onednn(inputs):
            return F.gelu(layer(inputs)) if self.gelu else layer(inputs)
        size: int | torch.Size
        if isinstance(layer, nn.Linear):
            pack, run = onednn._reorder_linear_weight, onednn._linear_pointwise
            geometry, size = [], inputs.shape[:-1].numel()
        else:
            pack, run = onednn._reorder_convolution_weight, onednn._convolution_pointwise
            geometry, size = [layer.padding, layer.stride, layer.dilation, layer.groups], inputs.shape
        identity = (weight.dtype, weight.data_ptr(), weight.is_inference() or weight._version)
        if self.packed[0] != identity:
            self.packed = (identity, pack(weight, *geometry, size))
        return run(inputs, self.packed[1], layer.bias, *geometry, "gelu" if self.gelu else "none", [], "none")


class HalvingPool(nn.Module):
    """ResNet's 3 × 3 maximum at stride 2. On a CPU, torch's own spends most of its time noting who won."""

    def forward(self, planes: Tensor) -> Tensor:
        if (
            not kernels.eager_cpu(planes)
            or planes.requires_grad
            or any(side % 2 for side in planes.shape[2:])
        ):
            return F.max_pool2d(planes, 3, 2, 1)
        for _ in ("rows", "columns"):
            pairs = torch.maximum(planes[:, :, ::2], planes[:, :, 1::2])
            pairs[:, :, 1:].clamp_(min=planes[:, :, 1:-1:2])
            planes = pairs.mT
        return planes


def _fold_gelus(module: nn.Sequential) -> None:
    steps = [(name, step) for name, step in module.named_children() if type(step) is not nn.Identity]
    for (_, layer), (name, following) in pairwise(steps):
        if type(layer) is Packed and repr(following) == repr(nn.GELU()):
            layer.gelu = True
            setattr(module, name, nn.Identity())


def _suits_onednn(inputs: Tensor) -> bool:
    plain = kernels.eager_cpu(inputs) and not inputs.requires_grad and not torch.is_autocast_enabled("cpu")
    if not (kernels.ONEDNN and plain):
        return False
    return onednn._is_mkldnn_bf16_supported() if inputs.dtype == torch.bfloat16 else inputs.itemsize == 4
