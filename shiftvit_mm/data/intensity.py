"""Measure the range of values that a dataset's 16-bit or floating-point images use."""

from collections.abc import Sequence
from functools import partial
from math import ceil

import cv2
import numpy as np

from ..errors import UserError
from .images import read_raster
from .parallel import map_files

_MOST_IMAGES = 256
_LONGEST_SIDE = 2048
# Values that mark a gap or a saturated sensor by custom, whether or not the file says so.
_MARKERS = (-9999, -32767, -32768, 32767, 65535)
_LARGEST_MEASUREMENT = 1e30
_ROOM_FOR_OUTLIERS = 0.25


def measure_range(paths: Sequence[str], bands: tuple[int, ...] | None) -> tuple[float, float]:
    """Return the lowest and highest value, unless outliers would then squeeze all the rest.

    Args:
        paths: The images, of which an evenly spaced sample is read.
        bands: The bands to measure, from 1. None takes all but alpha.
    """
    sample = paths[:: ceil(len(paths) / _MOST_IMAGES)]
    results = map_files(partial(_extremes, bands), sample)
    if not (rows := [row for row in results if row and not isinstance(row, UserError)]):
        return 0.0, 1.0
    lowest, low, high, highest = np.array(rows).T
    bottom, top = np.percentile(low, 1, method="nearest"), np.percentile(high, 99, method="nearest")
    room = _ROOM_FOR_OUTLIERS * (top - bottom) or np.inf
    bottom, top = max(lowest.min(), bottom - room), min(highest.max(), top + room)
    return float(bottom), float(top if top > bottom else bottom + max(1, abs(bottom)))


def _extremes(bands: tuple[int, ...] | None, path: str) -> tuple[float, ...]:
    """The lowest value, the lowest and highest but for hot pixels and markers, and the highest."""
    raster = read_raster(path)[1]
    step = ceil(max(raster.values.shape[:2]) / _LONGEST_SIDE)
    raster = raster._replace(values=raster.values[::step, ::step])
    stored = raster.select(bands)
    values = stored.astype(np.float64).clip(-_LARGEST_MEASUREMENT, _LARGEST_MEASUREMENT)
    is_data = raster.is_data(stored)
    if raster.has_alpha and not bands:
        is_data &= raster.values[..., -1:] > 0
    if not is_data.any():
        return ()
    is_usual = is_data & ~np.isin(values, _MARKERS) & (np.abs(values) < _LARGEST_MEASUREMENT)
    typical = np.median(values[is_usual if is_usual.any() else is_data])
    smooth = cv2.medianBlur(np.where(is_usual, values, typical).astype(np.float32), 3)
    # A gap becomes 0, so the range starts lower to keep the darkest data apart from it.
    has_gaps = not raster.is_data(stored).all() and smooth.max() > smooth.min()
    lowest = values[is_data].min() - has_gaps * _ROOM_FOR_OUTLIERS * float(np.ptp(smooth))
    return lowest, float(smooth.min()), float(smooth.max()), values[is_data].max()
