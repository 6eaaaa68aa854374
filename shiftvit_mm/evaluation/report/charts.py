"""Lay out line charts, which the page draws as SVG."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

WIDTH, HEIGHT = 300, 180
_MOST_POINTS = 300


class Chart(NamedTuple):
    """`lines` has each series' points, and the ticks are a place and a text, in SVG units."""

    lines: dict[str, list[list[float]]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def line_chart(series: Mapping[str, Iterable[Iterable[float]]], *, shares: bool = False) -> Chart:
    """Lay out named series of x and y. With `shares`, both axes span at least 0 to 1."""
    arrays = {name: np.array(list(points), float).reshape(-1, 2) for name, points in series.items()}
    arrays = {name: _thinned(xy[np.isfinite(xy).all(1)]) for name, xy in arrays.items()}
    everything = np.concatenate([[[0, 0], [shares, shares]], *arrays.values()])
    xs, ys = (_ticks(values.min(), values.max()) for values in everything.T)

    def across(x: np.ndarray) -> np.ndarray:
        return np.interp(x, xs[[0, -1]], [0, WIDTH]).round(1)

    def down(y: np.ndarray) -> np.ndarray:
        return np.interp(y, ys[[0, -1]], [HEIGHT, 0]).round(1)

    return Chart(
        lines={
            name: np.c_[across(xy[:, 0]), down(xy[:, 1])].tolist() for name, xy in arrays.items()
        },
        x_ticks=list(zip(across(xs).tolist(), map(_tick_text, xs), strict=True)),
        y_ticks=list(zip(down(ys).tolist(), map(_tick_text, ys), strict=True)),
    )


def _thinned(points: np.ndarray) -> np.ndarray:
    if len(points) <= _MOST_POINTS:
        return points
    return np.array([part.mean(0) for part in np.array_split(points, _MOST_POINTS)])


def _ticks(low: float, high: float) -> np.ndarray:
    from matplotlib.ticker import MaxNLocator

    return np.array(MaxNLocator(5, steps=[1, 2, 5]).tick_values(low, high if high > low else 1))


def _tick_text(value: float) -> str:
    return f"{value / 1000:g}k" if abs(value) >= 10_000 else f"{value:g}"
