import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace

import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from mmcl_lib.graph import (
    CONVS,
    ENCODERS,
    Architecture,
    GraphEncoder,
    for_inference,
    patchify,
    random_mask,
    to_data,
)
from mmcl_lib.graph.inference import HalvingPool

SMALL = ["mmcl_vig_tiny", "mmcl_resnet18"]


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def build(name="mmcl_vig_tiny", **changes):
    """An encoder in evaluation mode whose batch norms are far from the identity."""
    torch.manual_seed(0)
    encoder = GraphEncoder(replace(ENCODERS[name], **changes))
    for layer in encoder.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            nn.init.uniform_(layer.weight, 0.3, 0.8)
            nn.init.normal_(layer.bias, std=0.2)
            layer.momentum = 1.0
    with torch.no_grad():
        encoder(torch.randn(8, 3, 64, 64))
    return encoder.eval()


def test_vig_s_has_the_published_shape():
    encoder = timm.create_model("mmcl_vig_s", num_classes=0).eval()
    assert sum(weight.numel() for weight in encoder.parameters()) == 21_392_000
    assert [block.k for block in encoder.blocks] == torch.linspace(9, 18, 16).int().tolist()
    assert [block.dilation for block in encoder.blocks] == [1] * 4 + [2] * 4 + [3] * 4 + [4] * 4
    with torch.inference_mode():
        assert encoder(torch.randn(1, 3, 224, 224)).shape == (1, 320)


def test_timm_builds_a_classifier_from_its_usual_arguments():
    options = {"num_classes": 5, "drop_rate": 0.2, "drop_path_rate": 0.1, "img_size": 32, "in_chans": 3}
    encoder = timm.create_model("mmcl_vig_tiny", **options)
    assert encoder(torch.randn(2, 3, 32, 32)).shape == (2, 5)
    assert encoder.blocks[-1].drop_path.drop_prob == pytest.approx(0.1)
    assert timm.data.resolve_model_data_config(encoder)["input_size"] == (3, 32, 32)
    assert Architecture(**json.loads(json.dumps(asdict(encoder.architecture)))) == encoder.architecture


@pytest.mark.parametrize("option", [{"pretrained": True}, {"in_chans": 1}, {"global_pool": "max"}])
def test_what_timm_asks_for_and_we_lack_is_an_error(option):
    with pytest.raises(ValueError, match="mmcl_vig_tiny"):
        timm.create_model("mmcl_vig_tiny", **option)


@given(st.integers(1, 90), st.integers(1, 90))
def test_any_image_size_gives_one_node_for_each_patch(height, width):
    encoder = GraphEncoder(replace(ENCODERS["mmcl_vig_tiny"], width=16, depth=5)).eval()
    images = torch.randn(1, 3, height, width, generator=seeded())
    count = len(range(0, height, 8)) * len(range(0, width, 8))
    nodes = encoder.forward_features(images, random_mask(1, count, 0.5, seeded()))
    assert nodes.shape == (1, count, 16) and nodes.isfinite().all()
    assert patchify(images, 8).shape == (1, count, 192)


def test_patches_come_in_reading_order():
    images = torch.randn(2, 3, 8, 12, generator=seeded())
    assert torch.equal(patchify(images, 4)[1, 5], images[1, :, 4:8, 8:12].flatten())


def test_masks_hide_the_asked_share_and_favour_no_node():
    mask = random_mask(2000, 49, 0.75, seeded())
    assert (mask.sum(1) == 37).all()
    assert mask.float().mean(0).tolist() == pytest.approx([37 / 49] * 49, abs=0.04)


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.parametrize("training", [False, True])
def test_pixels_under_the_mask_do_not_reach_the_encoder(name, training):
    encoder = build(name).train(training)
    side, token = encoder.patch_size, torch.randn(encoder.num_features, requires_grad=True)
    images, mask = torch.randn(2, 3, 3 * side, 4 * side), random_mask(2, 12, 0.5, seeded())
    changed = images.clone()
    for image, node in mask.nonzero().tolist():
        top, left = side * (node // 4), side * (node % 4)
        changed[image, :, top : top + side, left : left + side] = 100
    nodes = encoder.forward_features(images, mask, token)
    assert torch.equal(nodes, encoder.forward_features(changed, mask, token))
    assert not torch.equal(nodes, encoder.forward_features(changed, ~mask, token))
    assert torch.autograd.grad(nodes.square().sum(), token)[0].any()


def test_masking_part_of_a_node_keeps_the_rest_of_it():
    encoder, images, token = build(depth=0), torch.randn(1, 3, 64, 64), torch.randn(96)
    mask = torch.zeros(1, 64, 96, dtype=torch.bool)
    mask[0, 5, :40] = True
    expected = encoder.embed(images).clone()
    expected[0, 5, :40] = token[:40]
    nodes = encoder.forward_features(images, mask, token)
    torch.testing.assert_close(nodes, expected + encoder.positions.flatten(0, 1))


def test_masked_nodes_differ_by_position():
    nodes = build().forward_features(torch.randn(1, 3, 64, 64), torch.ones(1, 64, dtype=torch.bool))
    assert len(nodes[0].unique(dim=0)) == 64


def test_dropped_edges_follow_the_generator_and_are_drawn_anew_in_each_block():
    encoder, images, dropped = build(), torch.randn(2, 3, 64, 64), []
    for block in encoder.blocks[:2]:
        block.conv.register_forward_pre_hook(
            lambda _, given: dropped.append(given[1][0, :, :6] == torch.arange(64)[:, None])
        )
    first, again, other = (encoder.forward_features(images, None, None, 0.5, seeded(s)) for s in (1, 1, 2))
    assert torch.equal(first, again) and not torch.allclose(first, other)
    assert not torch.equal(dropped[0], dropped[1])


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_diverged_network_gives_nan_and_not_an_index_error(value):
    encoder = build().train()
    encoder.positions.data[0, 0, 0] = value
    assert encoder(torch.randn(2, 3, 64, 64)).isnan().all()


@pytest.mark.parametrize(
    ("name", "conv"), [("mmcl_resnet18", "max_relative"), *(("mmcl_vig_tiny", conv) for conv in CONVS)]
)
def test_the_inference_copy_gives_the_same_features(name, conv):
    encoder, images = build(name, conv=conv, depth=2), torch.randn(3, 3, 48, 48)
    with torch.inference_mode():
        fast = for_inference(encoder)
    expected = encoder.double()(images).float()
    torch.testing.assert_close(fast(images), expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(fast(images[:1]), expected[:1], atol=1e-4, rtol=0)
    half = fast.to(torch.bfloat16)(images)
    assert half.dtype == torch.bfloat16 and (half - expected).norm() < 0.1 * expected.norm()
    assert all(weight.requires_grad for weight in encoder.parameters())


@torch.no_grad()
def test_the_inference_copy_leaves_a_newcomers_layer_as_it_is(monkeypatch):
    class Rectified(nn.Linear):
        def forward(self, nodes, neighbours):
            return super().forward(nodes).relu()

    monkeypatch.setitem(CONVS, "rectified", Rectified)
    encoder, images = build(conv="rectified", depth=1), torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(for_inference(encoder)(images), encoder(images), atol=1e-4, rtol=0)


@pytest.mark.parametrize("sides", [(2, 2), (8, 6), (7, 6)])
def test_the_inference_copy_pools_as_torch_does(sides):
    planes = torch.randn(2, 5, *sides, generator=torch.Generator().manual_seed(0))
    assert torch.equal(HalvingPool()(planes), nn.MaxPool2d(3, 2, 1)(planes))


def test_the_inference_copy_has_no_batch_norm_and_can_be_shared():
    fast, batches = for_inference(build("mmcl_resnet18")), torch.randn(8, 1, 3, 48, 48)
    assert not any(isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d) for layer in fast.modules())
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(fast, batches))
    copy = pickle.loads(pickle.dumps(fast))
    torch.testing.assert_close(together, [copy(batch) for batch in batches])


@pytest.mark.parametrize("prepare", [lambda encoder: encoder, for_inference])
@torch.no_grad()
def test_outputs_follow_new_weights(prepare):
    encoder, other, images = prepare(build()), build(), torch.randn(2, 3, 64, 64)
    before = encoder(images)
    other.blocks[0].feed_in.layer.weight.neg_()
    other = prepare(other)
    encoder.load_state_dict(other.state_dict())
    assert torch.equal(encoder(images), other(images)) and not torch.allclose(encoder(images), before)


@pytest.mark.filterwarnings("ignore")
@torch.no_grad()
def test_an_exported_encoder_builds_each_images_own_graph():
    encoder, (example, images) = build(depth=2), torch.randn(2, 2, 3, 32, 32)
    exported = torch.export.export(encoder, (example,)).module()
    torch.testing.assert_close(exported(images), encoder(images), atol=1e-4, rtol=0)


def test_data_holds_each_nodes_nearest_neighbours_and_its_place():
    encoder = build().train()
    data = to_data(encoder, torch.randn(3, 32, 48), block=0)
    assert data.validate() and encoder.training
    assert data.pos[[0, 1, 6]].tolist() == [[4, 4], [12, 4], [4, 12]]
    source, target = data.edge_index
    for node in range(24):
        nearest = torch.cosine_similarity(data.x[node], data.x).argsort(descending=True)[1:6]
        assert set(source[target == node].tolist()) == set(nearest.tolist())


def test_a_monochrome_encoder_normalises_one_image_as_it_does_a_batch():
    encoder = GraphEncoder(Architecture("vig", 2, width=16, depth=1, image_size=16, monochrome=True))
    images = torch.rand(2, 3, 16, 16)
    assert encoder.normalise(images[1]).equal(encoder.normalise(images)[1])
