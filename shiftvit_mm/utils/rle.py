"""COCO's run-length encoding of a mask, at a cost that follows the object and not the image."""

from typing import Any

import numpy as np
from hotcoco import mask as rle

Rle = dict[str, Any]


def encode_region(columns: np.ndarray, left: int, top: int, height: int, width: int) -> Rle:
    """Encode an image's mask that is empty but for these boolean columns, from `left` and `top`."""
    changes = np.diff(columns, axis=1, prepend=False, append=False)
    column, row = np.divmod(np.flatnonzero(changes), changes.shape[1])
    # A run that goes on from the bottom of one column to the top of the next changes twice there.
    edges, repeats = np.unique((left + column) * height + top + row, return_counts=True)
    edges = edges[(repeats == 1) & (edges < height * width)]
    runs = dict(
        size=[height, width], counts=np.diff(edges, prepend=0, append=height * width).tolist()
    )
    return dict(runs, counts=rle.rle_to_string(runs).encode())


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
