from copy import deepcopy
from dataclasses import replace

import pytest

from mmcl_lib.age.averaging import averaged, check_earlier
from mmcl_lib.age.model import AgeModel
from mmcl_lib.graph.adapters import adapter_weights


def filled(model, value):
    network = deepcopy(model.network)
    for tensor in network.state_dict().values():
        tensor.fill_(value)
    return replace(model, network=network)


def test_weights_and_statistics_are_the_mean(tiny):
    first, *others = (filled(tiny, value) for value in (1, 2, 9))
    mean = averaged(first, others)
    assert all((tensor == 4).all() for tensor in mean.network.state_dict().values())
    assert all((tensor == 1).all() for tensor in first.network.state_dict().values())
    assert mean.answering is None and mean.history[-1]["stage"] == "the mean of 3 networks' weights"


def test_adapters_are_averaged_too(small_clip):
    model = AgeModel.fresh(replace(small_clip, adapter_rank=2))
    mean = averaged(filled(model, 1), [filled(model, 3)])
    assert [weight.unique().item() for weight in adapter_weights(mean.network)] == [2] * 8


def test_only_earlier_age_models_of_the_same_shape_are_taken(tiny):
    later = replace(tiny, history=(*tiny.history, {"stage": "more", "data": []}))
    check_earlier(later, [tiny])
    for other in (later, replace(tiny, answering=None)):
        with pytest.raises(ValueError, match="was trained from"):
            check_earlier(tiny, [other])
    with pytest.raises(ValueError, match=r"differs in \['neighbours'\]"):
        check_earlier(tiny, [AgeModel.fresh(replace(tiny.network.encoder.architecture, neighbours=3))])
