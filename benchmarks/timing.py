"""The one way in which contestants are timed: in turns, so that a busy moment slows them all."""

import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

Timer = Callable[[], float]  # does the work once, and returns its seconds


def clock() -> float:
    """The time, once a GPU has done all that it was given."""
    torch = sys.modules.get("torch")
    if torch and torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return time.perf_counter()


def timer(work: Callable[..., Any], *arguments: Any) -> Timer:
    def timed() -> float:
        start = clock()
        work(*arguments)
        return clock() - start

    return timed


def take_turns(timers: Iterable[Timer], rounds: int, warm: bool = False) -> np.ndarray:
    """Seconds, (contestants, rounds). With `warm`, each first has a turn that does not count."""
    timers = list(timers)
    return np.array([[one() for one in timers] for _ in range(warm + rounds)])[warm:].T
