"""COCO's run-length encoding of a mask, at a cost that follows the object and not the image."""

from itertools import pairwise
from typing import Any

import numpy as np
from hotcoco import mask as rle

Rle = dict[str, Any]


def encode_region(columns: np.ndarray, left: int, top: int, height: int, width: int) -> Rle:
    """Encode an image's mask that is empty but for these boolean columns, from `left` and `top`."""
    changes = np.diff(columns, axis=1, prepend=False, append=False)
    column, row = np.divmod(np.flatnonzero(changes), changes.shape[1])
    return encode_changes((left + column) * height + top + row, 1, height, width)[0]


def encode_changes(places: np.ndarray, count: int, height: int, width: int) -> list[Rle]:
    """Encode `count` masks from the places at which they turn on or off.

    Before pixel x, y of mask n is the place `n * (height * width + 1) + x * height + y`.
    """
    pixels = height * width
    # A run that goes on from the bottom of one column to the top of the next changes twice there.
    places, repeats = np.unique(places, return_counts=True)
    owners, edges = np.divmod(places[repeats & 1 == 1], pixels + 1)
    owners, edges = owners[edges < pixels], edges[edges < pixels]
    encoded = []
    for start, end in pairwise(owners.searchsorted(np.arange(count + 1)).tolist()):
        bounds = np.concatenate([[0], edges[start:end], [pixels]])
        runs = dict(size=[height, width], counts=(bounds[1:] - bounds[:-1]).tolist())
        encoded.append(dict(runs, counts=rle.rle_to_string(runs).encode()))
    return encoded


def decode_region(mask: Rle) -> tuple[np.ndarray, int, int]:
    """Return the mask within its enclosing box, and that box's left and top."""
    left, top, width, height = map(int, rle.to_bbox(mask))
    column, row = np.divmod(run_lengths(mask["counts"]).cumsum(), mask["size"][0])
    places = (column - left) * height + (row - top).clip(0, height)
    runs = np.diff(places.clip(0, width * height), prepend=0)
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(width, height).T, left, top


def run_lengths(text: bytes | str) -> np.ndarray:
    """COCO's tools unpack these only into a bitmap of the whole image.

    A character holds five bits of a signed number, and a sixth that says whether more follow.
    From the fourth on, a number is the difference to the last but one.
    """
    codes = np.frombuffer(text.encode() if isinstance(text, str) else text, np.uint8) - np.int64(48)
    is_last = codes & 32 == 0
    starts = np.flatnonzero(np.r_[True, is_last[:-1]])
    shifts = 5 * (np.arange(len(codes)) - starts.repeat(np.diff(starts, append=len(codes))))
    digits = (codes & 31) - 32 * (is_last & (codes & 16 > 0))
    runs = np.add.reduceat(digits << shifts, starts)
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs
