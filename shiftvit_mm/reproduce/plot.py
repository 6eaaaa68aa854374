"""Accuracy against speed. Trials never share axes with reproductions and published figures."""

from collections import defaultdict
from collections.abc import Sequence

from matplotlib.figure import Figure

from .request import Request
from .results import Result

_MARKERS = "osD^"
_COLOURS = 10


# A model's name, its speed, its score, and whether that score is a published one.
_Point = tuple[str, float, float, bool]


def plot(request: Request, results: Sequence[Result]) -> Figure:
    panels = _panels(results, request.quick)
    figure = Figure(figsize=(10, 4.5 * max(len(panels), 1)), layout="constrained")
    if not panels:
        figure.text(0.5, 0.5, "No row has both a speed and a score yet.", ha="center")
    for index, ((title, metric), points) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(len(panels), 1, index)
        axes.set(title=title, xlabel="images per second", ylabel=metric)
        axes.grid(alpha=0.3)
        models = list(dict.fromkeys(model for model, *_ in points))
        handles = {}
        for model, speed, score, is_published in points:
            shape, colour = divmod(models.index(model), _COLOURS)
            (handles[model],) = axes.plot(
                speed,
                score,
                f"C{colour}{_MARKERS[shape % len(_MARKERS)]}",
                fillstyle="none" if is_published else "full",
            )
        axes.legend(handles.values(), handles, fontsize=7, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def _panels(results: Sequence[Result], quick: bool) -> dict[tuple[str, str], list[_Point]]:
    panels = defaultdict(list)
    for result in results:
        speed = result.cost.images_per_second
        if not speed or result.metric != result.row.metrics[0].name:
            continue
        dataset = result.row.dataset.title
        full = f"{dataset}: measured (filled) and published (hollow)"
        published = None if quick else result.published  # A small model's speed is not theirs.
        scores = (
            (full, published, True),
            (full, result.measured, False),
            (f"Trials of the {dataset} rows: no reproductions", result.trial, False),
        )
        for title, score, is_published in scores:
            if score is not None:
                panels[title, result.metric].append((result.row.name, speed, score, is_published))
    return panels
