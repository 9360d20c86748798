"""The views against SciPy, Pillow and slicing."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import fft, ndimage

from mmcl_lib.training.augmentation import PHOTOS, Augmentation, _quantise, _wear, augment, spoil, two_views

NOTHING = Augmentation(shift=0, mirror=False)
CROPS = np.random.default_rng(0).integers(0, 256, (200, 20, 20, 3), np.uint8)
CENTRES = CROPS[:, 2:18, 2:18] / 255


def views(crops=CROPS, size=16, seed=0, how=NOTHING, **changes):
    images = augment(torch.tensor(crops), size, replace(how, **changes), torch.Generator().manual_seed(seed))
    return images.permute(0, 2, 3, 1).numpy()


def same(images, others, tolerance=1e-4):
    return np.abs(images - others).max(axis=(1, 2, 3)) < tolerance


def movements(**changes):
    """Each view's zoom, turn in degrees and shift in pixels, read off a picture of its own coordinates."""
    rows, columns = np.mgrid[:64, :64]
    ramp = np.dstack([4 * columns, 4 * rows, 0 * rows]).astype(np.uint8)
    seen = views(np.tile(ramp, (200, 1, 1, 1)), 28, **changes) * 255 / 4 - 31.5
    places = seen[..., 0] + 1j * seen[..., 1]
    across, down = ((places[:, -1, -1] - places[:, *corner]) / 27 for corner in [(-1, 0), (0, -1)])
    np.testing.assert_allclose(down, 1j * across, atol=1e-4)  # no shear, and no mirroring
    shift = places.mean(axis=(1, 2))
    return np.log(np.abs(across)), np.angle(across, deg=True), shift.real, shift.imag


def test_with_nothing_asked_the_view_is_the_centre():
    assert same(views(), CENTRES).all()


@pytest.mark.parametrize(
    ("change", "limits"),
    [({"zoom": 0.2}, [0.2, 0, 0, 0]), ({"turn": 10}, [0, 10, 0, 0]), ({"shift": 1 / 14}, [0, 0, 2, 2])],
)
def test_each_movement_fills_its_range_and_moves_nothing_else(change, limits):
    for values, limit in zip(movements(**change), limits, strict=True):
        assert np.abs(values).max() < limit + 1e-3
        np.testing.assert_allclose([values.min(), values.max()], [-limit, limit], rtol=0.1, atol=1e-3)


def test_about_half_are_mirrored():
    mirrored = same(images := views(mirror=True), CENTRES[:, :, ::-1])
    assert (mirrored ^ same(images, CENTRES)).all()
    assert 0.4 < mirrored.mean() < 0.6


def test_the_stated_share_is_grey_as_in_pillow():
    pillow = np.array([Image.fromarray(crop[2:18, 2:18]).convert("L") for crop in CROPS])[..., None] / 255
    grey = same(images := views(grey=0.3), pillow, 0.6 / 255)
    assert (grey ^ same(images, CENTRES)).all()
    assert 0.2 < grey.mean() < 0.4


def test_the_stated_share_has_one_plain_rectangle():
    images = views(erase=0.5)
    erased = ~same(images, CENTRES)
    assert 0.4 < erased.mean() < 0.6
    for image, centre in zip(images[erased], CENTRES[erased], strict=True):
        (box,) = ndimage.find_objects((np.abs(image - centre).max(axis=-1) > 1e-4).astype(int))
        assert np.ptp(image[box], axis=(0, 1)).max() == 0
        assert max(image[box].shape[:2]) <= 8


def test_recolouring_keeps_dark_darker_than_light():
    ramp = np.broadcast_to(np.arange(60, 140, 5, dtype=np.uint8)[:, None], (200, 16, 16, 3))
    images = views(ramp, colour=0.3)
    assert (np.diff(images, axis=2) > 0).all()
    assert images.mean(axis=(1, 2, 3)).std() > 0.05


def test_only_the_stated_share_is_worn():
    untouched = same(views(worn=0.4), CENTRES)
    assert untouched[80:].all()
    assert untouched[:80].mean() < 0.1


def test_the_blur_is_scipys_gaussian():
    image = torch.rand(1, 3, 56, 56, generator=torch.Generator().manual_seed(0))
    blurred = _wear(image, 1, lambda low, high, *shape: torch.full((1, 1, 1, 1), 0.0 if shape else high))
    expected = ndimage.gaussian_filter(image, 1.05, truncate=8, axes=(2, 3))  # the strongest, without grain
    np.testing.assert_allclose(blurred[..., 8:-8, 8:-8], expected[..., 8:-8, 8:-8], atol=1e-5)


def test_blocks_are_rounded_in_scipys_cosine_basis():
    image, step = CENTRES[0, ..., 0], 0.02 * (2 + np.add.outer(range(8), range(8)))
    expected = np.empty_like(image)
    for block in [np.s_[top : top + 8, left : left + 8] for top in (0, 8) for left in (0, 8)]:
        expected[block] = fft.idctn(
            (fft.dctn(image[block], norm="ortho") / step).round() * step, norm="ortho"
        )
    np.testing.assert_allclose(
        _quantise(torch.tensor(image).float(), torch.tensor(0.02)), expected, atol=1e-5
    )


@given(st.integers(1, 9), st.integers(4, 24), st.integers(0, 999))
def test_views_stay_in_range_and_depend_on_the_seed_alone(batch, size, seed):
    images = views(CROPS[:batch], size, seed, PHOTOS)
    with torch.autocast("cpu"):
        assert np.array_equal(images, views(CROPS[:batch], size, seed, PHOTOS))
    assert not np.array_equal(images, views(CROPS[:batch], size, seed + 1, PHOTOS))
    assert images.shape == (batch, size, size, 3)
    assert 0 <= images.min() <= images.max() <= 1


def test_banding_leaves_a_few_shades_near_the_true_ones():
    ramp = torch.linspace(0.1, 0.9, 256).expand(8, 3, 1, 256)
    banded = spoil(ramp, Augmentation(banded=1), torch.Generator().manual_seed(0))
    assert max(len(image[0].unique()) for image in banded) <= 43
    assert (banded - ramp).abs().max() <= 0.12


def test_two_views_wear_different_faces():
    how, generator = replace(NOTHING, worn=0.5), torch.Generator().manual_seed(0)
    one, other = (
        np.abs(view.permute(0, 2, 3, 1).numpy() - CENTRES).max(axis=(1, 2, 3)) > 1e-4
        for view in two_views(torch.from_numpy(CROPS), 16, how, generator)
    )
    assert min(one.sum(), other.sum()) > 90 and not (one & other).any()
