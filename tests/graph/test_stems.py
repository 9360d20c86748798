"""The pretrained stems, with the hub replaced by random weights of a smaller network."""

from dataclasses import replace

import pytest
import timm
import torch
from huggingface_hub.errors import LocalEntryNotFoundError

from mmcl_lib.graph import ENCODERS, GraphEncoder, for_inference


@pytest.fixture
def downloads(monkeypatch):
    create, asked = timm.create_model, []

    def without_the_hub(name, pretrained, **options):
        asked.append(pretrained)
        return create(name, **options, **({"depth": 5} if "clip" in name else {}))

    monkeypatch.setattr(timm, "create_model", without_the_hub)
    torch.manual_seed(0)
    return asked


def test_new_blocks_pass_a_pretrained_stems_nodes_through(downloads):
    encoder, images = GraphEncoder(ENCODERS["mmcl_resnet18"], pretrained=True), torch.randn(2, 3, 112, 112)
    assert downloads == [True]
    assert torch.equal(
        encoder.forward_features(images), encoder.embed(images) + encoder.positions.flatten(0, 1)
    )


def test_a_stem_of_another_width_is_projected():
    encoder = GraphEncoder(replace(ENCODERS["mmcl_resnet18"], stem_depth=2, width=32))
    assert encoder.forward_features(torch.randn(2, 3, 32, 32)).shape == (2, 16, 32)


def test_clip_is_always_pretrained_and_stays_frozen(downloads):
    encoder = GraphEncoder(replace(ENCODERS["mmcl_clip"], stem_depth=1), pretrained=False).train()
    encoder(torch.randn(2, 3, 64, 64)).square().sum().backward()
    assert downloads == [True] and len(encoder.stem.frozen.blocks) == 1
    assert not any(layer.training for layer in encoder.stem.frozen.modules())
    for name, weight in encoder.named_parameters():
        assert weight.requires_grad == (weight.grad is not None) == (not name.startswith("stem.frozen."))
    assert sum(weight.numel() for weight in encoder.parameters() if weight.requires_grad) < 6e6
    with pytest.raises(ValueError, match="cannot be masked"):
        encoder.forward_features(torch.randn(1, 3, 64, 64), torch.ones(1, 4, dtype=torch.bool))


def test_cached_clip_tokens_give_the_features_of_the_image(downloads):
    encoder, images = GraphEncoder(ENCODERS["mmcl_clip"]).eval(), torch.randn(1, 3, 224, 224)
    tokens = encoder.stem.tokens(images)
    assert tokens.shape == (1, 50, 768)
    nodes = encoder.propagate(encoder.stem.project(tokens.half()))
    torch.testing.assert_close(nodes, for_inference(encoder).forward_features(images), atol=5e-3, rtol=0)


@pytest.mark.parametrize(("stem", "blocks"), [("clip", [4]), ("clip_mixed", [1, 2, 3, 4])])
def test_clips_tokens_are_the_mean_of_its_last_blocks_normalised_and_pooled(downloads, stem, blocks):
    stem = GraphEncoder(replace(ENCODERS["mmcl_clip"], stem=stem, stem_depth=5)).stem
    images, outputs = torch.randn(2, 3, 64, 64), []
    for index in blocks:
        stem.frozen.blocks[index].register_forward_hook(lambda block, given, output: outputs.append(output))
    stem.frozen.forward_features(images)
    each = torch.stack(outputs)
    mean = ((each - each.mean(-1, keepdim=True)) / each.std(-1, correction=0, keepdim=True)).mean(0)
    groups = [[0], [1, 2, 5, 6], [3, 4, 7, 8], [9, 10, 13, 14], [11, 12, 15, 16]]
    expected = torch.stack([mean[:, group].mean(1) for group in groups], dim=1)
    torch.testing.assert_close(stem.tokens(images), expected, atol=1e-3, rtol=0)


def test_offline_the_error_says_what_to_do(monkeypatch):
    def offline(*_, **__):
        raise LocalEntryNotFoundError("no connection")

    monkeypatch.setattr(timm, "create_model", offline)
    with pytest.raises(ConnectionError, match="Connect to the internet once"):
        GraphEncoder(ENCODERS["mmcl_clip"])
