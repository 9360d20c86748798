"""Compare mmcl_vig_s with the ViG authors' code: are the outputs the same, and how much faster is it?

    python benchmarks/vig.py path/to/Efficient-AI-Backbones/vig_pytorch [--device cuda --batch 128]

The folder is your own copy of github.com/huawei-noah/Efficient-AI-Backbones. Both networks have the
same weights, input, precision and threads, and take turns.
"""

import argparse
import contextlib
import importlib
import io
import sys
import tempfile
import warnings
from copy import deepcopy
from pathlib import Path
from statistics import median

import timm
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.timing import take_turns, timer
from mmcl_lib.graph import for_inference, load_vig_checkpoint


def their_network(folder: Path) -> nn.Module:
    """The authors' ViG-S, randomly initialised, without its classifier."""
    sys.path.insert(0, str(folder))
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        network = importlib.import_module("vig").vig_s_224_gelu()
    network.prediction = nn.Identity()
    return network


def our_network(theirs: nn.Module) -> nn.Module:
    ours = timm.create_model("mmcl_vig_s", num_classes=0)
    with tempfile.TemporaryDirectory() as scratch:
        torch.save(theirs.state_dict(), Path(scratch, "vig.pth"))
        load_vig_checkpoint(ours, Path(scratch, "vig.pth"))
    return ours


@torch.no_grad()
def exercise(theirs: nn.Module, images: Tensor) -> None:
    """Give positions, biases and batch norms values that a wrong conversion would show."""
    theirs.pos_embed.normal_(std=0.5)
    for layer in theirs.modules():
        if isinstance(layer, nn.Conv2d | nn.BatchNorm2d):
            layer.bias.normal_(std=0.1)
        if isinstance(layer, nn.BatchNorm2d):
            layer.weight.uniform_(0.1, 0.5)
            layer.momentum = 1.0
    theirs.train()(images)


def share_graphs(theirs: nn.Module, ours: nn.Module) -> None:
    """Make each of our blocks use the neighbours that theirs found on its last run."""
    found = []
    for (grapher, _), block in zip(theirs.backbone, ours.blocks, strict=True):
        grapher.graph_conv.dilated_knn_graph.register_forward_hook(lambda *call: found.append(call[2][0]))
        block.conv.register_forward_pre_hook(lambda _, given: (given[0], found.pop(0)))


@torch.no_grad()
def parity(title: str, theirs: nn.Module, images: Tensor) -> None:
    """Print the largest difference between outputs, relative to the largest output.

    In fp32 rounding swaps neighbours that nearly tie, and a random network amplifies each swap: their
    code disagrees with itself in float64. So fp32 is also compared with both on the same graphs.
    """
    networks = [network.to(images.device).eval() for network in (deepcopy(theirs), our_network(theirs))]
    their_64, our_64 = (network.double()(images.double()) for network in networks)
    torch.backends.cudnn.allow_tf32 = False
    their_32, our_32 = (network.float()(images) for network in networks)
    share_graphs(*networks)
    their_shared, our_shared = (network(images) for network in networks)
    torch.backends.cudnn.allow_tf32 = True
    pairs = [(our_64, their_64), (our_shared, their_shared), (our_32, their_32), (their_32, their_64)]
    gaps = [((a - b).abs().max() / b.abs().max()).item() for a, b in pairs]
    print(f"{title:<22}" + "".join(f"{gap:>20.1e}" for gap in gaps))
    if not (gaps[0] < 1e-4 and gaps[1] < 1e-4):
        sys.exit("The two networks differ.")


class Trial:
    """One network doing one kind of step."""

    def __init__(self, network: nn.Module, images: Tensor, training: bool, bf16: bool) -> None:
        self.network = deepcopy(network).to(images.device).train(training)
        self.optimiser = torch.optim.AdamW(self.network.parameters(), lr=1e-4)
        self.images, self.bf16 = images, bf16

    def step(self) -> None:
        autocast = torch.autocast(self.images.device.type, torch.bfloat16, enabled=self.bf16)
        with torch.set_grad_enabled(self.network.training), autocast:
            features = self.network(self.images)
        if self.network.training:
            features.float().square().mean().backward()
            self.optimiser.step()
            self.optimiser.zero_grad()

    def gpu_megabytes(self) -> float:
        """A step's peak, on top of the weights and the optimiser's state."""
        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_allocated()
        self.step()
        return (torch.cuda.max_memory_allocated() - held) / 1e6


def race(title: str, theirs: Trial, ours: Trial, rounds: int) -> None:
    slow, fast = take_turns([timer(theirs.step), timer(ours.step)], rounds, warm=True)
    rates = "".join(f"{len(ours.images) / median(seconds):>10.1f}" for seconds in (slow, fast))
    ratios, memory = slow / fast, ""
    if ours.images.is_cuda:
        memory = f"   peak MB {theirs.gpu_megabytes():,.0f} against {ours.gpu_megabytes():,.0f}"
    print(f"{title:<22}{rates}   {median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f}){memory}")


@torch.no_grad()
def share_of_limit(ours: nn.Module, images: Tensor, rounds: int) -> None:
    """Print the frozen encoder's arithmetic a second in bf16, against that of a large matrix product."""
    ours = deepcopy(ours).to(images.device).eval()
    with FlopCounterMode(display=False) as counter:
        deepcopy(ours).double()(images.double())  # float64 takes no short cut that the counter cannot see
    square = images.new_empty(4096, 4096).normal_().bfloat16()
    timers = [timer(for_inference(ours).bfloat16(), images), timer(torch.mm, square, square)]
    encoder, product = take_turns(timers, rounds, warm=True)
    rate, limit = counter.get_total_flops() / encoder / 1e9, 2 * len(square) ** 3 / product / 1e9
    shares = rate / limit
    print(f"\nFrozen, in bf16, {hardware(images)}: {len(images) / median(encoder):.1f} images a second")
    print(f"GFLOP a second: {median(rate):,.0f}, against {median(limit):,.0f} in one large matrix product")
    print(f"Share of that limit: {median(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})")


def hardware(images: Tensor) -> str:
    return torch.cuda.get_device_name() if images.is_cuda else f"threads: {torch.get_num_threads()}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="the authors' vig_pytorch folder")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    if not (given.folder / "vig.py").is_file():
        parser.error(f"{given.folder} has no vig.py; give the authors' vig_pytorch folder.")

    torch.manual_seed(0)
    images = torch.randn(given.batch, 3, 224, 224, device=given.device)
    theirs = their_network(given.folder).to(given.device)
    columns = ["float64", "fp32, same graphs", "fp32, own graphs", "theirs, fp32 to 64"]
    print(f"{'Relative difference':<22}" + "".join(f"{column:>20}" for column in columns))
    parity("as initialised", theirs, images[:2])
    exercise(theirs, images[:2])
    parity("with statistics", theirs, images[:2])

    print(f"\nBatch {given.batch}, {hardware(images)}, torch {torch.__version__}")
    print(f"{'Images a second':<22}{'theirs':>10}{'ours':>10}   median ratio (range)")
    ours = our_network(theirs)
    for training in (False, True):
        for bf16 in (False, True):
            title = f"{'training' if training else 'inference'} {'bf16' if bf16 else 'fp32'}"
            race(
                title,
                Trial(theirs, images, training, bf16),
                Trial(ours, images, training, bf16),
                given.rounds,
            )
    share_of_limit(ours, images, 6 * given.rounds)  # these rounds are short, and noisier
    if not images.is_cuda and torch.get_num_threads() > 1:
        torch.set_num_threads(1)
        share_of_limit(ours, images, 6 * given.rounds)


if __name__ == "__main__":
    main()
