"""Low-rank adapters on a frozen stem, on the CPU and, where there is one, on a GPU."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from mmcl_lib import AgeEstimator
from mmcl_lib.age.batching import read_faces
from mmcl_lib.age.finetuning import fine_tune, opinions, split_faces, train_network
from mmcl_lib.age.model import AgeModel
from mmcl_lib.age.model_file import read_model, write_model
from mmcl_lib.age.network import Reader
from mmcl_lib.age.objective import Supervision
from mmcl_lib.datasets import aligned_faces
from mmcl_lib.experiments.finetuning import SMOKE
from mmcl_lib.experiments.notebook import Run
from mmcl_lib.experiments.starting import Start, starting_model
from mmcl_lib.graph import for_inference
from mmcl_lib.graph.adapters import Adapted, adapter_weights

ADAPTING = replace(SMOKE, supervision=Supervision(adapt_stem=True), test_crops="wide")
CUDA = pytest.param(
    "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
)


@pytest.fixture(params=["cpu", CUDA])
def fresh(request, small_clip, monkeypatch):
    monkeypatch.setenv("MMCL_DEVICE", request.param)
    return AgeModel.fresh(replace(small_clip, adapter_rank=2))


@pytest.fixture
def parts(fresh, drawn):
    return split_faces(aligned_faces(drawn[0], fresh.crop_size), seed=0)


def changed_in_clip(before, after):
    old, new = (model.network.encoder.stem.frozen.state_dict() for model in (before, after))
    return {name for name in old if not torch.equal(old[name], new[name])}


def test_an_adapter_starts_as_its_layer_and_adds_a_detour_of_its_rank():
    layer, inputs = torch.nn.Linear(6, 5), torch.randn(4, 6)
    adapted = Adapted(layer, 2)
    assert torch.equal(adapted(inputs), layer(inputs))
    down, up = adapted.adapter["down"], torch.nn.init.normal_(adapted.adapter["up"])
    expected = layer(inputs) + inputs @ down.T @ up.T
    torch.testing.assert_close(adapted(inputs), expected)
    torch.testing.assert_close(adapted.merge()(inputs), expected)


def test_only_adapters_learn_and_only_when_asked(fresh, parts, tmp_path):
    adapted, _ = train_network(fresh, parts.train, ADAPTING, tmp_path, seed=0)
    changed = changed_in_clip(fresh, adapted)
    assert len(changed) == len(adapter_weights(fresh.network)) == 8
    assert all(".adapter." in name for name in changed)
    assert not changed_in_clip(adapted, train_network(adapted, parts.train, SMOKE, tmp_path, seed=0)[0])


def test_compiled_blocks_learn_what_plain_ones_do(fresh, parts, tmp_path, monkeypatch):
    graphs = []  # traced as usual, but run as they are: generating code takes a minute
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=lambda g, _: graphs.append(g) or g))
    compiling = replace(ADAPTING, schedule=replace(ADAPTING.schedule, compile=True))
    plain = train_network(fresh, parts.train, ADAPTING, tmp_path / "plain", seed=0)[1]
    assert not graphs
    model, compiled = train_network(fresh, parts.train, compiling, tmp_path / "compiled", seed=0)
    assert graphs and compiled.loss.to_numpy() == pytest.approx(plain.loss.to_numpy(), rel=0.02)
    assert len(changed_in_clip(fresh, model)) == 8
    assert np.isfinite(read_faces(Reader(model.network), parts.tune).median).all()


def test_the_file_holds_the_adapters_but_not_the_stem(fresh, parts, drawn, tmp_path):
    trained = AgeEstimator(fine_tune(fresh, parts, ADAPTING, tmp_path, seed=0))
    trained.save(tmp_path / "model.safetensors")
    assert sum(".frozen." in name for name in load_file(tmp_path / "model.safetensors")) == 8
    reloaded = AgeEstimator.load(tmp_path / "model.safetensors")
    assert np.array_equal(*(each.predict_table(drawn[2]).predicted for each in (trained, reloaded)))
    assert reloaded.evaluate(drawn[2]).mae < 0.7 * (drawn[2].age - drawn[0].age.median()).abs().mean()


def test_merged_adapters_and_stored_tokens_follow_the_adapters(fresh, parts):
    encoder, images = fresh.network.encoder.eval(), torch.randn(2, 3, 64, 64)
    before = opinions(fresh, parts.tune).features
    for weight in adapter_weights(encoder):
        torch.nn.init.normal_(weight, std=0.3)
    torch.testing.assert_close(for_inference(encoder)(images), encoder(images), atol=1e-4, rtol=0)
    after = opinions(fresh, parts.tune).features
    assert after == pytest.approx(read_faces(Reader(fresh.network), parts.tune).features, abs=5e-3)
    assert np.abs(after - before).max() > 0.1


def test_new_adapters_leave_a_models_ages_as_they_were(small_clip, drawn, tmp_path):
    model = AgeModel.fresh(small_clip)
    parts = split_faces(aligned_faces(drawn[0], model.crop_size), seed=0)
    model = fine_tune(model, parts, replace(SMOKE, head_only=True), tmp_path, seed=0)
    write_model(model, file := tmp_path / "model.safetensors")
    adapted = starting_model(Run("smoke", model=str(file), name="run", settings=None), Start(adapter_rank=2))
    before, after = (AgeEstimator(each).predict_table(drawn[2][:20]).predicted for each in (model, adapted))
    assert adapter_weights(adapted.network)
    assert after.to_numpy() == pytest.approx(before.to_numpy(), abs=0.1)


def test_a_version_3_file_opens_with_its_adapters(small_clip):
    """It was saved with adapter number n filled with n + 1."""
    model = read_model(Path(__file__).with_name("version_3_adapted.safetensors"))
    values = [weight.unique().item() for weight in adapter_weights(model.network)]
    assert values == list(range(1, 9))


def test_stored_views_cannot_train_adapters():
    with pytest.raises(ValueError, match="need new views"):
        replace(ADAPTING, stored_views=2)


def test_a_stem_without_adapters_is_refused(tiny, drawn, tmp_path):
    with pytest.raises(ValueError, match="set adapter_rank"):
        train_network(tiny, aligned_faces(drawn[0], tiny.crop_size), ADAPTING, tmp_path, seed=0)


def test_a_rank_that_would_do_nothing_or_lose_the_adapters_is_refused(small_clip, tmp_path):
    with pytest.raises(ValueError, match="for a CLIP stem"):
        replace(small_clip, stem="vig", adapter_rank=2)
    write_model(AgeModel.fresh(replace(small_clip, adapter_rank=2)), file := tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match="have rank 2"):
        starting_model(Run("smoke", model=str(file), name="run", settings=None), Start(adapter_rank=4))
