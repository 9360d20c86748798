"""The loop in one process: its arithmetic, what makes a run the same run, and how it fails."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from mmcl_lib.age.network import AgeNetwork
from mmcl_lib.age.objective import AgeObjective, Supervision
from mmcl_lib.datasets import FolderImages
from mmcl_lib.graph import Architecture, GraphEncoder
from mmcl_lib.mmcl.objective import MMCL, MMCLSettings, joint_loss
from mmcl_lib.training import checkpoints
from mmcl_lib.training.augmentation import Augmentation
from mmcl_lib.training.loop import train
from mmcl_lib.training.objective import Objective
from mmcl_lib.training.schedule import OPTIMIZERS, Schedule

SCHEDULE = Schedule(epochs=2, batch_size=16, checkpoint_minutes=0)  # 6 steps
FORMAT_1 = Path(__file__).with_name("format_1.checkpoint")


class Line(Objective):
    """Least squares on each picture's mean colour: no batch norm, and nothing random."""

    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 1)
        self.layer.load_state_dict({"weight": torch.tensor([[0.5, -0.25, 1.0]]), "bias": torch.zeros(1)})

    def forward(self, crops, labels, generator):
        return {"loss": F.mse_loss(self.layer(crops.float().mean((1, 2)) / 255)[:, 0].float(), labels / 80)}


def encoder():
    torch.manual_seed(0)
    return GraphEncoder(Architecture("vig", 2, 16, 2, 1, 3, image_size=16, drop_path=0.2))


def fit(objective, pictures, folder, seed=0, **changes):
    return train(
        objective, pictures, replace(SCHEDULE, **changes), folder, seed, pictures.table.age.to_numpy()
    )


def at_pass(number, objective, change):
    """Put `change(scalars)` in place of the scalars of one forward pass."""
    passes = iter(range(1, 999))
    objective.register_forward_hook(
        lambda _, __, scalars: change(scalars) if next(passes) == number else None
    )
    return objective


def interrupt(_):
    raise KeyboardInterrupt


def assert_equal(objective, other):
    torch.testing.assert_close(objective.state_dict(), other.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("pass_size", [48, 24, 8, 1])
def test_accumulation_gives_the_large_batchs_gradient(pass_size, pictures, tmp_path):
    objective, settings = Line(), {"learning_rate": 1, "weight_decay": 0, "warmup": 0, "max_gradient": None}
    history = fit(
        objective,
        pictures,
        tmp_path,
        epochs=1,
        batch_size=48,
        pass_size=pass_size,
        optimizer="sgd",
        **settings,
    )
    design, start = np.c_[pictures[:].mean(axis=(1, 2)) / 255, np.ones(48)], np.array([0.5, -0.25, 1, 0])
    errors = design @ start - pictures.table.age.to_numpy() / 80
    after = torch.nn.utils.parameters_to_vector(objective.parameters()).detach().numpy()
    np.testing.assert_allclose(start - after, 2 * errors @ design / 48, atol=1e-6)
    assert history.loss.tolist() == pytest.approx([(errors**2).mean()], rel=1e-5)


def test_a_long_gradient_is_clipped(pictures, tmp_path):
    objective, settings = Line(), {"learning_rate": 1, "weight_decay": 0, "warmup": 0, "max_gradient": 0.01}
    fit(objective, pictures, tmp_path, epochs=1, batch_size=48, optimizer="sgd", **settings)
    after, before = (torch.nn.utils.parameters_to_vector(line.parameters()) for line in (objective, Line()))
    assert (after - before).norm().item() == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_each_optimizer_lowers_the_loss_at_its_usual_rate(optimizer, pictures, tmp_path):
    objective = AgeObjective(AgeNetwork(encoder()), Supervision(Augmentation()))
    history = fit(objective, pictures, tmp_path, epochs=12, optimizer=optimizer, checkpoint_minutes=9)
    assert history.loss[-6:].mean() < history.loss[:6].mean() - 0.3
    assert history.epoch.iloc[[2, -1]].tolist() == [1, 12]


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_an_interrupted_run_ends_as_an_unbroken_one(optimizer, pictures, tmp_path, capsys):
    unbroken, broken, resumed = (MMCL(encoder(), MMCLSettings(), 48) for _ in range(3))
    expected = fit(unbroken, pictures, tmp_path / "unbroken", optimizer=optimizer, pass_size=8)
    with pytest.raises(KeyboardInterrupt):
        fit(at_pass(10, broken, interrupt), pictures, tmp_path, optimizer=optimizer, pass_size=8)
    assert fit(resumed, pictures, tmp_path, optimizer=optimizer, pass_size=8).equals(expected)
    assert "after step 4" in capsys.readouterr().out
    assert_equal(resumed, unbroken)


def test_each_run_has_its_own_precision_and_leaves_no_trace(pictures, tmp_path, monkeypatch):
    objective, seen, random_state = Line(), [], torch.get_rng_state()
    objective.layer.register_forward_hook(lambda _, __, output: seen.append(output.dtype))
    for precision in ("fp32", "bf16", "fp32", "bf16"):
        monkeypatch.setenv("MMCL_PRECISION", precision)
        fit(objective, pictures, tmp_path, epochs=1, batch_size=48)
    objective(torch.tensor(pictures[:2]), torch.zeros(2), None)
    assert seen == [torch.float32, torch.bfloat16] * 2 + [torch.float32]
    assert torch.equal(torch.get_rng_state(), random_state)
    assert not objective.training


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda loss: loss * np.nan, "At step 4, loss is nan"),
        (lambda loss: loss + np.inf, "At step 4, loss is inf"),
        (lambda loss: loss + (0 * loss).sqrt(), "After step 4, the weights are no longer finite"),
    ],
)
def test_divergence_ends_the_run_and_keeps_the_last_good_checkpoint(spoil, cause, pictures, tmp_path, capsys):
    with pytest.raises(FloatingPointError, match=cause) as error:
        fit(at_pass(4, Line(), lambda scalars: {"loss": spoil(scalars["loss"])}), pictures, tmp_path)
    (checkpoint,) = tmp_path.glob("*/*")
    assert str(checkpoint) in str(error.value)
    assert fit(Line(), pictures, tmp_path).equals(fit(Line(), pictures, tmp_path / "unbroken"))
    assert "after step 3" in capsys.readouterr().out


def test_divergence_is_noticed_long_before_the_next_checkpoint(pictures, tmp_path):
    objective = at_pass(21, at_pass(2, Line(), lambda scalars: {"loss": scalars["loss"] * np.nan}), interrupt)
    with pytest.raises(FloatingPointError, match="At step 2"):
        fit(objective, pictures, tmp_path, epochs=100, checkpoint_minutes=60)
    assert not list(tmp_path.iterdir())


def test_equal_settings_reuse_the_run(pictures, tmp_path, capsys):
    first, again = (
        MMCL(encoder(), MMCLSettings(gamma=gamma, mu=mu), 48)
        for gamma, mu in [(2, 0.5), (2.0, np.float64(0.5))]
    )
    history = fit(first, pictures, tmp_path, epochs=2, max_gradient=5)
    shutil.copytree(Path(pictures.table.path[0]).parent, tmp_path / "moved")
    moved = pictures.table.assign(
        path=[str(tmp_path / "moved" / Path(path).name) for path in pictures.table.path]
    )
    same = {"epochs": 2.0, "max_gradient": 5.0, "learning_rate": OPTIMIZERS["adamw"][1], "pass_size": 99}
    same |= {"workers": 3, "checkpoint_minutes": 7}
    assert fit(at_pass(1, again, interrupt), FolderImages(moved, 24), tmp_path, **same).equals(history)
    assert "Reusing the finished run" in capsys.readouterr().out
    assert_equal(again, first)


def test_other_settings_data_or_weights_start_a_new_run(pictures, tmp_path, capsys):
    shifted, frozen, dropping, dropping_more = Line(), Line(), Line(), Line()
    shifted.layer.bias.data += 1e-6
    frozen.layer.bias.requires_grad = False
    dropping.dropout, dropping_more.dropout = torch.nn.Dropout(0.1), torch.nn.Dropout(0.2)
    for objective in (Line(), shifted, frozen, dropping, dropping_more):
        fit(objective, pictures, tmp_path)
    changes = {
        "epochs": 1,
        "batch_size": 8,
        "pass_size": 8,
        "optimizer": "sgd",
        "learning_rate": 0.1,
        "seed": 1,
    }
    changes |= {"linear_scaling": True, "weight_decay": 0, "warmup": 0.5, "decay": "steps", "max_gradient": 1}
    for name, value in changes.items():
        fit(Line(), pictures, tmp_path, **{name: value})
    table = pictures.table
    swapped = table.path.to_numpy()[[0, 2, 1, *range(3, 48)]]
    digests = [table.assign(digest=np.arange(48, dtype=np.uint64) + np.uint64(2**63 + one)) for one in (0, 1)]
    for other in (table.assign(age=table.age + 1), table.assign(path=swapped), *digests):
        fit(Line(), FolderImages(other, 24), tmp_path)
    fit(Line(), FolderImages(table, 20), tmp_path)
    for settings, loss in [
        ({}, joint_loss),
        ({"mu": 0.05}, joint_loss),
        ({}, lambda *given: joint_loss(*given)),
    ]:
        fit(MMCL(encoder(), MMCLSettings(**settings), 48, loss), pictures, tmp_path, epochs=0.1)
    assert not capsys.readouterr().out
    assert len(list(tmp_path.iterdir())) == 5 + 11 + 5 + 3


def test_a_photo_replaced_under_its_own_name_starts_a_new_run(pictures, tmp_path):
    paths = [shutil.copy(path, tmp_path) for path in pictures.table.path]
    own = FolderImages(pictures.table.assign(path=paths), 24)
    fit(Line(), own, tmp_path / "runs")
    Path(paths[5]).write_bytes(Path(paths[6]).read_bytes() + b"\0" * 99)
    fit(Line(), own, tmp_path / "runs")
    assert len(list((tmp_path / "runs").iterdir())) == 2


def test_a_run_that_began_under_other_source_says_so_every_time(pictures, tmp_path, monkeypatch):
    with pytest.raises(KeyboardInterrupt):
        fit(at_pass(3, Line(), interrupt), pictures, tmp_path)
    monkeypatch.setattr(checkpoints, "_source", lambda: "edited")
    for _ in range(2):
        with pytest.warns(UserWarning, match="mmcl_lib has changed"):
            fit(Line(), pictures, tmp_path)


def test_a_damaged_or_newer_checkpoint_is_named(pictures, tmp_path):
    fit(Line(), pictures, tmp_path)
    (checkpoint,) = tmp_path.glob("*/*")
    whole = checkpoint.read_bytes()
    for damaged in (b"", whole[:100], whole[:-100]):
        checkpoint.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"checkpoint\.pt is damaged"):
            fit(Line(), pictures, tmp_path)
    torch.save({"format": checkpoints.FORMAT + 1}, checkpoint)
    with pytest.raises(ValueError, match="newer release"):
        fit(Line(), pictures, tmp_path)


def test_labels_must_match_the_images(pictures, tmp_path):
    with pytest.raises(ValueError, match="49 labels for 48 images"):
        train(Line(), pictures, SCHEDULE, tmp_path, labels=np.zeros(49))


def fit_one_picture(objective, folder):
    """Eight copies of one plain picture, so that nothing depends on NumPy's random numbers."""
    Image.new("RGB", (2, 2), (200, 90, 40)).save(folder / "plain.png")
    table = pd.DataFrame({"path": [str(folder / "plain.png")] * 8, "age": 40})
    return fit(objective, FolderImages(table, 2), folder, epochs=6, learning_rate=0.05)


@pytest.mark.filterwarnings("ignore:mmcl_lib has changed")
def test_a_checkpoint_of_format_1_still_resumes(tmp_path, capsys):
    """The file is this very run after 3 of its 6 steps. It is never to be written again."""
    unbroken, resumed = Line(), Line()
    expected = fit_one_picture(unbroken, tmp_path)
    shutil.copy(FORMAT_1, next(tmp_path.glob("*/checkpoint.pt")))
    pd.testing.assert_frame_equal(fit_one_picture(resumed, tmp_path), expected, rtol=1e-4)
    assert "after step 3" in capsys.readouterr().out
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict())


def test_an_encoders_run_keeps_the_name_under_which_its_checkpoints_were_saved(tmp_path):
    """A new child module, even one without weights, would rename every run and so start it anew."""
    objective = AgeObjective(AgeNetwork(encoder()), Supervision())
    for weight in objective.parameters():
        torch.nn.init.constant_(weight, 0.125)
    fit_one_picture(objective, tmp_path)
    assert next(tmp_path.glob("*/checkpoint.pt")).parent.name == "87aa7310e1c9"
