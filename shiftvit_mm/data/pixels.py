"""Turn stored pixels of any type, in any number of bands, into the 8-bit RGB that models take."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..errors import UserError

MID_GREY = 128
PIXEL_TYPES = {"uint8": "8-bit", "integer": "16-bit or other integer", "float": "floating-point"}
# 16-bit values that span this much are no 12- or 14-bit sensor's, so their top byte is the image.
FULL_SCALE_SPAN = 2**14
_LEAST_OPAQUE_SHARE = 0.1


class Raster(NamedTuple):
    """An image's values as they are stored, height x width x bands.

    With `has_alpha`, the last band is opacity. `no_data` is the value that marks a gap.
    """

    values: np.ndarray
    has_alpha: bool = False
    premultiplied: bool = False
    no_data: float | None = None

    @property
    def pixel_type(self) -> str:
        if self.values.dtype == np.uint8:
            return "uint8"
        return "float" if self.values.dtype.kind == "f" else "integer"

    def select(self, bands: tuple[int, ...] | None) -> np.ndarray:
        """Return the bands with these numbers, from 1, or else all but alpha."""
        if bands and self.values.shape[2] >= max(bands):
            return self.values[..., [band - 1 for band in bands]]
        return self.values[..., :-1] if self.has_alpha else self.values

    def is_data(self, values: np.ndarray) -> np.ndarray:
        finite = np.isfinite(values)
        return finite if self.no_data is None else finite & (values != self.no_data)


def looks_like_alpha(band: np.ndarray) -> bool:
    """Tell opacity from a measurement such as infrared, which TIFF writers often tag as alpha."""
    visible = np.count_nonzero(band)
    opaque = np.count_nonzero(band == _opaque(band))
    return bool(opaque >= _LEAST_OPAQUE_SHARE * visible or band.min() == band.max())


def _opaque(band: np.ndarray) -> float:
    return 1 if band.dtype.kind == "f" else np.iinfo(band.dtype).max


@dataclass(frozen=True, kw_only=True)
class PixelFormat:
    """The images that a model was trained on. The default is 8-bit grey or colour.

    Args:
        bands: The bands that become red, green and blue, from 1.
        band_count: How many bands the images have, if `bands` picks from them.
        intensity_range: The values that become 0 and 255, in images that are not 8-bit.
        pixel_types: The keys of `PIXEL_TYPES` that occurred.
    """

    bands: tuple[int, ...] | None = None
    band_count: int | None = None
    intensity_range: tuple[float, float] | None = None
    pixel_types: tuple[str, ...] = ("uint8",)

    def to_rgb(self, raster: Raster) -> np.ndarray:
        """Convert an image that has passed `check_layout`. The result may be a view of it."""
        values = raster.select(self.bands)
        if values.dtype != np.uint8:
            values = self._to_uint8(values, raster)
        if raster.has_alpha and not self.bands:
            alpha = raster.values[..., -1:]
            opacity = np.nan_to_num(alpha / np.float32(_opaque(alpha))).clip(0, 1)
            front = values if raster.premultiplied else values * opacity
            values = np.rint(front + MID_GREY * (1 - opacity)).clip(0, 255).astype(np.uint8)
        return np.repeat(values, 3, axis=2) if values.shape[2] == 1 else values

    def _to_uint8(self, values: np.ndarray, raster: Raster) -> np.ndarray:
        if not self.intensity_range:
            return (values >> 8).astype(np.uint8)
        low, high = self.intensity_range
        scaled = values.astype(np.result_type(values.dtype, np.float32))
        scaled[~raster.is_data(values)] = low
        np.clip(scaled, low, high, out=scaled)
        scaled -= low
        scaled *= 255 / (high - low)
        return np.rint(scaled, out=scaled).astype(np.uint8)

    def check(self, name: object, raster: Raster) -> None:
        """Refuse an image that the model would see wrongly."""
        self.check_layout(name, raster.pixel_type, raster.values.shape[2], raster.has_alpha)
        if raster.pixel_type != "uint8":
            values = raster.select(self.bands)
            values = values[raster.is_data(values)]
            low, high = (values.min(), values.max()) if values.size else (0, 0)
            self.check_values(name, raster.pixel_type, float(low), float(high))

    def check_layout(self, name: object, pixel_type: str, band_count: int, has_alpha: bool) -> None:
        is_picture = band_count - has_alpha in (1, 3)
        if not self.bands and not is_picture:
            raise UserError(
                f"{name} has {band_count} bands or pages, and a model takes grey or colour (height "
                "x width x 3). Train with --bands A B C, such as --bands 1 2 "
                f"{min(3, band_count)}, to choose the three that it sees."
            )
        if self.bands and not (is_picture and self.bands == (1, 2, 3)):
            needed = self.band_count or max(*self.bands, band_count)
            if band_count != needed:
                raise UserError(
                    f"{name} has {band_count} band(s), and the model reads bands "
                    f"{' '.join(map(str, self.bands))} of {needed}. Use images with those bands."
                )
        if pixel_type == "uint8" and pixel_type not in self.pixel_types:
            raise self._other_pixels(name, "8-bit pixels")

    def check_values(self, name: object, pixel_type: str, low: float, high: float) -> None:
        """Refuse values from `low` to `high`, of a type other than 8-bit, in other units."""
        if self.intensity_range:
            bottom, top = self.intensity_range
            width = top - bottom
            is_flattened = 0 < high - low < width / 255 or high < bottom or low > top
            fits = pixel_type in self.pixel_types or not is_flattened
            fits &= low == high or (bottom - width <= high and low <= top + width)
        else:
            is_16_bit = pixel_type == "integer" and low >= 0 and high < 2**16
            fits = is_16_bit and high - low >= FULL_SCALE_SPAN
        if not fits:
            found = f"{PIXEL_TYPES[pixel_type]} pixels from {low:g} to {high:g}"
            raise self._other_pixels(name, found)

    def _other_pixels(self, name: object, found: str) -> UserError:
        known = "8-bit (uint8) images. Convert it to 8 bits"
        if self.intensity_range:
            known = "values from {:g} to {:g}. Use images in those units"
            known = known.format(*self.intensity_range)
        return UserError(
            f"{name} has {found}, but the model is trained on {known}, or train on images like it."
        )
