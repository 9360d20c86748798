import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmcl_lib.graph import adjacency, drop_edges, nearest_neighbours

seeds = st.integers(0, 2**31)


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def cosine(a, b):
    return a @ b / np.sqrt((a @ a) * (b @ b))


@given(
    seeds,
    st.integers(1, 30),
    st.integers(1, 12),
    st.integers(1, 4),
    st.sampled_from(["bfloat16", "float32", "float64"]),
)
def test_neighbours_are_those_of_a_slow_search(seed, count, k, dilation, dtype):
    nodes = torch.randn(2, count, 6, generator=seeded(seed)).to(getattr(torch, dtype))
    found = nearest_neighbours(nodes, k, dilation)

    while k * dilation > count:
        k, dilation = (k, dilation - 1) if dilation > 1 else (k - 1, 1)
    assert found.shape == (2, count, k)
    for image, lists in zip(nodes.double().numpy(), found.tolist(), strict=True):
        for node, chosen in zip(image, lists, strict=True):
            cosines = np.array([cosine(node, other) for other in image])
            assert len(set(chosen)) == k
            assert cosines[chosen] == pytest.approx(sorted(cosines, reverse=True)[::dilation][:k], abs=1e-6)


@pytest.mark.parametrize("count", [127, 128, 196, 256, 257, 600])
@pytest.mark.parametrize("shared", [0, 20])
def test_large_graphs_are_ranked_as_in_float64(count, shared):
    nodes = shared + torch.randn(2, count, 40, generator=seeded(count))
    cosines = torch.cosine_similarity(nodes.double()[:, None], nodes.double()[:, :, None], dim=-1)
    found = nearest_neighbours(nodes, count)
    assert torch.equal(found.sort().values, torch.arange(count).expand_as(found))
    assert (cosines.gather(2, found) - cosines.sort(descending=True).values).abs().max() < 1e-6


@given(seeds)
def test_renumbering_and_rescaling_nodes_gives_the_same_graph(seed):
    generator = seeded(seed)
    nodes, order = torch.randn(1, 20, 8, generator=generator), torch.randperm(20, generator=generator)
    scales = 2.0 ** torch.randint(-8, 8, (20, 1), generator=generator)
    renumbered = nearest_neighbours(nodes[:, order] * scales, 5, 2)
    assert torch.equal(order[renumbered], nearest_neighbours(nodes, 5, 2)[:, order])


def test_mixed_precision_still_tells_similar_nodes_apart():
    nodes = 1 + 0.05 * torch.randn(1, 12, 32, generator=seeded())
    with torch.autocast("cpu", torch.bfloat16):
        found = nearest_neighbours(nodes, 4)
    assert torch.equal(found, nearest_neighbours(nodes.double(), 4))


@pytest.mark.parametrize("value", [0.0, 1.0, torch.nan, torch.inf])
def test_degenerate_nodes_still_get_neighbours_in_the_graph(value):
    found = nearest_neighbours(torch.full((2, 40, 8), value), 9, 2)
    assert found.min() >= 0 and found.max() < 40


@pytest.mark.parametrize("ratio", [0.0, 0.3, 1.0])
def test_the_asked_share_of_edges_is_dropped_and_the_rest_stay(ratio):
    itself = torch.arange(50)[:, None].expand(20, 50, 9)
    ring = (itself + torch.arange(1, 10)) % 50
    kept = drop_edges(ring, ratio, seeded())
    assert ((kept == ring) | (kept == itself)).all()
    assert adjacency(kept).sum() / ring.numel() == pytest.approx(1 - ratio, abs=0.02)
    assert torch.equal(kept, drop_edges(ring, ratio, seeded()))


def test_a_percentage_is_not_a_drop_ratio():
    with pytest.raises(ValueError, match="between 0 and 1"):
        drop_edges(torch.zeros(1, 2, 2, dtype=torch.long), 20, seeded())


def test_adjacency_has_a_row_for_each_listener_and_no_self_loops():
    assert adjacency(torch.tensor([[[0, 2], [1, 1], [0, 1]]])).tolist() == [[[0, 0, 1], [0, 0, 0], [1, 1, 0]]]
