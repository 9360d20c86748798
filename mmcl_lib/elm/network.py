"""The forward pass of a fitted ML-IELM (Eq. 19)."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

BLOCK_ROWS = 6400  # few, large blocks: NumPy's and SciPy's threads hinder each other at every change


def row_blocks(rows: np.ndarray) -> Iterator[np.ndarray]:
    """Consecutive slices of `rows`, so that memory does not grow with their number."""
    return (rows[start : start + BLOCK_ROWS] for start in range(0, max(len(rows), 1), BLOCK_ROWS))


def activate(inputs: np.ndarray, layer: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """A layer of rectified units (Eq. 16). Row 0 of `layer` holds the biases, the rest the weights."""
    biased = np.column_stack([np.ones(len(inputs), inputs.dtype), inputs])
    units = np.matmul(biased, layer.astype(inputs.dtype, copy=False), out=out)
    return np.maximum(units, 0, out=units)


@dataclass(frozen=True, eq=False)
class Hidden:
    """Everything below the output weights: the standardisation, the hidden layers and the identity link."""

    mean: np.ndarray
    scale: np.ndarray
    layers: tuple[np.ndarray, ...]  # float32 holding float16 values, each (1 + inputs, units)
    identity_link: bool

    def design(self, X: np.ndarray, dtype: type = np.float64) -> np.ndarray:
        """The matrix [1, X, H] of Eq. 20, with X standardised; [1, H] without the identity link."""
        inputs = ((X - self.mean) / self.scale).astype(dtype, copy=False)
        *earlier, last = self.layers
        design: np.ndarray = np.empty((len(X), self.columns(last.shape[1])), dtype)
        first_unit = self.columns(0)
        design[:, 0], design[:, 1:first_unit] = 1, inputs[:, : first_unit - 1]
        activate(reduce(activate, earlier, inputs), last, out=design[:, first_unit:])
        return design

    def columns(self, width: int) -> int:
        """How many leading columns of the design belong to the first `width` units of the last layer."""
        return 1 + self.identity_link * len(self.mean) + width

    def narrowed(self, width: int) -> "Hidden":
        """The same layers, with only the first `width` units of the last."""
        layers = (*self.layers[:-1], self.layers[-1][:, :width].copy())
        return Hidden(self.mean, self.scale, layers, self.identity_link)


@dataclass(frozen=True, eq=False)
class Network:
    """One draw of the hidden layers, and the output weights solved for it."""

    hidden: Hidden
    readout: np.ndarray  # (design columns, outputs); its precision is that of the forward pass

    def arrays(self) -> dict[str, np.ndarray]:
        hidden = self.hidden
        layers = {f"layer{depth}": layer.astype(np.float16) for depth, layer in enumerate(hidden.layers)}
        return {"mean": hidden.mean, "scale": hidden.scale, **layers, "readout": self.readout}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Network":
        count = sum(name.startswith("layer") for name in arrays)
        layers = tuple(arrays[f"layer{depth}"].astype(np.float32) for depth in range(count))
        identity_link = len(arrays["readout"]) > 1 + layers[-1].shape[1]
        return cls(Hidden(arrays["mean"], arrays["scale"], layers, identity_link), arrays["readout"])


def mean_output(draws: Sequence[Network], X: np.ndarray) -> np.ndarray:
    """The outputs for the rows of X, averaged over the draws: (rows, outputs)."""
    blocks = [
        np.mean([draw.hidden.design(block, draw.readout.dtype.type) @ draw.readout for draw in draws], axis=0)
        for block in row_blocks(X)
    ]
    return np.concatenate(blocks, dtype=np.float64)
