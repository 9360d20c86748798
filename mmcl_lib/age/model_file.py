"""An age model as one safetensors file. docs/models.md describes the format."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from mmcl_lib.age.model import AgeModel, Answering
from mmcl_lib.age.network import AgeNetwork
from mmcl_lib.elm.grouped import AgeHead
from mmcl_lib.faces import CROP_RULE
from mmcl_lib.files import StrPath, replacing
from mmcl_lib.graph import Architecture, GraphEncoder

FORMAT = "mmcl age model"
VERSION = 3
SHIPPED = Path(__file__).parent / "models"

Arrays = dict[str, np.ndarray]


def write_model(model: AgeModel, path: StrPath) -> None:
    arrays = _prefixed("network.", stored_weights(model.network)) | {"seen": model.seen}
    about: dict[str, Any] = {
        "architecture": asdict(model.network.encoder.architecture),
        "crop": {"rule": CROP_RULE, "size": model.crop_size, "test_crops": model.test_crops},
        "history": model.history,
    }
    if answering := model.answering:
        arrays |= _prefixed("head.", answering.head.arrays()) | {"correction": answering.correction}
        about |= {"range_reach": answering.reach.tolist(), "age_limits": answering.limits.tolist()}
    arrays = {name: np.array(array, order="C") for name, array in arrays.items()}
    metadata = {name: json.dumps(value) for name, value in about.items()}
    metadata |= {"format": FORMAT, "format_version": str(VERSION)}
    with replacing(Path(path).expanduser()) as scratch:
        scratch.write_bytes(save(arrays, metadata | {"checksum": _checksum(arrays, metadata)}))


def read_model(name_or_path: StrPath) -> AgeModel:
    arrays, metadata = _checked_contents(locate(name_or_path))
    crop = json.loads(metadata["crop"])
    if crop["rule"] != CROP_RULE:
        raise ValueError(f"{name_or_path} needs the crop rule {crop['rule']!r}, which this release lacks.")
    with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random numbers alone
        network = AgeNetwork(GraphEncoder(Architecture(**json.loads(metadata["architecture"]))))
    load_weights(network, _under("network.", arrays))
    answering = None
    if "range_reach" in metadata:
        reach, limits = (np.array(json.loads(metadata[name])) for name in ("range_reach", "age_limits"))
        if metadata["format_version"] == "1":  # one reach served both parts of 0–12, and both of 13–29
            reach = reach.repeat([2, 2, 1, 1])
        answering = Answering(
            AgeHead.from_arrays(_under("head.", arrays)), arrays["correction"], reach, limits
        )
    history = tuple(json.loads(metadata["history"]))
    return AgeModel(network.eval(), crop["size"], crop["test_crops"], answering, history, arrays["seen"])


def same_model(one: Path, other: Path) -> bool:
    """Whether two files hold the same model. Their bytes cannot tell, because metadata has no order."""
    try:
        return _checksum(*_checked_contents(one)) == _checksum(*_checked_contents(other))
    except ValueError:
        return False


def stored_weights(network: AgeNetwork) -> Arrays:
    """Weights at 16 bits. Batch-norm statistics keep their 32, since a variance can overflow 16."""
    parameters = dict(network.named_parameters())
    return {
        name: (tensor.half() if name in parameters else tensor).cpu().numpy()
        for name, tensor in network.state_dict().items()
        if not _is_downloaded(name)
    }


def load_weights(network: AgeNetwork, weights: Arrays) -> None:
    downloaded = {name: tensor for name, tensor in network.state_dict().items() if _is_downloaded(name)}
    network.load_state_dict(downloaded | {name: torch.from_numpy(array) for name, array in weights.items()})


def locate(name_or_path: StrPath) -> Path:
    shipped = {file.stem: file for file in SHIPPED.glob("*.safetensors")}
    path = shipped.get(str(name_or_path), Path(name_or_path).expanduser())
    if not path.is_file():
        raise FileNotFoundError(
            f"{name_or_path} is neither a file nor a shipped model: {', '.join(sorted(shipped))}."
        )
    return path


def _is_downloaded(name: str) -> bool:
    """A frozen stem comes from its own hub. Its adapters are ours."""
    return name.startswith("encoder.stem.frozen.") and ".adapter." not in name


def _checked_contents(path: Path) -> tuple[Arrays, dict[str, str]]:
    try:
        with safe_open(path, "numpy") as file:
            metadata = dict(file.metadata() or {})
            if metadata.get("format") != FORMAT:
                raise ValueError(f"{path} is a safetensors file, but not an mmcl age model.")
            if (version := int(metadata.get("format_version", 0))) > VERSION:
                raise ValueError(f"{path} has format version {version}, newer than {VERSION}. Upgrade mmcl.")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged, or is not a safetensors file: {error}") from None
    if metadata.pop("checksum", None) != _checksum(arrays, metadata):
        raise ValueError(f"{path} is damaged: its contents do not match its checksum. Copy or save it again.")
    return arrays, metadata


def _checksum(arrays: Arrays, metadata: Mapping[str, str]) -> str:
    digest = hashlib.sha256(json.dumps(metadata, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()


def _prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}


def _under(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
