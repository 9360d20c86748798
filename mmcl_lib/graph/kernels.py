"""The operations that take nearly all of an encoder's time, each by the quickest route on its device."""

import torch
import torch.nn.functional as F
from torch import Tensor

ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
onednn = torch.ops.mkldnn  # the operators that torch.compile itself emits for a frozen network
INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}  # by size in bytes


def eager_cpu(values: Tensor) -> bool:
    """Whether the CPU's short cuts apply: tracers cannot follow them, and a float64 is to stay exact."""
    traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
    return values.is_cpu and values.dtype != torch.float64 and not traced


def linear(nodes: Tensor, weight: Tensor, bias: Tensor, groups: int = 1) -> Tensor:
    """A linear map of the last dimension, in `groups` independent slices.

    In fp32 a 1×1 convolution is the faster way to say so. It reaches oneDNN on a CPU, which is twice as
    fast as MKL on AMD's, and on a GPU it follows cuDNN's TF32 setting as the stem does.
    """
    fp32 = nodes.dtype == torch.float32 and not torch.is_autocast_enabled(nodes.device.type)
    by_onednn = fp32 and nodes.is_cpu and ONEDNN and len(nodes) > 1
    if groups == 1 and not by_onednn and not (fp32 and nodes.is_cuda):
        return F.linear(nodes, weight, bias)
    pixels = nodes.reshape(len(nodes), 1, -1, nodes.shape[-1]).permute(0, 3, 1, 2)  # channels-last, no copy
    dilation = 2 if by_onednn else 1  # changes nothing, but stops torch from handing it back to MKL
    mapped = F.conv2d(pixels, weight[..., None, None], bias, dilation=dilation, groups=groups)
    return mapped.permute(0, 2, 3, 1).reshape(*nodes.shape[:-1], -1)


def dot_products(nodes: Tensor) -> Tensor:
    """(B, N, N), without gradients. From about 128 nodes, oneDNN is worth a call for each graph."""
    if not (ONEDNN and eager_cpu(nodes) and len(nodes) and nodes.shape[1] >= 128):
        return nodes @ nodes.mT
    return torch.stack([onednn._linear_pointwise(graph, graph, None, "none", [], "") for graph in nodes])


def ranking(cosines: Tensor, count: int, step: int) -> Tensor:
    """The positions of every `step`-th of the `count` highest cosines in each row, highest first."""
    if not eager_cpu(cosines):
        return cosines.topk(count).indices[..., ::step]
    # A key is a cosine in fixed point, then its position. 22 bits are as fine as an fp32 product's rounding.
    bits = (cosines.shape[-1] - 1).bit_length()
    size = 4 if bits <= 8 else 8
    keys = (cosines * -(2.0 ** (8 * size - 2 - bits))).to(INTEGERS[size]).bitwise_left_shift_(bits)
    keys.bitwise_or_(torch.arange(cosines.shape[-1], dtype=keys.dtype))
    keys.numpy().sort()  # vectorised: over ten times as fast as topk
    return (keys[..., :count:step] & 2**bits - 1).long()


def neighbour_max(nodes: Tensor, neighbours: Tensor) -> Tensor:
    """(B, N, C): each channel's maximum over each node's neighbours, without a (B, N, k, C) tensor."""
    batch, count, _ = nodes.shape
    first = torch.arange(0, batch * count, count, device=nodes.device)
    table, rows = nodes.flatten(0, 1), (neighbours + first[:, None, None]).flatten(0, 1)
    if nodes.is_cuda:
        table = table.float() if table.requires_grad and table.itemsize == 2 else table  # no bf16 backward
        return F.embedding_bag(rows, table, mode="max").to(nodes.dtype).view_as(nodes)
    if not eager_cpu(nodes):
        return table[rows].amax(dim=1).view_as(nodes)
    keys = _in_order(nodes.detach().view(INTEGERS[nodes.itemsize]))
    if not nodes.requires_grad:
        return _in_order(_running_max(keys, rows)).view(nodes.dtype)
    # Each key carries its node's number below its value, so that the backward pass is one scatter.
    bits = 16 if nodes.itemsize == 2 and count <= 2**16 else 32
    numbers = torch.arange(count, dtype=INTEGERS[bits // 4])[:, None]
    keys = keys.to(numbers.dtype).bitwise_left_shift_(bits).bitwise_or_(numbers)
    return nodes.gather(1, _running_max(keys, rows).bitwise_and_(2**bits - 1).long())


def _in_order(bits: Tensor) -> Tensor:
    """Floats' bits as integers that sort as the floats do, and back again. Integers compare faster."""
    return (bits >> (8 * bits.itemsize - 1)).bitwise_and_(torch.iinfo(bits.dtype).max).bitwise_xor_(bits)


def _running_max(keys: Tensor, rows: Tensor) -> Tensor:
    table, (first, *others) = keys.flatten(0, 1), rows.T.contiguous()
    largest, scratch = table.index_select(0, first), torch.empty_like(table)
    for other in others:
        torch.maximum(largest, torch.index_select(table, 0, other, out=scratch), out=largest)
    return largest.view_as(keys)
