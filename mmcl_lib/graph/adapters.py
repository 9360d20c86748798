"""Low-rank adapters (LoRA, Hu et al. 2022): a small, learnable correction to each frozen linear layer."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Adapted(nn.Module):
    """A linear layer whose weight has `up @ down` added to it. It starts as the layer itself."""

    def __init__(self, layer: nn.Linear, rank: int) -> None:
        super().__init__()
        self.layer = layer
        down = nn.Linear(layer.in_features, rank).weight
        self.adapter = nn.ParameterDict({"down": down, "up": torch.zeros(layer.out_features, rank)})

    def forward(self, inputs: Tensor) -> Tensor:
        return self.layer(inputs) + F.linear(F.linear(inputs, self.adapter["down"]), self.adapter["up"])

    @torch.no_grad()
    def merge(self) -> nn.Linear:
        """Add the correction to the layer for good, so that it costs nothing."""
        self.layer.weight += self.adapter["up"] @ self.adapter["down"]
        return self.layer


def add_adapters(network: nn.Module, rank: int) -> None:
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.Linear):
            network.set_submodule(name, Adapted(layer, rank))


def merge_adapters(network: nn.Module) -> None:
    for name, layer in list(network.named_modules()):
        if isinstance(layer, Adapted):
            network.set_submodule(name, layer.merge())


def adapter_weights(network: nn.Module) -> list[nn.Parameter]:
    adapted = (layer for layer in network.modules() if isinstance(layer, Adapted))
    return [weight for layer in adapted for weight in layer.adapter.parameters()]
