"""Every kind of image file gives its true pixels."""

import io
import pickle
import struct

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from data_builders import save_image
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from shiftvit_mm.data.images import (
    EIGHT_BIT,
    UnreadableImageError,
    check_image,
    convert_image,
    decode_image,
    read_image,
)
from shiftvit_mm.data.intensity import measure_range
from shiftvit_mm.data.pixels import PixelFormat
from shiftvit_mm.errors import UserError

# Each type stores the 8-bit value v as offset + v * step.
UNITS = dict(
    uint8=(0, 1),
    uint16=(1000, 12),
    int16=(-900, 7),
    int32=(-70_000, 900),
    uint32=(3_000_000_000, 2),
    float16=(0, 0.25),
    float32=(-0.5, 0.004),
    float64=(1e9, 1e-3),
)


def noise(height=6, width=9, bands=3, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, bands), np.uint8)


def in_units(levels, dtype, bands=None):
    offset, step = UNITS[dtype]
    pixels = PixelFormat(bands=bands, intensity_range=(offset, offset + 255 * step))
    return (offset + levels.astype(float) * step).astype(dtype), pixels


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def upright(rgb, orientation):
    image = Image.fromarray(rgb)
    image.info["exif"] = exif(orientation).tobytes()
    return np.asarray(ImageOps.exif_transpose(image))


def rgb_of(path, pixels=EIGHT_BIT):
    return read_image(path, pixels)[..., ::-1]


@settings(max_examples=150)
@given(
    dtype=st.sampled_from(list(UNITS)),
    count=st.sampled_from([1, 2, 3, 4, 6, 13]),
    layout=st.sampled_from(["contig", "separate", "pages", "rows"]),
    orientation=st.integers(1, 8),
    compression=st.sampled_from([None, "lzw", "zlib", "zstd"]),
    byteorder=st.sampled_from("<>"),
    bigtiff=st.booleans(),
    data=st.data(),
)
def test_a_tiff_of_any_type_layout_and_orientation_reads_back(
    tmp_path_factory, dtype, count, layout, orientation, data, **options
):
    levels = noise(17, 21, count, data.draw(st.integers(0, 99)))
    bands = None if count in (1, 3) else data.draw(st.tuples(*[st.integers(1, count)] * 3))
    values, pixels = in_units(levels, dtype, bands)
    path = tmp_path_factory.getbasetemp() / "any.tif"
    tifffile.imwrite(
        path,
        values if count > 1 and layout in ("contig", "rows") else values.transpose(2, 0, 1),
        photometric="minisblack",
        planarconfig=layout if count > 1 and layout in ("contig", "separate") else None,
        extratags=[(274, "H", 1, orientation)],
        **options,
    )
    stored = levels[..., np.subtract(bands or (1, min(2, count), count), 1)]

    expected = upright(stored, orientation)
    assert check_image(path).upright_size == expected.shape[1::-1]
    np.testing.assert_array_equal(rgb_of(path, pixels), expected)
    np.testing.assert_array_equal(
        decode_image(path, upright=False, pixels=pixels), stored[..., ::-1]
    )
    np.testing.assert_array_equal(convert_image(values, pixels), stored)


@settings(max_examples=60)
@given(st.sampled_from(["uint8", "uint16"]), st.integers(1, 4), st.integers(1, 8))
def test_a_png_of_any_depth_bands_and_orientation_reads_back(
    tmp_path_factory, dtype, count, orientation
):
    levels = noise(bands=count)
    values, pixels = in_units(levels, dtype)
    expected = levels[..., [0, 1, 2] if count > 2 else [0, 0, 0]]
    if count in (2, 4):
        opacity = levels[..., -1:] // 85 / 3
        values[..., -1:] = np.rint(opacity * np.iinfo(dtype).max)
        expected = np.rint(expected * opacity + 128 * (1 - opacity)).astype(np.uint8)
    chunk = b"eXIf" + exif(orientation).tobytes()[6:]
    chunk = struct.pack(">I", len(chunk) - 4) + chunk + imagecodecs.zlib_crc32(chunk).to_bytes(4)
    content = imagecodecs.png_encode(values)
    path = tmp_path_factory.getbasetemp() / "any.png"
    path.write_bytes(content[:33] + chunk + content[33:])

    expected = upright(expected, orientation)
    assert check_image(path).upright_size == expected.shape[1::-1]
    np.testing.assert_array_equal(rgb_of(path, pixels), expected)
    if dtype == "uint8" or count == 1:  # Pillow itself cuts 16-bit colour down to 8 bits.
        with Image.open(path) as image:
            np.testing.assert_array_equal(convert_image(image, pixels), expected)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("mode", ["1", "P", "CMYK", "YCbCr"])
def test_a_tiff_in_another_colour_space(tmp_path, mode, orientation):
    image = Image.fromarray(noise()).convert(mode)
    image.save(tmp_path / "a.tif", exif=exif(orientation), compression="tiff_lzw")
    expected = upright(np.asarray(image.convert("RGB")), orientation)
    np.testing.assert_allclose(rgb_of(tmp_path / "a.tif"), expected, atol=2)
    with Image.open(tmp_path / "a.tif") as opened:
        np.testing.assert_allclose(convert_image(opened, EIGHT_BIT), expected, atol=2)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("kind", ["pnm", "jp2", "jpg"])
def test_twelve_bits_in_other_formats(tmp_path, kind, count):
    levels = noise(40, 48, count)
    values, pixels = in_units(levels, "uint16")
    content = dict(
        pnm=b"P%d 48 40 4095\n" % (5 + count // 3) + values.astype(">u2").tobytes(),
        jp2=imagecodecs.jpeg2k_encode(values, reversible=True),
        jpg=imagecodecs.jpeg8_encode(values, lossless=True, bitspersample=12),
    )
    (tmp_path / "a").write_bytes(content[kind])
    assert check_image(tmp_path / "a").pixel_type == "integer"
    assert (rgb_of(tmp_path / "a", pixels) == levels).all()


@pytest.mark.parametrize("suffix", ["png", "gif", "webp", "tif", "jp2", "avif"])
def test_strokes_on_a_transparent_ground_lie_on_mid_grey(tmp_path, suffix):
    rgba = np.zeros((16, 16, 4), np.uint8)
    rgba[:, 8:, 3] = 255
    path, expected = save_image(tmp_path / f"a.{suffix}", rgba), 128 - 128 * (rgba[..., 3:] > 0)
    with Image.open(path) as image:
        readings = rgb_of(path), convert_image(image, EIGHT_BIT), convert_image(rgba, EIGHT_BIT)
    for reading in readings:
        np.testing.assert_allclose(reading, np.repeat(expected, 3, 2), atol=3 * (suffix == "avif"))


@pytest.mark.parametrize(("name", "padding"), [("a.bmp", 0), ("a.tif", 255)])
def test_a_fourth_band_that_only_pads_is_left_out(tmp_path, name, padding):
    cv2.imwrite(tmp_path / name, np.dstack([noise(), np.full((6, 9), padding, np.uint8)]))
    np.testing.assert_array_equal(read_image(tmp_path / name), noise())


@pytest.mark.parametrize("suffix", ["gif", "tif", "png"])
def test_of_several_colour_frames_the_first_is_read(tmp_path, suffix):
    first, second = (Image.new("RGB", (8, 6), colour) for colour in ("red", "blue"))
    first.save(tmp_path / f"a.{suffix}", save_all=True, append_images=[second])
    assert check_image(tmp_path / f"a.{suffix}").has_more_frames
    np.testing.assert_array_equal(rgb_of(tmp_path / f"a.{suffix}"), first)


@pytest.mark.parametrize(
    ("segment", "orientation"),
    [
        (b'http://ns.adobe.com/xap/1.0/\0<rdf:Description tiff:Orientation="6"/>', 6),
        (b"Exif\0\0MM\0*\0\0\0\x08" + struct.pack(">HHHIII", 1, 0x112, 4, 1, 6, 0), 6),
        (b"Exif\0\0MM\0*\0\0\0\x08" + struct.pack(">HHHIII", 1, 0x112, 4, 1, 99, 0), 1),
        (b"Exif\0\0MM\0*\0", 1),
        (b"Exif\0\0not a header", 1),
    ],
)
def test_odd_metadata_turns_an_image_alike_everywhere(tmp_path, segment, orientation):
    stream, path = io.BytesIO(), tmp_path / "a.jpg"
    Image.fromarray(noise()).save(stream, "JPEG", dpi=(72, 72))
    marker = b"\xff\xe1" + struct.pack(">H", len(segment) + 2)
    path.write_bytes(stream.getvalue()[:20] + marker + segment + stream.getvalue()[20:])
    expected = upright(np.asarray(Image.open(stream)), orientation)
    assert check_image(path).upright_size == expected.shape[1::-1]
    np.testing.assert_allclose(rgb_of(path), expected, atol=2)
    with Image.open(path) as image:
        np.testing.assert_array_equal(convert_image(image, EIGHT_BIT), expected)


def test_an_avif_is_turned_upright(tmp_path):
    ramp = np.dstack([np.add.outer(np.arange(16) * 9, np.arange(32) * 3).astype(np.uint8)] * 3)
    path = save_image(tmp_path / "a.avif", ramp, orientation=6)
    assert check_image(path).upright_size == (16, 32)
    np.testing.assert_allclose(rgb_of(path), upright(ramp, 6), atol=6)


@pytest.mark.parametrize(
    ("gap", "tags"), [(np.nan, []), (-np.inf, []), (-9999, []), (500, [(42113, "s", 0, "500")])]
)
def test_gaps_and_hot_pixels_leave_the_contrast_alone(tmp_path, gap, tags):
    values = np.tile(np.repeat(np.linspace(20, 30, 11, dtype=np.float32), 3), (20, 1))
    values[:5], values[10, 10] = gap, 1e6
    tifffile.imwrite(tmp_path / "a.tif", values, extratags=tags)
    measured = measure_range([str(tmp_path / "a.tif")], None)
    assert measured == (17.5, 32.5)
    grey = rgb_of(tmp_path / "a.tif", PixelFormat(intensity_range=measured))[..., 0]
    assert (grey[0, 0], grey[10, 10], grey[-1, 4], grey[-1, -4]) == (0, 255, 60, 196)


def test_an_8_bit_model_reads_a_16_bit_photo_but_not_a_sensors_counts():
    np.testing.assert_array_equal(convert_image(noise() * np.uint16(257), EIGHT_BIT), noise())
    with pytest.raises(UserError, match=r"integer pixels from .* trained on 8-bit"):
        convert_image(noise() * np.uint16(16), EIGHT_BIT)


@pytest.mark.parametrize("values", [noise(), noise() / 255, noise() + np.uint16(40_000)])
def test_a_16_bit_model_refuses_other_units(values):
    with pytest.raises(UserError, match="trained on values from 0 to 4095"):
        convert_image(values, PixelFormat(intensity_range=(0, 4095), pixel_types=("integer",)))


def test_a_format_that_cannot_be_read_is_not_called_damaged(tmp_path):
    (tmp_path / "a.heic").write_bytes(b"\0\0\0\x18ftypheic" + bytes(99))
    with pytest.raises(UnreadableImageError, match="is HEIC") as caught:
        check_image(tmp_path / "a.heic")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.path, str(copy)) == (str(tmp_path / "a.heic"), str(caught.value))
