"""How long a run is, and how its weights are updated."""

import math
from dataclasses import dataclass, fields
from typing import Any, Literal, get_args, get_origin

import torch
from timm.optim import create_optimizer_v2

# Each optimiser's name in timm (whose "sgd" is Nesterov's), and a rate and weight decay for a short run.
OPTIMIZERS = {"adamw": ("adamw", 5e-4, 0.05), "sgd": ("momentum", 0.01, 5e-4), "lars": ("lars", 1.0, 1e-6)}


def check_settings(settings: Any, **limits: tuple[float, float]) -> None:
    """Refuse a dataclass with a choice that its `Literal` does not offer, or a number outside its limits."""
    for field in fields(settings):
        value, choices = getattr(settings, field.name), get_args(field.type)
        if get_origin(field.type) is Literal and value not in choices:
            raise ValueError(f"{field.name} is {value!r}; choose one of {', '.join(choices)}.")
    for name, (low, high) in limits.items():
        if (value := getattr(settings, name)) is not None and not low <= value <= high:
            allowed = f"at least {low}" if high == math.inf else f"between {low} and {high}"
            raise ValueError(f"{name} must be {allowed}, not {value}.")


@dataclass(frozen=True)
class Schedule:
    epochs: float = 1
    batch_size: int = 64  # faces in one optimiser step, over all processes and accumulated passes
    pass_size: int = 256  # the most that one process takes at once; gradients accumulate beyond it
    optimizer: Literal["adamw", "sgd", "lars"] = "adamw"
    learning_rate: float | None = None  # None: the optimiser's usual rate
    linear_scaling: bool = False  # multiply the rate by batch_size / 256
    weight_decay: float | None = None  # None: the optimiser's usual decay
    warmup: float = 0.1  # the share of the run
    decay: Literal["cosine", "steps"] = "cosine"  # steps: ×0.1 at a half and at three quarters
    max_gradient: float | None = 5.0
    processes: int = 1
    workers: int = 0  # processes that read images for each training process
    checkpoint_minutes: float = 1
    compile: bool = False  # a transformer's blocks, which pays in a long run on a GPU

    def __post_init__(self) -> None:
        for name in ("epochs", "batch_size", "pass_size", "processes"):
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} must be above 0, not {getattr(self, name)}.")
        amounts = ("learning_rate", "weight_decay", "max_gradient", "workers")
        check_settings(self, warmup=(0, 1), **dict.fromkeys(amounts, (0, math.inf)))

    @property
    def peak_rate(self) -> float:
        rate = OPTIMIZERS[self.optimizer][1] if self.learning_rate is None else self.learning_rate
        return rate * self.batch_size / 256 if self.linear_scaling else rate

    @property
    def penalty(self) -> float:
        """The weight decay in force."""
        return OPTIMIZERS[self.optimizer][2] if self.weight_decay is None else self.weight_decay

    def rate(self, step: int, steps: int) -> float:
        """The learning rate at a step: a linear warm-up, then the decay."""
        peak = self.peak_rate
        warm = round(self.warmup * steps)
        if step < warm:
            return peak * (step + 1) / warm
        if self.decay == "steps":
            return peak * 0.1 ** ((step >= steps / 2) + (step >= steps * 3 / 4))
        return peak * (1 + math.cos(math.pi * (step - warm) / (steps - warm))) / 2

    def create_optimizer(self, module: torch.nn.Module) -> torch.optim.Optimizer:
        """timm leaves frozen weights out, and biases and norms undecayed. The loop sets the rate."""
        options: dict[str, Any] = {"lr": 0.0, "weight_decay": self.penalty, "momentum": 0.9}
        if self.optimizer == "lars":  # timm's adapts only decayed weights, so with no decay it would be SGD
            options["always_adapt"] = not self.penalty
        if self.optimizer == "adamw" and next(module.parameters()).device.type != "mps":
            options["fused"] = True
        return create_optimizer_v2(module, OPTIMIZERS[self.optimizer][0], **options)
