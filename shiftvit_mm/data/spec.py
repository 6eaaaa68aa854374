"""What a task tells the data layer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from mmengine import Config

from .corpus import Sample
from .dataset import CorpusDataset
from .source import Location


@dataclass(frozen=True, kw_only=True)
class DataSpec:
    """How a task's data is loaded, and a config fitted to it.

    Args:
        task: The task's name, under which its formats are registered.
        dataset: Our dataset class, which replaces the config's.
        imports: The modules that register the types which `fit_config` writes into a config.
        stock_location: Where a library's own dataset entry points, or None if we would read it
            differently.
        replaces_metric: Whether ours gives the same figures as this metric entry.
        fit_config: Edits a config's heads, pipelines and metrics for a corpus, given our dataset
            entry for each loader. Returns notes for the console.
        draw_labels: Draws a sample's labels on Matplotlib axes, given the corpus and its colours.
        counted: What a sample's labels count, in the plural.
    """

    task: str
    dataset: type[CorpusDataset]
    imports: tuple[str, ...]
    stock_location: Callable[[Mapping[str, Any]], Location | None]
    replaces_metric: Callable[[Mapping[str, Any]], bool]
    fit_config: Callable[[Config, Any, dict[str, dict[str, Any]]], list[str]]
    draw_labels: Callable[[Any, Sample, Any, np.ndarray], None]
    counted: str = "images"
