from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import wasserstein_distance

from mmcl_lib import AgeEstimator
from mmcl_lib.age.batching import read_faces
from mmcl_lib.age.finetuning import fine_tune, fit_head, split_faces, train_network
from mmcl_lib.age.network import Reader
from mmcl_lib.age.objective import AgeObjective, Supervision, disagreement
from mmcl_lib.age.teaching import TRAITS, blend, traits_of
from mmcl_lib.datasets import aligned_faces
from mmcl_lib.experiments.finetuning import SMOKE
from mmcl_lib.training.augmentation import Augmentation
from mmcl_lib.training.schedule import Schedule


def test_a_trained_model_beats_the_constant_guess_on_new_people(tiny, drawn):
    guess = (drawn[2].age - drawn[0].age.median()).abs().mean()
    assert AgeEstimator(tiny).evaluate(drawn[2]).mae < 0.3 * guess


@pytest.mark.parametrize(
    "sides",
    [None, ["train", "train", "test"], ["train", "valid", "test"], ["train", "tune"], ["training", "val"]],
)
def test_no_person_is_in_two_parts_and_no_test_face_in_any(drawn, sides):
    table = drawn[0]
    if sides:
        table = table.assign(split=np.array(sides)[table.person.factorize()[0] % len(sides)])
    people = [set(part.table.person) for part in split_faces(aligned_faces(table, 36), seed=0)]
    usable = table[table.split != "test"] if sides else table
    assert all(people) and sum(map(len, people)) == len(set.union(*people))
    assert set.union(*people) == set(usable.person)


def test_a_pupil_that_is_its_own_teacher_has_nothing_to_learn_whatever_the_labels(tiny, drawn):
    crops = torch.from_numpy(aligned_faces(drawn[0], tiny.crop_size)[:8])
    errors = []
    for teaching in (1.0, 0.0):
        how = Supervision(Augmentation(shift=0, mirror=False), teaching=teaching)
        objective = AgeObjective(tiny.network, how, deepcopy(tiny.network)).eval()
        errors.append(objective(crops, torch.full((8,), 120.0), torch.Generator().manual_seed(0))["error"])
    assert errors[0] < 1e-3 and errors[1] > 10


def test_disagreement_is_the_earth_movers_distance_between_a_faces_two_answers():
    logits, years = 3 * torch.randn(6, 121, generator=torch.Generator().manual_seed(0)), np.arange(121)
    chances = logits.softmax(dim=1).numpy()
    expected = np.mean([wasserstein_distance(years, years, chances[i], chances[i + 3]) for i in range(3)])
    assert disagreement(logits).item() == pytest.approx(expected, rel=1e-4)


def test_steadiness_costs_only_where_two_views_of_a_face_differ(tiny, drawn):
    crops = torch.from_numpy(aligned_faces(drawn[0], tiny.crop_size)[:8])
    ages = torch.tensor(drawn[0].age[:8].to_numpy(np.float32))

    def scalars(views, steadiness):
        objective = AgeObjective(tiny.network, Supervision(views, steadiness=steadiness)).eval()
        return objective(crops, ages, torch.Generator().manual_seed(0))

    assert scalars(Augmentation(shift=0, mirror=False), 1)["disagreement"] < 1e-3
    light, heavy = scalars(Augmentation(), 1), scalars(Augmentation(), 3)
    assert light["disagreement"] > 0.01
    assert (heavy["loss"] - light["loss"]).item() == pytest.approx(2 * light["disagreement"].item(), abs=1e-4)


def test_a_teachers_stored_ages_take_the_place_of_wrong_labels(tiny, drawn, tmp_path):
    faces = aligned_faces(drawn[0].assign(age=110.0), tiny.crop_size)
    errors = []
    for teaching in (1.0, 0.0):
        settings = replace(SMOKE, supervision=Supervision(teaching=teaching), live_teacher=False)
        pupil, _ = train_network(tiny, faces, settings, tmp_path, seed=0, teacher=tiny)
        errors.append(np.abs(read_faces(Reader(pupil.network), faces).median - drawn[0].age).mean())
    assert errors[0] < 10 < errors[1]


def test_traits_are_uncorrelated_and_of_unit_variance():
    rng = np.random.default_rng(0)
    features = (rng.normal(size=(500, 64)) @ rng.normal(size=(64, 64)) + 7).astype(np.float32)
    traits = traits_of(features)(torch.from_numpy(features)).numpy()
    assert traits.mean(axis=0) == pytest.approx(np.zeros(TRAITS), abs=1e-4)
    assert np.cov(traits.T) == pytest.approx(np.eye(TRAITS), abs=1e-3)


def test_a_blend_lies_between_a_face_and_one_that_is_nearer_in_age_than_chance():
    generator = torch.Generator().manual_seed(0)
    ages = torch.randperm(200, generator=generator) / 2
    crops = (2 * ages).byte().view(-1, 1, 1, 1).expand(-1, 16, 16, 3)
    mixed, blended = blend(crops, ages, 0.7, generator)
    change = (mixed - crops).flatten(1) / 2
    assert 0.6 < blended.float().mean() < 0.8 and not change[~blended].any()
    assert ((change >= 0).all(dim=1) | (change <= 0).all(dim=1)).all()
    assert 1 < change[blended].abs().amax(dim=1).mean() < 25  # random pairs are 33 years apart


@pytest.mark.parametrize("live", [False, True])
def test_a_pupil_learns_to_predict_its_teachers_traits(tiny, drawn, tmp_path, live):
    faces = aligned_faces(drawn[0], tiny.crop_size)
    how, schedule = (
        Supervision(Augmentation(shift=0, mirror=False), imitation=5),
        Schedule(10, 16, learning_rate=0.01),
    )
    settings = replace(SMOKE, schedule=schedule, supervision=how, live_teacher=live)
    _, history = train_network(tiny, faces, settings, tmp_path, seed=0, teacher=tiny)
    unexplained = TRAITS * history.imitation[-10:].mean()  # over an epoch; each of 32 directions starts at 1
    assert unexplained < 30
    with pytest.raises(ValueError, match="imitation needs a teacher"):
        train_network(tiny, faces, settings, tmp_path, seed=0)


def test_a_head_fitted_to_the_networks_ages_is_deaf_to_the_training_labels(tiny, drawn):
    parts = split_faces(aligned_faces(drawn[0], tiny.crop_size), seed=0)
    parts.train.table["age"] = 110.0
    errors = [
        fit_head(tiny, parts, replace(SMOKE, head_target=target), seed=0)[1].mae.min()
        for target in ("network", "labels")
    ]
    assert errors[0] < 10 < errors[1]


def test_head_only_leaves_the_network_as_it_is(tiny, drawn, tmp_path):
    faces, before = aligned_faces(drawn[0], tiny.crop_size), deepcopy(tiny.network.state_dict())
    model, history = train_network(tiny, faces, replace(SMOKE, head_only=True), tmp_path, seed=0)
    assert history.empty and model.answering is None
    assert all(tensor.equal(before[name]) for name, tensor in model.network.state_dict().items())


def test_a_head_fitted_alone_counts_its_training_faces_as_seen(tiny, drawn, tmp_path):
    parts = split_faces(aligned_faces(drawn[1], tiny.crop_size), seed=0)
    assert not tiny.has_seen(parts.train.table).any()
    model = fine_tune(tiny, parts, replace(SMOKE, head_only=True), tmp_path, seed=0)
    assert all(model.has_seen(part.table).all() for part in parts)


@pytest.mark.parametrize("fixed", [False, True])
def test_fixed_norms_keep_their_statistics_while_the_weights_learn(tiny, drawn, tmp_path, fixed):
    settings = replace(SMOKE, supervision=Supervision(fixed_norms=fixed))
    trained, _ = train_network(tiny, aligned_faces(drawn[1], tiny.crop_size), settings, tmp_path, seed=0)
    old, new = tiny.network.state_dict(), trained.network.state_dict()
    changed = {name.rpartition(".")[2] for name in old if not torch.equal(old[name], new[name])}
    assert "weight" in changed
    assert changed.isdisjoint({"running_mean", "running_var"}) == fixed


def test_a_teacher_with_nothing_to_teach_is_refused(tiny, drawn, tmp_path):
    faces = aligned_faces(drawn[0], tiny.crop_size)
    with pytest.raises(ValueError, match="nothing can be taught"):
        train_network(tiny, faces, replace(SMOKE, head_only=True), tmp_path, seed=0, teacher=tiny)
