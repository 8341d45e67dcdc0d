import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from mmface_jax import UserError
from mmface_jax.data.sketch import sketch
from mmface_jax.io import images

PICTURE = np.zeros((16, 32, 3), np.uint8)
PICTURE[:, :16] = 255, 0, 0
PICTURE[:, 16:] = 0, 0, 255


def encoded(image, kind="PNG", **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("P", "PNG"),
        ("P", "GIF"),
        ("RGBA", "PNG"),
        ("CMYK", "JPEG"),
        ("CMYK", "TIFF"),
        ("RGB", "HEIF"),
        ("RGB", "WEBP"),
    ],
)
def test_colour_modes_show_the_same_picture(mode, kind):
    decoded = images.decode(encoded(Image.fromarray(PICTURE).convert(mode), kind))
    assert np.abs(decoded.astype(int) - PICTURE)[:, [2, -2]].max() < 12


@pytest.mark.parametrize("mode", ["L", "LA", "1"])
def test_grey_has_one_channel(mode):
    decoded = images.decode(encoded(Image.new("L", (4, 2), 255).convert(mode)))
    np.testing.assert_array_equal(decoded, np.full((2, 4, 1), 255))


@pytest.mark.parametrize(
    ("image", "options", "shown"),
    [
        (Image.new("RGBA", (2, 2), (0, 0, 0, 0)), {}, 255),
        (Image.new("LA", (2, 2), (0, 128)), {}, 127),
        (Image.new("P", (2, 2)), {"transparency": 0}, 255),
    ],
)
def test_transparency_is_over_white(image, options, shown):
    assert (images.decode(encoded(image, **options)) == shown).all()


@pytest.mark.parametrize("kind", ["JPEG", "HEIF"])
def test_exif_rotation_is_applied_once(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    decoded = images.decode(encoded(Image.fromarray(np.rot90(PICTURE)), kind, exif=exif.tobytes()))
    assert np.abs(decoded.astype(int) - PICTURE)[:, [2, -2]].max() < 12


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bits_are_kept(kind):
    raw = np.arange(7000, 7016, dtype=np.uint16).reshape(4, 4)
    np.testing.assert_array_equal(images.decode(encoded(Image.fromarray(raw), kind))[..., 0], raw)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".ppm"])
def test_sixteen_bit_colour_keeps_its_low_byte_unless_it_fills_the_range(suffix):
    def decoded(scale):
        stored = PICTURE[..., ::-1] * np.uint16(scale)
        return images.decode(cv2.imencode(suffix, stored)[1].tobytes())

    np.testing.assert_array_equal(decoded(16), PICTURE * np.uint16(16))
    np.testing.assert_array_equal(decoded(257), PICTURE, strict=True)


def test_sixteen_bit_colour_is_turned_upright_and_put_over_white():
    stored = np.dstack([PICTURE[..., ::-1] * np.uint16(16), np.full((16, 32), 65535, np.uint16)])
    stored[0, 0, 3] = 0
    png, exif = cv2.imencode(".png", np.rot90(stored))[1].tobytes(), Image.Exif()
    exif[0x0112] = 6
    chunk = b"eXIf" + exif.tobytes()[6:]
    chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    expected = PICTURE * np.uint16(16)
    expected[0, 0] = 4080
    np.testing.assert_array_equal(images.decode(png[:33] + chunk + png[33:]), expected)


def test_a_sixteen_bit_colour_tiff_is_turned_once():
    stored = np.rot90(PICTURE * np.uint16(16))
    tags = {256: 16, 257: 32, 258: 16, 259: 1, 262: 2, 273: 8, 274: 6, 277: 3, 279: stored.nbytes}
    entries = b"".join(struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    head = b"II*\0" + struct.pack("<I", 8 + stored.nbytes)
    tiff = head + stored.tobytes() + struct.pack("<H", len(tags)) + entries + bytes(4)
    np.testing.assert_array_equal(images.decode(tiff), PICTURE * np.uint16(16))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [11_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    data = bytearray(encoded(Image.new("L", (1, 1))))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(UserError, match="120 megapixels"):
        images.decode(bytes(data))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "WEBP", "BMP", "GIF"])
def test_damage_gives_a_picture_or_a_reason(kind):
    rng, whole = np.random.default_rng(0), encoded(Image.fromarray(PICTURE), kind)
    with pytest.raises(UserError):
        images.decode(whole[: len(whole) // 2])
    for _ in range(60):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[rng.integers(min(len(whole), 200))] = rng.integers(8)
        try:
            assert images.decode(damaged.tobytes()).shape[-1] in (1, 3)
        except UserError:
            continue


def test_a_sketch_is_white_but_for_the_dark_side_of_edges():
    photo = np.zeros((256, 256, 3), np.uint8)
    photo[:, 128:] = 200
    row = sketch(photo)[100, :, 0]
    assert row[:110].min() == row[128:].min() == 255
    assert row[127] < 20
