import numpy as np
import pytest
import torch
from scipy.stats import norm

from mmcl_lib.age.network import YEARS, AgeNetwork, Reader, fixed_views, median_age
from mmcl_lib.age.objective import age_loss, soft_label
from mmcl_lib.graph import Architecture, GraphEncoder


def test_the_median_interpolates_within_a_year():
    chances = torch.zeros(3, YEARS)
    chances[0, 7] = 1
    chances[1, [20, 21]] = 0.5
    chances[2, [10, 50]] = torch.tensor([0.2, 0.8])  # 0.3 of the 0.8 lies below the median
    assert median_age(chances).tolist() == pytest.approx([7, 20.5, 49.5 + 0.3 / 0.8])


def test_five_crops_are_the_centre_and_the_corners():
    crop = torch.arange(16, dtype=torch.uint8).view(1, 4, 4, 1).expand(-1, -1, -1, 3)
    assert (fixed_views(crop, 2, "five")[:, 0, 0, 0, 0] * 255).round().tolist() == [5, 0, 2, 8, 10]
    assert (fixed_views(crop, 2, "mirror")[:, 0, 0, 0] * 255).round().tolist() == [[5, 6], [6, 5]]


def test_the_soft_label_is_a_gaussian_that_widens_with_age():
    expected = [norm.pdf(np.arange(YEARS), age, sd) for age, sd in ((8, 1), (68, 4))]
    assert soft_label(torch.tensor([8.0, 68.0])).numpy() == pytest.approx(np.array(expected), abs=1e-5)


def test_the_loss_of_a_flat_guess():
    scalars = age_loss(torch.zeros(1, YEARS), soft_label(torch.tensor([40.0])))
    assert scalars["loss"].item() == pytest.approx(np.log(YEARS) + 0.1 * (60 - 40), abs=1e-4)


def test_the_wide_view_is_the_whole_crop_mirrored():
    ramp = (torch.arange(32) * 8 + 4).byte()[None, None, :, None].expand(1, 32, 32, 3)
    centre, wide = fixed_views(ramp, 16, "wide")[:, 0, 0, 0] * 255
    assert centre.tolist() == pytest.approx(range(68, 196, 8))
    assert wide.tolist() == pytest.approx(range(248, 0, -16), abs=1)


@pytest.mark.parametrize(("years", "spread"), [([1], 1), ([20, 30, 40], 20 / 3)])
def test_the_spread_is_the_mean_deviation_but_a_year_at_least(years, spread):
    network = AgeNetwork(GraphEncoder(Architecture(stem_depth=3, width=32, depth=1, image_size=32)))
    with torch.no_grad():
        network.years.bias.fill_(-50)[years] = 0
    assert Reader(network).read_features(torch.zeros(1, 32)).spread == pytest.approx([spread], abs=1e-4)
