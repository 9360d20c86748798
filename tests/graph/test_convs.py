import subprocess
import sys
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from mmcl_lib.graph import CONVS, ENCODERS, GraphEncoder, kernels
from mmcl_lib.graph.convs import geometric

GRAPH_CONVS = ["max_relative", "gcn", "gin", "gat"]
TINY = replace(ENCODERS["mmcl_vig_tiny"], width=32, depth=2, image_size=32, neighbours=3)


class SparseMaxRelative(geometric().nn.MessagePassing):
    def __init__(self):
        super().__init__(aggr="max")

    def message(self, x_i, x_j):
        return x_j - x_i

    def forward(self, x, edge_index, weight, bias):
        relative = self.propagate(edge_index, x=x)
        groups = zip(x.chunk(4, 1), relative.chunk(4, 1), weight.chunk(4), strict=True)
        return torch.cat([torch.cat([own, far], 1) @ w.T for own, far, w in groups], 1) + bias


def random_graph(batch, count, k):
    neighbours = torch.rand(batch, count, count).argsort()[..., :k]
    edges = [
        (b * count + j, b * count + i)
        for b, lists in enumerate(neighbours.tolist())
        for i, chosen in enumerate(lists)
        for j in chosen
    ]
    return neighbours, torch.tensor(edges).T


@given(st.integers(0, 2**31), st.integers(1, 3), st.integers(1, 12), st.integers(1, 6), st.booleans())
def test_max_relative_has_the_outputs_and_gradients_of_message_passing(seed, batch, count, k, double):
    torch.manual_seed(seed)
    layer = CONVS["max_relative"](16, 24).to(torch.float64 if double else torch.float32)
    nodes = torch.randn(batch, count, 16, dtype=layer.weight.dtype, requires_grad=True)
    neighbours, edge_index = random_graph(batch, count, k)

    ours = layer(nodes, neighbours)
    theirs = SparseMaxRelative()(nodes.flatten(0, 1), edge_index, layer.weight, layer.bias).view_as(ours)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(layer(nodes.detach(), neighbours), theirs)
    upstream, inputs = torch.randn_like(ours), [nodes, layer.weight, layer.bias]
    torch.testing.assert_close(
        torch.autograd.grad(ours, inputs, upstream), torch.autograd.grad(theirs, inputs, upstream)
    )


@pytest.mark.parametrize("learning", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_the_maximum_is_exact_for_either_sign_at_any_precision(learning, dtype):
    torch.manual_seed(0)
    nodes = (torch.randn(3, 20, 40) + torch.linspace(-4, 4, 40)).to(dtype)
    nodes[0, :2, :2] = torch.tensor([[torch.inf, -torch.inf], [0.0, -0.0]])
    neighbours, _ = random_graph(3, 20, 5)
    expected = torch.stack([image[lists].amax(1) for image, lists in zip(nodes, neighbours, strict=True)])
    assert torch.equal(kernels.neighbour_max(nodes.requires_grad_(learning), neighbours), expected)


@pytest.mark.parametrize("name", GRAPH_CONVS)
def test_a_node_hears_its_neighbours_and_not_a_dropped_one(name):
    torch.manual_seed(0)
    nodes = torch.randn(1, 4, 32, requires_grad=True)
    neighbours = torch.tensor([[[0, 1, 0], [1, 2, 3], [2, 0, 1], [3, 0, 2]]])  # node 0's last edge is dropped
    CONVS[name](32, 16)(nodes, neighbours)[0, 0].square().sum().backward()
    assert nodes.grad[0].any(dim=1).tolist() == [True, True, False, False]


@pytest.mark.parametrize("name", GRAPH_CONVS)
def test_each_conv_learns_to_classify_unseen_images(name):
    torch.manual_seed(0)
    encoder = GraphEncoder(replace(TINY, conv=name), num_classes=2)
    optimiser = torch.optim.AdamW([*encoder.blocks.parameters(), *encoder.head.parameters()], lr=3e-3)
    before = [weight.clone() for weight in encoder.blocks[0].conv.layer.parameters() if weight.ndim == 2]

    def stripes(count):
        upright, lines = torch.arange(count) % 2, torch.randn(count, 3, 1, 32).expand(-1, -1, 32, -1)
        return torch.where(upright.bool().view(-1, 1, 1, 1), lines, lines.mT), upright

    encoder.stem.requires_grad_(False)  # a random stem, so that the blocks have to do the work
    for _ in range(60):
        images, labels = stripes(32)
        optimiser.zero_grad()
        F.cross_entropy(encoder(images), labels).backward()
        optimiser.step()
    images, labels = stripes(200)
    assert (encoder.eval()(images).argmax(1) == labels).float().mean() > 0.85
    after = [weight for weight in encoder.blocks[0].conv.layer.parameters() if weight.ndim == 2]
    assert all((new - old).abs().max() > 0.01 for old, new in zip(before, after, strict=True))


def test_a_new_layer_is_one_class_and_one_line(monkeypatch):
    class Mean(nn.Linear):
        def forward(self, nodes, neighbours):
            return super().forward(nodes[torch.arange(len(nodes))[:, None, None], neighbours].mean(2))

    monkeypatch.setitem(CONVS, "mean", Mean)
    encoder = GraphEncoder(replace(TINY, conv="mean"))
    encoder(torch.randn(2, 3, 32, 32)).square().sum().backward()
    assert encoder.blocks[0].conv.layer.weight.grad.any()


def test_an_unknown_conv_lists_the_known_ones():
    with pytest.raises(ValueError, match="max_relative, gcn, gin, gat"):
        GraphEncoder(replace(TINY, conv="sage"))


def test_torch_geometric_is_imported_late_and_quietly():
    code = (
        "import sys, mmcl_lib.graph as g; assert 'torch_geometric' not in sys.modules; g.CONVS['gcn'](4, 4)"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "torch_geometric" not in result.stderr
