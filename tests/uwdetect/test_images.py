import sys

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from uwdetect import InputError
from uwdetect.media.images import read_header, read_image, read_reduced, write_image
from uwdetect.media.resizing import fit, fitted_size, letterbox

PICTURE = cv2.resize(np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8), (160, 96))


def difference(first, second):
    return np.abs(np.asarray(first, int) - np.asarray(second)).mean()


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_every_orientation_is_turned_upright(tmp_path, suffix):
    path, exif = tmp_path / f"海.{suffix}", Image.Exif()
    for exif[0x112] in range(1, 9):
        Image.fromarray(PICTURE).save(path, exif=exif)
        with path.open("rb") as file:
            upright = ImageOps.exif_transpose(Image.open(file))
        reduced, size = read_reduced(path, 40)
        assert size == read_header(path).size == upright.size
        assert difference(read_image(path), upright) < 1
        assert difference(cv2.resize(reduced, size), upright) < 2


@pytest.mark.parametrize("exif", [b"Exif\0\0", b"Exif\0\0junk", b"Exif\0\0MM\0*\0\0\0\x08\0\x05\1"])
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_damaged_exif_is_passed_over(tmp_path, exif):
    Image.fromarray(PICTURE).save(tmp_path / "a.jpg", exif=exif)
    assert read_reduced(tmp_path / "a.jpg", 160)[1] == (160, 96)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "jpg"), ("CMYK", "jpg"), ("RGBA", "png"), ("LA", "png"), ("P", "bmp"), ("1", "tif")],
)
def test_any_mode_becomes_rgb(tmp_path, mode, suffix):
    image = Image.fromarray(PICTURE).convert(mode)
    image.save(tmp_path / f"a.{suffix}")
    assert difference(read_image(tmp_path / f"a.{suffix}"), image.convert("RGB")) < 2


@pytest.mark.filterwarnings("error")
def test_a_transparent_palette(tmp_path):
    image = Image.fromarray(PICTURE).convert("P")
    image.save(tmp_path / "a.png", transparency=bytes(range(256)))
    assert difference(read_image(tmp_path / "a.png"), image.convert("RGB")) == 0


def test_only_16_bits_need_opencv(tmp_path, monkeypatch):
    cv2.imwrite(str(tmp_path / "deep.png"), PICTURE.astype(np.uint16))
    monkeypatch.setitem(sys.modules, "cv2", None)
    for suffix in ("png", "tif", "webp", "bmp"):
        write_image(tmp_path / f"a.{suffix}", PICTURE)
        assert difference(read_image(tmp_path / f"a.{suffix}"), PICTURE) == 0
    with pytest.raises(InputError, match=r"deep\.png: a 16-bit image needs OpenCV"):
        read_image(tmp_path / "deep.png")


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("channels", [1, 3])
def test_16_bits_are_scaled(tmp_path, suffix, channels):
    pixels = PICTURE[..., :channels]
    cv2.imwrite(str(tmp_path / f"a.{suffix}"), pixels[..., ::-1].astype(np.uint16) * 257)
    assert difference(read_image(tmp_path / f"a.{suffix}"), pixels) == 0


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_a_cameras_bits_in_a_16_bit_file(tmp_path, bits):
    fine = np.random.default_rng(0).integers(0, 1 << bits - 8, PICTURE.shape)
    cv2.imwrite(str(tmp_path / "a.png"), (PICTURE.astype(int) << bits - 8 | fine).astype(np.uint16))
    assert difference(read_image(tmp_path / "a.png"), PICTURE[..., ::-1]) == 0


@pytest.mark.parametrize("factor", [4, 8, 16, 32, 64, 256, 257])
def test_a_dark_image_that_was_widened_stays_dark(tmp_path, factor):
    cv2.imwrite(str(tmp_path / "a.tif"), (PICTURE // 9).astype(np.uint16) * factor)
    assert difference(read_image(tmp_path / "a.tif"), PICTURE[..., ::-1] // 9) == 0


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("filling", [b"", bytes(512), bytes(range(256)) * 2])
def test_a_jpeg_with_damage_inside_is_named(tmp_path, filling, progressive):
    path = tmp_path / "a.jpg"
    pixels = np.random.default_rng(0).integers(0, 256, (160, 160, 3), np.uint8)
    Image.fromarray(pixels).save(path, progressive=progressive)
    data = path.read_bytes()
    path.write_bytes(data[:6000] + filling + data[6512:])
    with pytest.raises(InputError, match=r"a\.jpg: not an image, or a damaged one"):
        read_reduced(path, 20)


@pytest.mark.parametrize(("at", "extra"), [(-2, b"\x12\x34\x56"), (-2, bytes(900)), (20, b"ab")])
def test_a_webcams_padding_is_no_damage(tmp_path, at, extra):
    write_image(tmp_path / "a.jpg", PICTURE)
    data = (tmp_path / "a.jpg").read_bytes()
    (tmp_path / "b.jpg").write_bytes(data[:at] + extra + data[at:])
    assert difference(read_image(tmp_path / "b.jpg"), read_image(tmp_path / "a.jpg")) == 0


@pytest.mark.parametrize(
    ("width", "height", "size", "factor"),
    [(640, 480, 80, 8), (640, 480, 81, 4), (640, 482, 80, 2), (641, 480, 80, 1), (64, 48, 80, 1)],
)
def test_a_jpeg_is_reduced_only_by_an_exact_factor(tmp_path, width, height, size, factor):
    write_image(tmp_path / "a.jpg", cv2.resize(PICTURE, (width, height)))
    image, original = read_reduced(tmp_path / "a.jpg", size)
    assert original == (width, height) and image.shape == (height / factor, width / factor, 3)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "bmp"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.6])
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_truncated_image_is_named(tmp_path, suffix, kept):
    path = tmp_path / f"cut.{suffix}"
    write_image(path, np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=r"cut\.\w+: not an image, or a damaged one"):
        read_image(path)


def test_limits(tmp_path):
    path = tmp_path / "a.bmp"
    write_image(path, PICTURE)
    with path.open("r+b") as file:
        file.seek(18)
        file.write(np.array([20_000, 10_000], "<i4").tobytes())
    with pytest.raises(InputError, match="20000 x 10000 pixels, over the limit of 120 million"):
        read_image(path)
    with path.open("wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(InputError, match="larger than the limit of 1024 MiB"):
        read_image(path)


@given(st.integers(1, 700), st.integers(1, 700), st.sampled_from([64, 320]))
def test_letterbox_maps_back_to_the_whole_image(height, width, size):
    image = np.zeros((height, width, 3), np.uint8)
    padded, fitted = letterbox(image, size), fitted_size(image, size)
    assert max(padded.shape) == size and padded.shape[0] % 32 == padded.shape[1] % 32 == 0
    content = cv2.boundingRect((padded[..., 0] == 0).astype(np.uint8))
    assert content == (0, 0, fitted.width, fitted.height)


@given(st.integers(1, 700), st.integers(1, 700), st.sampled_from([64, 320]))
def test_resizing_is_opencvs_to_within_rounding(height, width, size):
    noise = np.random.default_rng(0).integers(0, 256, (height, width + 3, 3), np.uint8)
    image = cv2.blur(noise, (3, 3))[:, 3:]  # whose rows lie apart
    ours = fit(image, size)
    method = cv2.INTER_AREA if 2 * size < max(height, width) else cv2.INTER_LINEAR
    np.testing.assert_allclose(
        ours, cv2.resize(image, ours.shape[1::-1], interpolation=method).astype(int), atol=1
    )
