import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmcl_lib.age.ranges import age_range, band_of, calibrate, calibrate_each, part_of


def faces(count, seed):
    """A model that is unaware of underestimating the old, so one reach for all would fail them."""
    rng = np.random.default_rng(seed)
    true = rng.gamma(3, 11, count).clip(0, 110)
    spread = (1 + true / 15) * rng.uniform(0.5, 2, count)
    return true, (true + spread * (rng.normal(size=count) - 2 * (true >= 60))).clip(0, 110), spread


def test_ranges_cover_nine_in_ten_new_faces_of_every_band():
    true, predicted, spread = faces(40_000, seed=1)
    low, high = age_range(predicted, spread, calibrate(*faces(20_000, seed=0)))
    covered = (low <= true) & (true <= high)
    assert all(0.88 < covered[band_of(true) == band].mean() < 0.95 for band in range(4))


def test_the_reach_is_the_conformal_rank():
    errors = np.arange(1, 30) / 10  # 29 faces: the 27th, as 0.9 × 30 = 27
    assert calibrate(np.full(29, 20.0), 20 + errors, np.ones(29)) == pytest.approx([2.7] * 6)


def test_a_band_with_few_faces_keeps_its_old_reach():
    reach = calibrate(np.r_[[20.0] * 30, 5], np.r_[[21.0] * 30, 5], np.ones(31), otherwise=np.full(6, 3.0))
    assert reach.tolist() == [3, 3, 1, 1, 3, 3]


@given(st.floats(0, 120), st.floats(0.1, 20), st.lists(st.floats(0.5, 4), min_size=6, max_size=6))
def test_the_range_spans_the_ages_that_a_slow_search_accepts(predicted, spread, reach):
    ages, reach = np.r_[np.arange(0, 120, 0.01), predicted], np.array(reach)
    accepted = ages[np.abs(ages - predicted) <= spread * reach[part_of(ages)]]
    low, high = age_range(np.array([predicted]), np.array([spread]), reach)
    assert low[0] <= accepted.min() + 1e-6 and accepted.max() - 1e-6 <= high[0]
    assert max(0, predicted - spread * reach.max()) <= low[0] <= high[0] <= predicted + spread * reach.max()


def test_an_easy_data_set_does_not_narrow_the_ranges_of_a_hard_one():
    rng = np.random.default_rng(0)
    true, sources = rng.uniform(0, 90, 40_000), np.repeat(["easy", "hard"], 20_000)
    predicted = true + rng.normal(0, np.where(sources == "hard", 3, 1))
    reach = calibrate_each(true, predicted, np.ones_like(true), sources)
    assert reach / 3 == pytest.approx([1.645] * 6, rel=0.05)  # a normal error's 90% point


def test_children_get_a_margin_however_many_easy_infants_there_are():
    rng = np.random.default_rng(0)
    true = np.r_[rng.uniform(0, 3, 30_000), rng.uniform(3, 13, 10_000)]
    predicted = true + rng.normal(0, np.where(true < 3, 0.2, 1))
    reach = calibrate_each(true, predicted, np.ones_like(true), np.zeros_like(true))
    assert reach[:2] == pytest.approx([1.96, 1.96], rel=0.03)  # a normal error's 95% point


def test_teenagers_are_covered_among_many_easy_adults_who_are_not_covered_too_often():
    rng = np.random.default_rng(0)
    true = np.r_[rng.uniform(13, 20, 4000), rng.uniform(20, 30, 36_000)]
    predicted, spread = true + rng.normal(0, np.where(true < 20, 6, 2)), np.ones_like(true)
    low, high = age_range(
        predicted, spread, calibrate_each(true[::2], predicted[::2], spread[::2], spread[::2])
    )
    covered, teen = ((low <= true) & (true <= high))[1::2], true[1::2] < 20
    assert [covered[teen].mean(), covered[~teen].mean()] == pytest.approx([0.9, 0.9], abs=0.02)


def test_a_range_lies_on_both_sides_of_its_estimate_however_wide_its_neighbours_are():
    rng = np.random.default_rng(0)
    true = rng.uniform(13, 60, 5000)
    predicted = true + rng.normal(0, np.where((true >= 20) & (true < 30), 1, 12))
    reach = calibrate_each(true, predicted, np.ones(5000), np.zeros(5000))
    low, high = age_range(np.array([30.0]), np.array([0.25]), reach)
    assert low[0] <= 29.75 and high[0] >= 30.25


def test_two_outliers_in_a_small_source_do_not_set_everyones_reach():
    rng = np.random.default_rng(0)
    true, sources = rng.uniform(60, 90, 1024), np.repeat(["large", "small"], [1000, 24])
    predicted = true + np.r_[rng.normal(0, 1, 1022), 9, 9]
    assert calibrate_each(true, predicted, np.ones(1024), sources)[-1] == pytest.approx(1.645, rel=0.1)
