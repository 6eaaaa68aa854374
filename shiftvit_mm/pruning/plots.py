"""The figures of layer selection and of the analysis."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from ..utils.files import write_figure
from .analysis import FREQUENCIES, BlockProfile
from .selection import Selection

_SPECTRA_PER_ROW = 4


def plot_scores(selection: Selection, path: Path) -> None:
    """A heat map with a row for each round, and a star on the layer that it picked."""
    layers = range(max(selection.scores[0]) + 1)
    scores = np.array([[row.get(layer, np.nan) for layer in layers] for row in selection.scores])
    rounds = range(len(scores))
    figure = Figure(figsize=(2 + 0.6 * len(layers), 1.6 + 0.5 * len(rounds)), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(scores, norm=LogNorm() if (scores > 0).any() else None, aspect="auto")
    axes.scatter(selection.removed, rounds, s=160, marker="*", c="white", edgecolors="black")
    axes.set_xticks(layers)
    axes.set_yticks(rounds, [str(index + 1) for index in rounds])
    axes.set(xlabel="attention layer", ylabel="round")
    figure.colorbar(image, label="transfer entropy")
    write_figure(path, figure)


def plot_entropies(profiles: Mapping[str, Sequence[BlockProfile]], path: Path) -> None:
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    for (name, blocks), line in zip(profiles.items(), ("-", "--"), strict=False):
        attention = np.array([block.attention_entropy for block in blocks], dtype=float)
        axes.plot(attention, f"C0o{line}", label=f"attention, {name}")
        axes.plot([block.mlp_entropy for block in blocks], f"C1s{line}", label=f"MLP, {name}")
        axes.set(xticks=range(len(blocks)), xlabel="block", ylabel="entropy")
    axes.legend()
    write_figure(path, figure)


def plot_spectra(profiles: Mapping[str, Sequence[BlockProfile]], path: Path) -> None:
    """Amplitudes are relative to frequency 0, since every removed attention doubles them all."""
    count = max(map(len, profiles.values()))
    rows = math.ceil(count / _SPECTRA_PER_ROW)
    figure = Figure(figsize=(11, 0.6 + 2.2 * rows), layout="constrained")
    grid = figure.subplots(rows, _SPECTRA_PER_ROW, sharex=True, sharey=True, squeeze=False)
    for name, blocks in profiles.items():
        for index, (axes, block) in enumerate(zip(grid.flat, blocks, strict=False)):
            amplitude = np.array(block.spectrum, dtype=float)
            held = np.isfinite(amplitude)  # A small map lacks some frequencies.
            relative = amplitude[held] / amplitude[0]
            axes.semilogy(np.array(FREQUENCIES)[held], relative, ".-", label=name)
            removed = ", no attention" if block.attention_entropy is None else ""
            axes.set_title(f"block {index}{removed}")
    for axes in grid.flat[count:]:
        axes.remove()
    grid[0, 0].legend()
    figure.supxlabel("frequency (cycles per token)")
    figure.supylabel("amplitude, relative to frequency 0")
    write_figure(path, figure)
