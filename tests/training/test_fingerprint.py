"""An edit anywhere in a user's loss must show; running the same cell again must not."""

import pytest

from mmcl_lib.training.fingerprint import describe

CELL = """
import functools, numpy, torch
from dataclasses import dataclass

SCALE, OPTIONS, TABLE, ARRAY, mean = 2, {"power": 3}, torch.arange(5000.0), numpy.zeros(5000), "unused"

@dataclass
class Margin:
    width: float
    def __call__(self, x):
        return (x - self.width).relu()

def deepest(x, times=4):
    return deepest(x, times - 1) + 5 if times else x

@torch.no_grad()
def helper(x):
    return deepest(x) + sum(SCALE * part for part in x)

def weighted(weight):
    return lambda x: weight * x

margin, scaled, clamp, layer = Margin(0.25), weighted(6), functools.partial(max, 7), torch.nn.Softplus(8)

def loss(x, *, floor=9):
    y = torch.sin(x).mean() + helper(x) ** OPTIONS["power"] + TABLE[0] + ARRAY[0]
    return layer(clamp(scaled(margin(y)))) - floor
"""


def run(cell):
    namespace = {"__name__": "__main__"}
    exec(cell, namespace)
    return namespace["loss"]


@pytest.mark.parametrize(
    "edit",
    [
        ("- floor", "+ floor"),
        ("sin", "cos"),
        ("floor=9", "floor=1"),
        ("= 2,", "= 1,"),
        (": 3}", ": 1}"),
        ("times=4", "times=1"),
        ("+ 5", "+ 1"),
        ("weighted(6)", "weighted(1)"),
        ("max, 7", "max, 1"),
        ("Softplus(8)", "Softplus(1)"),
        ("0.25", "0.5"),
        ("relu", "abs"),
        ("def loss", "TABLE[2500] = 0\ndef loss"),
        ("def loss", "ARRAY[2500] = 1\ndef loss"),
    ],
    ids=lambda edit: edit[1],
)
def test_an_edit_changes_the_description(edit):
    assert describe(run(CELL.replace(*edit))) != describe(run(CELL))


@pytest.mark.parametrize(
    "edit", [("", ""), ("= 2,", "= 2.0,"), ("def loss", "\n# why\ndef loss"), ("unused", "x")]
)
def test_what_cannot_change_the_loss_keeps_the_description(edit):
    first, second = run(CELL), run(CELL.replace(*edit))
    assert describe(first) == describe(second)
