import struct
import zlib

import numpy as np
import pytest
from data_builders import save_image
from PIL import Image, ImageOps

from shiftvit_mm.data import text
from shiftvit_mm.data.images import check_image, read_image
from shiftvit_mm.data.listing import list_images
from shiftvit_mm.errors import UserError


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "jpg"), ("CMYK", "jpg"), ("RGBA", "png"), ("P", "png"), ("RGB", "tif")],
)
def test_every_colour_mode_is_read_as_bgr(tmp_path, mode, suffix):
    image = Image.new("RGB", (8, 6), (204, 102, 51)).convert(mode)
    pixels = read_image(save_image(tmp_path / f"a.{suffix}", image))
    assert pixels.dtype == np.uint8
    np.testing.assert_allclose(pixels[..., ::-1], image.convert("RGB"), atol=3)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_are_turned_upright(tmp_path, orientation, suffix):
    grey = np.add.outer(np.arange(16) * 9, np.arange(32) * 3).astype(np.uint8)
    path = save_image(tmp_path / f"a.{suffix}", np.dstack([grey] * 3), orientation=orientation)
    with Image.open(path) as image:
        upright = ImageOps.exif_transpose(image)
    np.testing.assert_allclose(read_image(path), upright, atol=4)
    assert check_image(path).upright_size == upright.size


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "bmp", "tif", "gif", "avif"])
@pytest.mark.parametrize("share", [0, 0.02, 0.6])
@pytest.mark.parametrize("read", [read_image, check_image])
def test_a_cut_image_is_named(tmp_path, read, share, suffix):
    path = save_image(tmp_path / f"a.{suffix}")
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(UserError, match=rf"a\.{suffix} .*cut short"):
        read(path)


def test_a_jpeg_may_have_data_after_its_end(tmp_path):
    path = save_image(tmp_path / "motion.jpg")
    path.write_bytes(path.read_bytes() + b"a video")
    assert check_image(path)[:3] == (48, 32, 1)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [16_000, 60_000])
def test_an_image_past_the_limit_is_refused_from_its_header(tmp_path, side):
    path = save_image(tmp_path / "a.png")
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(UserError, match="more than 250,000,000 pixels"):
        read_image(path)


def test_an_annotation_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "big.json").open("wb") as file:
        file.truncate(text.MAX_ANNOTATION_BYTES + 1)
    with pytest.raises(UserError, match="larger than 4 GiB"):
        text.read_json(tmp_path / "big.json")


def test_listing_follows_links_but_not_loops(tmp_path):
    save_image(tmp_path / "root/b.JPG")
    save_image(tmp_path / "elsewhere/a.png")
    (tmp_path / "root/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/loop").symlink_to(tmp_path / "root")
    assert list_images(tmp_path / "root") == [tmp_path / "root/b.JPG", tmp_path / "root/link/a.png"]
