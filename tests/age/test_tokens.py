"""Stored tokens, with CLIP replaced by one block of random weights."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from mmcl_lib import AgeEstimator
from mmcl_lib.age import tokens as storing
from mmcl_lib.age.batching import read_faces
from mmcl_lib.age.finetuning import fine_tune, opinions, split_faces
from mmcl_lib.age.model import AgeModel
from mmcl_lib.age.network import Reader
from mmcl_lib.age.tokens import read_tokens, stored_tokens
from mmcl_lib.datasets import aligned_faces
from mmcl_lib.experiments.finetuning import SMOKE
from mmcl_lib.graph.stems import ClipStem
from mmcl_lib.training.augmentation import PHOTOS


@pytest.fixture
def frozen(small_clip, monkeypatch, tmp_path):
    monkeypatch.setattr(storing, "cache_root", lambda: tmp_path)
    monkeypatch.setattr(storing, "SHARD_FACES", 16)
    monkeypatch.setenv("MMCL_PRECISION", "fp32")
    torch.manual_seed(0)
    return AgeModel.fresh(small_clip)


def test_the_first_view_reads_as_the_face_does_and_the_second_differs(frozen, drawn):
    faces, reader = aligned_faces(drawn[0][:40], frozen.crop_size), Reader(frozen.network)
    tokens, expected = stored_tokens(frozen.network, faces, 2, PHOTOS), read_faces(reader, faces)
    centre, augmented = np.split(read_tokens(reader, tokens).features, 2)
    assert tokens.table.path.tolist() == 2 * faces.table.path.tolist()
    assert np.array_equal(tokens[41], tokens[[3, 41]][1])
    assert centre == pytest.approx(expected.features, abs=2e-3)
    assert np.abs(augmented - centre).max(axis=1).min() > 0.01
    assert opinions(frozen, aligned_faces(drawn[0][:40], 36)).median == pytest.approx(
        expected.median, abs=0.05
    )


def test_the_stored_centre_and_wide_views_are_those_of_a_prediction(frozen, drawn):
    faces, reader = aligned_faces(drawn[0][:20], frozen.crop_size), Reader(frozen.network, "wide")
    tokens = replace(SMOKE, stored_views=3, test_crops="wide").tokens(frozen.network, faces)
    centre, _, wide = np.split(read_tokens(reader, tokens).features, 3)
    assert (centre + wide) / 2 == pytest.approx(read_faces(reader, faces).features, abs=2e-3)
    assert np.abs(wide - centre).max(axis=1).min() > 0.01


def test_the_stem_sees_only_what_the_cache_lacks(frozen, drawn, monkeypatch):
    faces, seen, compute = aligned_faces(drawn[0][:40], frozen.crop_size), [], ClipStem.tokens
    monkeypatch.setattr(ClipStem, "tokens", lambda stem, views: seen.extend(views) or compute(stem, views))
    for views, how, total in [
        (1, PHOTOS, 1),
        (2, PHOTOS, 2),
        (2, PHOTOS, 2),
        (2, replace(PHOTOS, turn=3), 3),
    ]:
        stored_tokens(frozen.network, faces, views, how)
        assert len(seen) == total * len(faces)


def test_a_model_trained_on_tokens_beats_the_constant_guess_on_photos(frozen, drawn, tmp_path):
    parts = split_faces(aligned_faces(drawn[0], frozen.crop_size), seed=0)
    model = fine_tune(frozen, parts, replace(SMOKE, stored_views=3), tmp_path, seed=0)
    guess = (drawn[2].age - drawn[0].age.median()).abs().mean()
    assert AgeEstimator(model).evaluate(drawn[2]).mae < 0.7 * guess


def test_a_stem_that_learns_is_refused(tiny, drawn):
    with pytest.raises(ValueError, match="Use mmcl_clip"):
        stored_tokens(tiny.network, aligned_faces(drawn[0], tiny.crop_size), 1, None)
