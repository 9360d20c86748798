"""The mean of the weights from several steps of one training (a model soup, Wortsman et al. 2022)."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict, replace

import numpy as np

from mmcl_lib.age.model import AgeModel
from mmcl_lib.age.model_file import load_weights, stored_weights


def check_earlier(model: AgeModel, others: Sequence[AgeModel]) -> None:
    """The mean of unrelated networks is noise."""
    ours = asdict(model.network.encoder.architecture)
    for other in others:
        theirs = asdict(other.network.encoder.architecture)
        if differing := [name for name in ours if name != "drop_path" and ours[name] != theirs[name]]:
            raise ValueError(f"average_with needs the same shape, and a model differs in {differing}.")
        if other.answering is None or other.history != model.history[: len(other.history)]:
            raise ValueError("average_with takes only age models that this one was trained from.")


def averaged(model: AgeModel, others: Sequence[AgeModel]) -> AgeModel:
    """A copy of `model` with the mean of all the networks' weights, and no head yet."""
    network, each = deepcopy(model.network), [stored_weights(one.network) for one in (model, *others)]
    mean = {
        name: np.array(np.mean([weights[name] for weights in each], axis=0, dtype=float), first.dtype)
        for name, first in each[0].items()
    }
    load_weights(network, mean)
    history = (*model.history, {"stage": f"the mean of {len(each)} networks' weights", "data": []})
    return replace(model, network=network, answering=None, history=history)
