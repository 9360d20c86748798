from dataclasses import replace

import pytest
import timm
import torch

from mmcl_lib import load_dataset
from mmcl_lib.age.finetuning import fine_tune, split_faces
from mmcl_lib.age.model import AgeModel
from mmcl_lib.datasets import aligned_faces, write_stand_in
from mmcl_lib.experiments.finetuning import SMOKE
from mmcl_lib.graph import Architecture

TINY = Architecture(stem_depth=3, width=32, depth=1, expansion=1, neighbours=4, image_size=32)


@pytest.fixture(scope="package")
def drawn(tmp_path_factory):
    """Three tables of different drawn people: to train on, to adapt to, and to score."""
    root = tmp_path_factory.mktemp("drawn")
    return [load_dataset(write_stand_in("table", root / str(seed), 160, seed)) for seed in range(3)]


@pytest.fixture
def small_clip(monkeypatch):
    """An architecture whose download is replaced by one block of random weights, the same each time."""
    create = timm.create_model

    def without_the_hub(name, pretrained, **options):
        torch.manual_seed(0)
        return create(name, **options, depth=1, embed_dim=48, num_heads=2)

    monkeypatch.setattr(timm, "create_model", without_the_hub)
    return Architecture("clip", 1, width=32, depth=1, neighbours=2, image_size=64)


@pytest.fixture(scope="package")
def tiny(drawn, tmp_path_factory):
    """A tiny model trained on the first table."""
    torch.manual_seed(0)
    model = AgeModel.fresh(TINY)
    parts = split_faces(aligned_faces(drawn[0], model.crop_size), seed=0)
    settings = replace(SMOKE, schedule=replace(SMOKE.schedule, epochs=20))
    return fine_tune(model, parts, settings, tmp_path_factory.mktemp("run"), seed=0)
