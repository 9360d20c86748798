"""What the loop needs from anything that it trains."""

from collections.abc import Callable

from torch import Generator, Tensor, nn


class Objective(nn.Module):
    """Networks and their loss. Put in `extra_repr` whatever makes one run differ from another.

    `fingerprint.describe` turns a function, such as a loss, into text for it.
    """

    def forward(self, crops: Tensor, labels: Tensor, generator: Generator) -> dict[str, Tensor]:
        """From uint8 crops (batch, side, side, 3) to `"loss"`, and any other scalars worth plotting."""
        raise NotImplementedError

    def after_step(self, gather: Callable[[Tensor], Tensor], steps: int) -> None:
        """Called after each of the run's `steps` optimiser steps; `gather` joins the processes' rows."""
