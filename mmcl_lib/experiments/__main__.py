"""A training stage from a shell, alone or under torchrun, with the parameters of its notebook.

torchrun --nproc-per-node 8 -m mmcl_lib.experiments pretrain profile=paper
"""

import argparse
import contextlib
import sys
from typing import Any

import torch

from mmcl_lib.age.estimator import AgeEstimator
from mmcl_lib.age.finetuning import fit_head
from mmcl_lib.experiments import finetuning, pretraining
from mmcl_lib.experiments.notebook import Parameters, Run, begin
from mmcl_lib.experiments.parameters import check_names, flatten
from mmcl_lib.experiments.saving import save_model
from mmcl_lib.experiments.starting import require_earlier_stages, starting_model
from mmcl_lib.training.processes import exit_with_torchrun, is_main_process


def pretrain(run: Run[pretraining.Pretraining]) -> None:
    model = starting_model(run, run.settings.start)
    model = pretraining.pretrain(run, model, pretraining.load_data(run, model.crop_size)).model
    if is_main_process():
        save_model(model, run.folder / "encoder.safetensors")


def finetune(run: Run[finetuning.Supervised]) -> None:
    model = starting_model(run, run.settings.start)
    require_earlier_stages(run, model, imdb_wiki=False)
    table, file = finetuning.load_table(run), run.folder / "model.safetensors"
    if finetuning.is_quick(run, model):
        if is_main_process():
            save_model(AgeEstimator(model).fit(table, seed=run.seed).model, file)
        return
    parts = finetuning.load_parts(run, table, model.crop_size)
    model, _ = finetuning.supervise(run, model, parts)
    if is_main_process():
        save_model(fit_head(model, parts, run.settings.tuning, run.seed)[0], file)


def main() -> None:
    stages: dict[str, tuple[Any, Any]] = {
        "pretrain": (pretrain, pretraining.PROFILES),
        "finetune": (finetune, finetuning.PROFILES),
    }
    parser = argparse.ArgumentParser(prog="python -m mmcl_lib.experiments", description=__doc__)
    parser.add_argument("stage", choices=stages)
    parser.add_argument(
        "parameters", nargs="*", metavar="name=value", type=lambda pair: pair.partition("=")[::2]
    )
    arguments = parser.parse_args()
    stage, profiles = stages[arguments.stage]
    given = dict(arguments.parameters)
    check_names(given, flatten(Parameters()) | flatten(profiles["cpu"]))
    exit_with_torchrun()
    with contextlib.redirect_stdout(sys.stdout if is_main_process() else None):
        run = begin(arguments.stage, given, profiles)
        stage(run)
        print(f"Saved in {run.folder}.")
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
