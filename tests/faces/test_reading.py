import io
import os
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

from mmcl_lib.faces import MAX_PIXELS, UnreadablePhoto, portraits, read_photo

PHOTO = Image.open(portraits()[0]).resize((96, 112))
RGB, GREY = np.asarray(PHOTO), np.asarray(PHOTO.convert("L"))


def difference(one, other):
    assert one.shape == other.shape and one.dtype == np.uint8
    return np.abs(one.astype(int) - other).mean()


def png_header(width, height):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", b"")


@pytest.mark.parametrize(
    "kind", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000"]
)
def test_the_content_decides_the_format(tmp_path, kind):
    PHOTO.save(tmp_path / "photo.JPG", kind)
    assert difference(read_photo(tmp_path / "photo.JPG"), RGB) < 7


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(tmp_path, kind, orientation):
    stored = PHOTO.copy()
    exif = stored.getexif()
    exif[0x0112] = orientation
    stored.save(tmp_path / "photo", kind, exif=exif.tobytes())
    upright = np.asarray(ImageOps.exif_transpose(stored))
    assert difference(read_photo(tmp_path / "photo"), upright) < 7
    assert difference(read_photo(stored), upright) == 0


def test_damaged_exif_does_not_spoil_the_photo(tmp_path):
    PHOTO.save(tmp_path / "photo.png", exif=b"Exif\0\0not a directory")
    assert difference(read_photo(tmp_path / "photo.png"), RGB) == 0


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "TIFF", "MPO"])
def test_the_first_of_several_frames_is_read(tmp_path, kind):
    PHOTO.save(tmp_path / "photo", kind, save_all=True, append_images=[ImageOps.invert(PHOTO)])
    assert difference(read_photo(tmp_path / "photo"), RGB) < 7


@pytest.mark.parametrize("mode", ["P", "RGBA", "CMYK", "LAB"])
def test_colour_modes_give_rgb(tmp_path, mode):
    (PHOTO.quantize() if mode == "P" else PHOTO.convert(mode)).save(tmp_path / "photo.tif")
    assert difference(read_photo(tmp_path / "photo.tif"), RGB) < 4


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("16.png", GREY.astype(np.uint16) * 257),
        ("16.pgm", GREY.astype(np.uint16) * 257),
        ("big-endian.tif", (GREY.astype(np.uint16) * 257).astype(">u2")),
        ("12.tif", GREY.astype(np.uint16) * 16),
        ("float.tif", GREY.astype(np.float32) / 255),
    ],
)
def test_deep_grey_keeps_its_tones(tmp_path, name, values):
    Image.fromarray(values).save(tmp_path / name)
    assert difference(read_photo(tmp_path / name), np.dstack([GREY] * 3)) < 1


def test_a_colour_profile_is_applied_and_a_damaged_one_ignored(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    Image.fromarray(RGB[..., ::-1]).save(tmp_path / "swapped.png", icc_profile=swapped)
    PHOTO.save(tmp_path / "damaged.png", icc_profile=srgb[:100])
    assert difference(read_photo(tmp_path / "swapped.png"), RGB) < 1
    assert difference(read_photo(tmp_path / "damaged.png"), RGB) == 0


@pytest.mark.parametrize("opacity", [255, 128])
def test_a_cut_out_stands_on_white_whatever_is_hidden(opacity):
    alpha = np.full(GREY.shape, opacity, np.uint8)
    alpha[:, :20] = 0
    pixels = read_photo(np.dstack([RGB, alpha]))
    assert (pixels[:, :20] == 255).all() and (pixels[:, 20:] == RGB[:, 20:]).all()


@pytest.mark.parametrize(
    "array",
    [RGB / 255, RGB.astype(float), RGB.astype(int), RGB.astype(np.uint16) * 257, np.asfortranarray(RGB)],
)
def test_arrays_are_read_on_any_usual_scale(array):
    assert difference(read_photo(array), RGB) == 0


def test_grey_arrays_become_rgb():
    assert difference(read_photo(GREY), np.dstack([GREY] * 3)) == 0
    assert difference(read_photo(GREY[..., None]), np.dstack([GREY] * 3)) == 0


@pytest.mark.parametrize(
    ("array", "cause"),
    [(RGB.transpose(2, 0, 1), "shape"), (RGB / 127 - 1, "below zero"), (RGB[:0], "no pixels")],
)
def test_other_arrays_are_refused_with_the_cause(array, cause):
    with pytest.raises(UnreadablePhoto, match=cause):
        read_photo(array)


def test_shrinking_keeps_the_shape_and_leaves_the_callers_image_alone():
    with Image.open(portraits()[0]) as image:
        assert read_photo(image, 150).shape == read_photo(portraits()[0], 150).shape == (150, 128, 3)
        assert image.size == (512, 600)
    assert read_photo(PHOTO, 500).shape == RGB.shape


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("empty.jpg", b"", "empty"),
        ("page.jpg", b"<html>Not found</html>", "not an image"),
        ("cut.jpg", portraits()[0].read_bytes()[:20_000], "truncated"),
        ("cut.png", portraits()[1].read_bytes()[:20_000], "truncated"),
        ("photo.NEF", b"II*\0", "RAW"),
        ("vast.png", png_header(20_000, 20_000), f"limit of {MAX_PIXELS // 10**6} megapixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_names_its_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UnreadablePhoto, match=cause):
        read_photo(tmp_path / name)


@pytest.mark.skipif(os.name == "nt", reason="needs links and named pipes")
def test_a_broken_link_or_a_pipe_is_refused_without_waiting(tmp_path):
    (tmp_path / "link.jpg").symlink_to("gone.jpg")
    os.mkfifo(tmp_path / "pipe.jpg")
    with pytest.raises(UnreadablePhoto, match="no such file"):
        read_photo(tmp_path / "link.jpg")
    with pytest.raises(UnreadablePhoto, match="not a file"):
        read_photo(tmp_path / "pipe.jpg")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", ["jpg", "tif", "webp"])
def test_pillows_lower_limit_neither_applies_nor_changes(tmp_path, monkeypatch, suffix):
    PHOTO.save(tmp_path / f"photo.{suffix}")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    assert read_photo(tmp_path / f"photo.{suffix}").shape == RGB.shape
    assert Image.MAX_IMAGE_PIXELS == 1000


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(["JPEG", "PNG", "WEBP", "TIFF", "GIF"]), st.floats(0, 1))
def test_a_file_cut_anywhere_is_whole_or_unreadable(tmp_path_factory, kind, share):
    path, buffer = tmp_path_factory.mktemp("cut") / "photo", io.BytesIO()
    PHOTO.save(buffer, kind)
    path.write_bytes(buffer.getvalue()[: int(share * buffer.tell())])
    try:
        assert difference(read_photo(path), RGB) < 7
    except UnreadablePhoto as cause:
        assert str(cause) and share < 1


def test_an_error_while_the_pixels_are_handed_over_names_its_cause(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(UnreadablePhoto, match="exceeds limit"):
        read_photo(PHOTO.resize((96, 300)))


@pytest.mark.parametrize("mode", ["L", "RGBA"])
def test_an_uncompressed_tiff_on_its_side_is_turned_upright(tmp_path, mode):
    exif = Image.Exif()
    exif[0x0112] = 6
    PHOTO.convert(mode).rotate(90, expand=True).save(tmp_path / "photo.tif", exif=exif)
    assert difference(read_photo(tmp_path / "photo.tif"), np.asarray(PHOTO.convert(mode).convert("RGB"))) == 0
