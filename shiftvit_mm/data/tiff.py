"""Read TIFF files of any pixel type, number of bands and compression."""

from math import prod
from typing import Any

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TIFF, TiffFile

from .pixels import Raster, looks_like_alpha

_INTENSITIES = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)


class Tiff:
    """The first image of an open file. Grey pages of one size are its bands."""

    def __init__(self, file: TiffFile) -> None:
        self._page: Any = file.pages.first
        self._source, self._band_axis = self._page, self._page.axes.find("S")
        series: Any = file.series[0]
        if self._page.ndim == 2 and series.ndim == 3 and self.holds_intensities:
            # A height x width x bands array that was saved without tags has a page for each row.
            by_row = series.kind == "shaped" and series.shape[2] < min(series.shape[:2])
            self._source, self._band_axis = series, 2 if by_row else 0
        self.has_more_frames = sum(other.size for other in file.series) > self._source.size
        self.value_count = prod(self._source.shape)
        sides = [side for axis, side in enumerate(self._source.shape) if axis != self._band_axis]
        self.height, self.width = sides[-2:]
        self.orientation = self._page.tags.valueof("Orientation", 1)

    @property
    def holds_intensities(self) -> bool:
        """False for a palette, inks and the like, which Pillow turns into colours."""
        page = self._page
        is_known = page.photometric in _INTENSITIES and page.compression in TIFF.DECOMPRESSORS
        return is_known and page.bitspersample >= 8

    def read(self) -> Raster:
        page, values = self._page, self._source.asarray(maxworkers=1)
        if self._band_axis >= 0:
            values = np.moveaxis(values, self._band_axis, -1)
        values = values.reshape(self.height, self.width, -1)
        if page.photometric == PHOTOMETRIC.MINISWHITE and values.dtype.kind == "u":
            values[..., :1] = 2**page.bitspersample - 1 - values[..., :1]
        last = page.extrasamples[-1] if page.extrasamples else None
        # OpenCV writes RGBA without a tag.
        is_tagged = last in (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA) or (
            last is None and page.photometric == PHOTOMETRIC.RGB
        )
        return Raster(
            values,
            has_alpha=is_tagged and values.shape[2] in (2, 4) and looks_like_alpha(values[..., -1]),
            premultiplied=last == EXTRASAMPLE.ASSOCALPHA,
            no_data=float(page.nodata) if "GDAL_NODATA" in page.tags else None,
        )
