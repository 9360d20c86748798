import os
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from mmcl_lib.faces import centre_crop, find_faces, map_photos, portraits, read_photo, reading
from mmcl_lib.faces.cutting import cut, pyramid_of

HOPPER, COLLINS = (Image.open(path).convert("RGB") for path in portraits())
HEAD = COLLINS.crop((125, 20, 325, 220))  # the face is about 88 px wide, centred near (100, 101)


def misalignment(one, other):
    """How far points typically lie apart in two crops, as a share of the side, by image registration."""
    one, other = (np.float32(Image.fromarray(crop).convert("L").resize((32, 32))) for crop in (one, other))
    _, warp = cv2.findTransformECC(one, other, np.eye(2, 3, dtype=np.float32), cv2.MOTION_AFFINE)
    points = np.array([[8, 8, 1], [24, 8, 1], [8, 24, 1], [24, 24, 1]])
    return np.linalg.norm(points @ warp.T - points[:, :2], axis=1).mean() / 32


def centre(face):
    return face.x + face.width / 2, face.y + face.height / 2


def group(size, heads):
    photo = Image.new("RGB", size, "slategrey")
    for x, y, width in heads:
        side = round(width * 200 / 88)
        photo.paste(HEAD.resize((side, side)), (x - side // 2, y - side // 2))
    return photo


def test_the_box_is_on_the_face_and_the_crop_is_rgb():
    (face,) = find_faces(COLLINS, 64)
    assert centre(face) == pytest.approx((225, 121), abs=8) and 75 < face.width < 100
    assert face.crop.shape == (64, 64, 3) and face.crop.dtype == np.uint8
    red, _, blue = face.crop[16:48, 16:48].mean(axis=(0, 1))
    assert red > blue + 20


@given(st.floats(-3, 3), st.floats(20, 150), st.complex_numbers(max_magnitude=40))
def test_a_cut_puts_each_point_where_the_transform_says(angle, side, shift):
    ramp = np.dstack([*np.meshgrid(np.arange(256), np.arange(256))] * 2).astype(np.float32) + 0.5
    middle, axis = 128 + 128j + shift / 2, side * np.exp(1j * angle)
    crop = cut(pyramid_of(ramp), middle, axis, 16)
    expected = middle + axis * complex(12.5 / 16 - 0.5, 3.5 / 16 - 0.5)
    assert crop[3, 12, :2] == pytest.approx((expected.real, expected.imag), abs=0.1)


def test_fine_stripes_shrink_to_grey():
    pyramid = pyramid_of(np.tile(np.array([0, 255], np.uint8)[:, None], (1024, 512, 3)))
    assert np.ptp(cut(pyramid, 512 + 512j, 610 + 30j, 32)) < 5


@pytest.mark.parametrize("degrees", [-30, 15, 90, 180, 270])
def test_a_turned_photo_gives_an_upright_crop(degrees):
    (face,), (turned,) = find_faces(COLLINS, 64), find_faces(COLLINS.rotate(degrees, Image.BICUBIC), 64)
    spot = 256 + 256j + (complex(*centre(face)) - 256 - 256j) * np.exp(-1j * np.radians(degrees))
    assert centre(turned) == pytest.approx((spot.real, spot.imag), abs=8)
    assert misalignment(turned.crop, face.crop) < 0.06


@pytest.mark.parametrize("side", [32, 200, 900])
def test_a_tight_crop_aligns_as_its_whole_photo_does(side):
    (face,) = find_faces(HOPPER, side)
    (tight,) = find_faces(face.crop, side)
    assert misalignment(tight.crop, face.crop) < 0.05


def test_a_faded_blurred_grey_print_is_found():
    faded = ImageEnhance.Contrast(HOPPER.convert("L")).enhance(0.25).filter(ImageFilter.GaussianBlur(3))
    (face,) = find_faces(ImageOps.expand(faded, 40, "white"), 64)
    assert misalignment(face.crop, find_faces(HOPPER, 64)[0].crop) < 0.05


def test_a_group_comes_largest_first_down_to_the_smallest_faces():
    heads = [(120, 150, 80), (320, 120, 50), (300, 280, 34), (430, 290, 25)]
    faces = find_faces(group((500, 375), heads), 32)
    assert [centre(face) for face in faces] == [pytest.approx(head[:2], abs=6) for head in heads]


@pytest.mark.parametrize(("subject", "bystander"), [(100, 42), (180, 64)], ids=["portrait", "close-up"])
def test_a_bystander_beside_a_large_face_is_found(subject, bystander):
    heads = [(150, 190, subject), (420, 100, bystander)]
    faces = find_faces(group((500, 375), heads), 32)
    assert [centre(face) for face in faces] == [pytest.approx(head[:2], abs=10) for head in heads]


def test_faces_across_the_seams_of_tiles_are_found_once():
    heads = [(1000, 150, 100), (900, 330, 60), (1800, 470, 40), (1900, 300, 32)]
    faces = find_faces(group((2200, 560), heads), 32)
    assert [centre(face) for face in faces] == [pytest.approx(head[:2], abs=8) for head in heads]


def test_a_photo_read_at_reduced_size_has_full_size_boxes(tmp_path, monkeypatch):
    HOPPER.save(tmp_path / "photo.jpg")
    (face,) = find_faces(tmp_path / "photo.jpg", 32)
    monkeypatch.setattr(reading, "decode", partial(reading.decode, pixels=1000))
    (reduced,) = find_faces(tmp_path / "photo.jpg", 32)
    assert (*centre(reduced), reduced.width) == pytest.approx((*centre(face), face.width), abs=10)


@pytest.mark.parametrize("name", ["photo.jpg", "photo.png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_small_faces_in_a_previewed_photo_are_cut_from_its_full_size(
    tmp_path, monkeypatch, orientation, name
):
    heads = [(300, 550, 200), (700, 130, 88), (851, 1050, 50), (45, 45, 40)]
    upright, exif = group((901, 1103), heads), Image.Exif()
    upright.getexif()[0x0112] = {6: 8, 8: 6}.get(orientation, orientation)  # its inverse
    exif[0x0112] = orientation
    ImageOps.exif_transpose(upright).save(tmp_path / name, exif=exif, quality=95)
    whole = find_faces(tmp_path / name, 96)
    monkeypatch.setattr(reading, "PREVIEW_PIXELS", 1000)
    faces = find_faces(tmp_path / name, 96)
    assert [centre(face) for face in faces] == [pytest.approx(head[:2], abs=12) for head in heads]
    for face, expected in zip(faces[1:], whole[1:], strict=True):
        assert misalignment(face.crop, expected.crop) * face.width < 1.5  # pixels of the photo
        assert (
            cv2.Laplacian(face.crop, cv2.CV_32F).std() > 0.85 * cv2.Laplacian(expected.crop, cv2.CV_32F).std()
        )


def test_a_very_long_panorama_is_searched():
    (face,) = find_faces(group((34_000, 100), [(33_500, 50, 44)]), 32)
    assert centre(face) == pytest.approx((33_500, 50), abs=8)


@pytest.mark.parametrize(
    "name", ["coffee.png", "chelsea.png", "coins.png", "motorcycle_left.png", "text.png"]
)
def test_pictures_without_people_have_no_face(name):
    assert find_faces(portraits()[1].with_name(name), 32) == []


@given(st.integers(1, 70), st.integers(1, 700), st.booleans())
def test_noise_of_any_shape_has_no_face(height, width, tall):
    noise = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    assert find_faces(noise.swapaxes(0, 1) if tall else noise, 32) == []


def test_threads_give_the_same_crops_even_of_one_unloaded_image():
    with Image.open(portraits()[1]) as unloaded:
        photos = [unloaded, unloaded, HOPPER, HEAD] * 2
        threaded = list(map_photos(lambda photo: find_faces(photo, 32), photos))
        for photo, (face,) in zip(photos, threaded, strict=True):
            (alone,) = find_faces(photo, 32)
            assert face == alone and (face.crop == alone.crop).all()


def test_the_centre_crop_is_the_largest_middle_square():
    assert (centre_crop(HOPPER, 512) == np.asarray(HOPPER)[44:556]).all()
    assert centre_crop(np.zeros((3, 9), np.uint8), 16).shape == (16, 16, 3)


def test_the_crop_is_utkfaces_own_square():
    folder = Path(os.environ.get("MMCL_DATA", "absent"), "utkface")
    if not folder.is_dir():
        pytest.skip("needs UTKFace")
    photos = [read_photo(path) for path in sorted(folder.glob("*.jpg"))[::200]]
    scores = [misalignment(find_faces(photo, 200)[0].crop, photo) for photo in photos]
    assert np.median(scores) < 0.04
