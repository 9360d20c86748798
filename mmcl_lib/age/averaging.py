"""The mean of the weights from several steps of one training (a model soup, Wortsman et al. 2022)."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np

from mmcl_lib.age.model import AgeModel
from mmcl_lib.age.model_file import load_weights, stored_weights


def check_alike(model: AgeModel, others: Sequence[AgeModel]) -> None:
    ours = model.network.encoder.architecture
    for theirs in (other.network.encoder.architecture for other in others):
        if replace(theirs, drop_path=ours.drop_path) != ours:
            raise ValueError(f"average_with needs models of the same shape: {ours}, not {theirs}.")


def averaged(model: AgeModel, others: Sequence[AgeModel]) -> AgeModel:
    """A copy of `model` with the mean of all the networks' weights, and no head yet."""
    check_alike(model, others)
    models, network = [model, *others], deepcopy(model.network)
    each = [stored_weights(one.network) for one in models]
    mean = {
        name: np.array(np.mean([weights[name] for weights in each], axis=0, dtype=float), first.dtype)
        for name, first in each[0].items()
    }
    load_weights(network, mean)
    history = (*model.history, {"stage": f"the mean of {len(models)} networks' weights", "data": []})
    seen = np.unique(np.concatenate([one.seen for one in models]))
    return replace(model, network=network, answering=None, history=history, seen=seen)
