from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

from mmcl_lib.age.averaging import averaged
from mmcl_lib.age.model import AgeModel


def filled(model, value):
    network = deepcopy(model.network)
    for tensor in network.state_dict().values():
        tensor.fill_(value)
    return replace(model, network=network, seen=np.array([value], np.uint64))


def test_weights_and_statistics_are_the_mean_and_every_models_faces_count_as_seen(tiny):
    first, *others = (filled(tiny, value) for value in (1, 2, 9))
    mean = averaged(first, others)
    assert all((tensor == 4).all() for tensor in mean.network.state_dict().values())
    assert all(torch.all(tensor == 1) for tensor in first.network.state_dict().values())
    assert mean.seen.tolist() == [1, 2, 9] and mean.answering is None


def test_a_model_of_another_shape_is_refused(tiny):
    other = AgeModel.fresh(replace(tiny.network.encoder.architecture, neighbours=3))
    with pytest.raises(ValueError, match="same shape"):
        averaged(tiny, [other])
