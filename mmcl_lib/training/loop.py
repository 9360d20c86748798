"""The training loop: any objective, on any device, in any number of processes."""

import os
import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from accelerate import Accelerator
from accelerate.utils import broadcast, broadcast_object_list
from timm.models.vision_transformer import Block
from torch.utils.data import DataLoader
from tqdm import tqdm

from mmcl_lib.datasets.crops import Images
from mmcl_lib.graph.hardware import best_device
from mmcl_lib.training import checkpoints
from mmcl_lib.training.accelerating import Disposable, accelerating
from mmcl_lib.training.batches import Batches, Plan
from mmcl_lib.training.objective import Objective
from mmcl_lib.training.processes import exit_with_torchrun, is_main_process, launch
from mmcl_lib.training.schedule import Schedule

CHECK_EVERY = 20  # steps between looks at the loss, each of which makes a GPU wait


def train(
    objective: Objective,
    images: Images,
    schedule: Schedule,
    folder: Path,
    seed: int = 0,
    labels: np.ndarray | None = None,
) -> pd.DataFrame:
    """Train `objective` in place, and return its scalars at each step.

    The checkpoint lies in a subfolder of `folder` that is named after the settings, data and starting
    weights. So the same call resumes a broken run or reuses a finished one, and any other starts anew.
    """
    under_torchrun = "WORLD_SIZE" in os.environ
    processes = int(os.environ.get("WORLD_SIZE", schedule.processes))
    data = Batches(
        images, np.zeros(len(images), np.float32) if labels is None else np.array(labels, np.float32)
    )
    if len(data.labels) != len(images):
        raise ValueError(f"There are {len(data.labels)} labels for {len(images)} images; give one for each.")
    plan = Plan.of(schedule, len(images), processes, seed)
    checkpoint = folder / checkpoints.run_key(objective, data, schedule, plan) / "checkpoint.pt"
    job = Job(objective, data, schedule, plan, checkpoint)
    if processes > 1 and not under_torchrun:
        device = best_device().type
        if device != "cpu" and processes > (devices := torch.accelerator.device_count()):
            raise ValueError(f"processes is {processes}, but this machine has {devices} {device} device(s).")
        launch(job.run, processes)
        state = checkpoints.load(checkpoint)
        objective.load_state_dict(state["objective"])
        history = state["history"]
    else:
        history = job.run()
    objective.eval()
    table = pd.DataFrame(history).rename_axis("step")
    return table.assign(epoch=(table.index + 1) / plan.steps_per_epoch)


@dataclass(frozen=True)
class Job:
    objective: Objective
    data: Batches
    schedule: Schedule
    plan: Plan
    checkpoint: Path

    def run(self) -> list[dict[str, float]]:
        exit_with_torchrun()
        try:
            with accelerating(self.plan.processes) as accelerator, torch.random.fork_rng(devices=[]):
                return self._run(accelerator)
        finally:
            self.objective.zero_grad()
            self.objective.cpu()

    def _run(self, accelerator: Accelerator) -> list[dict[str, float]]:
        objective = self.objective.to(accelerator.device).train()
        objective.zero_grad()
        for module in objective.modules():
            if self.schedule.compile and isinstance(module, Block):
                module.compile()
        model, optimizer = accelerator.prepare(
            Disposable(objective), self.schedule.create_optimizer(objective)
        )
        parts = {"objective": objective, "optimizer": optimizer, "scaler": accelerator.scaler}
        notes = self._resume(parts)
        history = notes["history"]
        first, steps = len(history), self.plan.steps
        batches = self._batches(accelerator, first)
        unchecked, saved_at = [], time.monotonic()

        quiet: dict[str, Any] = {} if is_main_process() else {"disable": True}
        bar = tqdm(range(first, steps), desc="Training", initial=first, total=steps, delay=1, **quiet)
        for step in bar:
            for group in optimizer.param_groups:
                group["lr"] = self.schedule.rate(step, steps)
            unchecked.append(self._step(accelerator, model, optimizer, batches))
            objective.after_step(accelerator.gather, steps)

            due = step + 1 == steps or time.monotonic() - saved_at >= 60 * self.schedule.checkpoint_minutes
            if due or len(unchecked) == CHECK_EVERY:
                history += self._checked(unchecked, len(history))
                unchecked.clear()
                bar.set_postfix(loss=history[-1]["loss"], refresh=False)
            if due:
                self._save(parts, notes)
                saved_at = time.monotonic()

        for buffer in objective.buffers():  # batch-norm statistics: every process ends with the saved ones
            broadcast(buffer)
        accelerator.wait_for_everyone()
        return history

    def _step(
        self,
        accelerator: Accelerator,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        batches: Iterator,
    ) -> dict[str, torch.Tensor]:
        """One optimiser step on the mean gradient of its passes."""
        passes, means = self.plan.passes, dict[str, torch.Tensor]()
        for turn in range(passes):
            crops, labels, seed = next(batches)
            torch.manual_seed(seed + 1)  # dropout and drop-path take no generator
            generator = torch.Generator(accelerator.device).manual_seed(seed)
            crops = crops.to(accelerator.device, non_blocking=True)
            labels = labels.to(accelerator.device, non_blocking=True)
            with accelerator.no_sync(model) if turn + 1 < passes else nullcontext():
                scalars = model(crops, labels, generator)
                accelerator.backward(scalars["loss"] / passes)
            means = {name: means.get(name, 0) + value.detach() / passes for name, value in scalars.items()}
        if self.schedule.max_gradient:
            accelerator.clip_grad_norm_(model.parameters(), self.schedule.max_gradient)
        optimizer.step()
        optimizer.zero_grad()
        return accelerator.reduce(means, "mean")

    def _batches(self, accelerator: Accelerator, first_step: int) -> Iterator:
        draws = self.plan.draws(len(self.data.images), accelerator.process_index, first_step)
        workers, pin = min(self.schedule.workers, os.cpu_count() or 1), accelerator.device.type == "cuda"
        yield from DataLoader(self.data, None, sampler=draws, num_workers=workers, pin_memory=pin)

    def _checked(self, rows: list[dict[str, torch.Tensor]], first_step: int) -> list[dict[str, float]]:
        values = [{name: value.item() for name, value in row.items()} for row in rows]
        for step, row in enumerate(values, first_step):
            if broken := [f"{name} is {value}" for name, value in row.items() if not np.isfinite(value)]:
                raise self._diverged(f"At step {step + 1}, {' and '.join(broken)}")
        return values

    def _diverged(self, cause: str) -> FloatingPointError:
        kept = f"The last good checkpoint is {self.checkpoint}." if self.checkpoint.exists() else ""
        return FloatingPointError(f"{cause}. Lower learning_rate, or set MMCL_PRECISION=fp32. {kept}".strip())

    def _save(self, parts: dict, notes: dict[str, Any]) -> None:
        if not is_main_process():
            return
        state = {name: part.state_dict() for name, part in parts.items() if part is not None}
        if not all(tensor.isfinite().all() for tensor in state["objective"].values()):
            raise self._diverged(f"After step {len(notes['history'])}, the weights are no longer finite")
        checkpoints.save(self.checkpoint, notes | state)

    def _resume(self, parts: dict) -> dict[str, Any]:
        """Load the parts, and return the rest. One process reads, as machines need not share a disk."""
        state: dict[str, Any] = {"history": []}
        if is_main_process() and self.checkpoint.exists():
            state = checkpoints.load(self.checkpoint)
            done, name = len(state["history"]), self.checkpoint.parent.name
            finished = done == self.plan.steps
            print(
                f"Reusing the finished run {name}." if finished else f"Resuming run {name} after step {done}."
            )
        (state,) = broadcast_object_list([state])
        for name, part in parts.items():
            if (saved := state.pop(name, None)) and part is not None:
                part.load_state_dict(saved)
        return state
