"""The model that a notebook starts from."""

from dataclasses import asdict, dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import torch

from mmcl_lib.age.finetuning import HEAD_STAGE
from mmcl_lib.age.model import AgeModel
from mmcl_lib.age.model_file import read_model
from mmcl_lib.experiments.notebook import Run
from mmcl_lib.graph import ENCODERS, Architecture, load_vig_checkpoint

PRETRAIN = "papermill notebooks/02_pretrain.ipynb runs/pretrain.ipynb -p profile paper"
FINETUNE = "papermill notebooks/03_finetune.ipynb runs/finetune.ipynb -p profile paper"


@dataclass(frozen=True)
class Start:
    """None keeps what the model has."""

    default_model: str = "default"  # what `model="default"` means in this profile
    conv: str | None = None
    image_size: int | None = None
    crop_size: int | None = None  # at `image_size`, the network sees the whole of the aligned square
    drop_path: float | None = None
    monochrome: bool | None = None
    adapter_rank: int | None = None


def starting_model(run: Run, start: Start) -> AgeModel:
    """`model` is a shipped model, a saved one, an encoder's name, or the ViG authors' checkpoint (.pth)."""
    changes = {key: value for key, value in asdict(start).items() if value is not None}
    default, crop_size = changes.pop("default_model"), changes.pop("crop_size", None)
    torch.manual_seed(run.seed)
    model = _named(default if run.model == "default" else run.model, changes)
    if crop_size in (None, model.crop_size):
        return model
    if crop_size < (seen := model.network.encoder.architecture.image_size):
        raise ValueError(f"crop_size must be at least the {seen} px that the network sees, not {crop_size}.")
    return replace(model, crop_size=crop_size, answering=None)


def _named(name: str, changes: dict[str, Any]) -> AgeModel:
    if name in ENCODERS:
        return AgeModel.fresh(replace(ENCODERS[name], **changes))
    if {".pth", ".pt"} & set(Path(name).suffixes):
        model = AgeModel.fresh(ENCODERS["mmcl_vig_s"])
        load_vig_checkpoint(model.network.encoder, name)
        model = replace(
            model, history=({"stage": "the ViG authors' supervised ImageNet weights", "data": []},)
        )
    else:
        model = read_model(name)
    return _rebuilt(model, replace(model.network.encoder.architecture, **changes))


def _rebuilt(model: AgeModel, architecture: Architecture) -> AgeModel:
    """The model in another shape, with every weight that still fits, and its head if that does."""
    old = model.network.encoder.architecture
    if architecture == old:
        return model
    if old.adapter_rank not in (0, architecture.adapter_rank):
        raise ValueError(f"The adapters have rank {old.adapter_rank}. Another would lose what they know.")
    fresh = AgeModel.fresh(architecture, pretrained=False)
    shapes = {name: tensor.shape for name, tensor in fresh.network.state_dict().items()}
    kept = {
        name: tensor
        for name, tensor in model.network.state_dict().items()
        if shapes.get(name) == tensor.shape
    }
    fresh.network.load_state_dict(kept, strict=False)
    same_features = replace(architecture, drop_path=old.drop_path, adapter_rank=old.adapter_rank) == old
    answering = model.answering if same_features else None
    crop_size = (model if architecture.image_size == old.image_size else fresh).crop_size
    return replace(model, network=fresh.network, crop_size=crop_size, answering=answering)


def require_earlier_stages(run: Run, model: AgeModel, imdb_wiki: bool) -> None:
    """The published recipe is a chain, and must not silently start from anything else."""
    if run.profile != "paper":
        return
    if model.network.encoder.architecture.stem != "vig" or "MMCL" not in [s["stage"] for s in model.history]:
        raise ValueError(
            f"The paper profile starts from a ViG pretrained by MMCL. Make it with `{PRETRAIN}`, "
            "then pass `-p model runs/pretrain/encoder.safetensors` to notebook 03."
        )
    if imdb_wiki and not any(name.endswith("imdb_wiki") for name in model.datasets):
        raise ValueError(
            f"The paper profile starts from a model trained on IMDB-WIKI. Make it with `{FINETUNE} "
            f"-p model {run.model}`, then pass `-p model runs/finetune/model.safetensors`."
        )


def lineage(model: AgeModel) -> str:
    """What a model has been through, as a sentence. It names whatever replaced the paper's pretraining."""

    def told(stage: dict) -> str:
        names = " and ".join(dict.fromkeys(part["dataset"] for part in stage["data"]))
        count = sum(part["faces"] for part in stage["data"])
        return f"{stage['stage']} ({count:,} images of {names})" if count else stage["stage"]

    heads = [stage for stage in model.history if stage["stage"] == HEAD_STAGE]
    kept = [stage for stage in model.history if not any(stage is replaced for replaced in heads[:-1])]
    runs = ((text, len(list(alike))) for text, alike in groupby(map(told, kept)))
    return "; then ".join(f"{text}, {n} times" if n > 1 else text for text, n in runs) or "random weights"
