"""Write `report.json` and `report.html`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ...data import PreparedData
from ...data.choices import Choices, decide
from ...data.images import decode_image
from ...data.pixels import PixelFormat
from ...data.text import clean_name
from ...utils.console import say
from ...utils.files import write_json, write_text
from . import sentences
from .analysis import Analysis, Example
from .page import render_page
from .pictures import ImageReader

FILE_NAMES = ("report.html", "report.json")
_ACTIONS = ("repaired", "dropped", "noted")


@dataclass(frozen=True)
class Report:
    """A written report.

    Args:
        page: Its `report.html`, beside which lies `report.json`.
        weakest: A sentence that names the weakest classes.
        warning: A sentence if the model is no better than the trivial guess, or not clearly so.
    """

    page: Path
    weakest: str
    warning: str | None


def write_report(
    folder: Path,
    analysis: Analysis,
    data: PreparedData,
    *,
    subject: str,
    metrics: Mapping[str, float],
    training: Mapping[str, Any] | None = None,
) -> Report:
    """Write both files, and warn on the console of a model that may have learnt nothing.

    Args:
        folder: Where they go.
        analysis: What the validation showed.
        data: The dataset that was scored.
        subject: What was scored, such as a checkpoint's path.
        metrics: The scores of that validation.
        training: For a training run, the `step` of that validation, the `last_step`, and
            the series of `losses`, `validation` and `lr`, each as steps and values by name.
    """
    if warning := sentences.warning(analysis):
        say(warning)
    names = [*analysis["classes"], None]
    content = {
        "task": data.report["task"],
        "subject": subject,
        "step": training["step"] if training else None,
        "summary": sentences.summary(analysis),
        "warning": warning,
        "beats_trivial_guess": sentences.beats_trivial_guess(analysis),
        "images": analysis["images"],
        "scores": analysis["scores"],
        "metrics": dict(metrics),
        "weakest_classes": sentences.weakest_classes(analysis),
        "classes": analysis["classes"],
        "confusion": [
            {"truth": names[truth], "predicted": names[predicted], "count": count}
            for truth, predicted, count in analysis["confusion"]
        ],
        **analysis["details"],
        "worst_images": _listed(analysis["worst_images"]),
        "confident_mistakes": _listed(analysis["confident_mistakes"]),
    }
    shown = content | {"training": training, "data": _data_findings(data.report)}
    page = render_page(analysis, shown, _image_reader(data))
    page_file, json_file = (folder / name for name in FILE_NAMES)
    write_json(json_file, content)
    write_text(page_file, page)
    return Report(page_file, sentences.weakest_sentence(analysis), warning)


def _listed(examples: list[Example]) -> list[dict[str, Any]]:
    return [{"file": example["file"], **example["facts"]} for example in examples]


def _data_findings(report: Mapping[str, Any]) -> dict[str, Any]:
    """A dataset of the config's own class is not checked, and has only `images`."""
    trained = report.get("counts", {}).get("train", ())
    return {
        "root": report.get("root"),
        "layout": report.get("layout"),
        "images": report["images"],
        "counted": report.get("counted"),
        "trained": dict(zip(map(clean_name, report["classes"]), trained, strict=False)),
        "notes": report.get("notes", []),
        "findings": [{"action": a, **found} for a in _ACTIONS for found in report.get(a, [])],
    }


def _image_reader(data: PreparedData) -> ImageReader:
    samples = data.corpus.splits["val"] if data.corpus else ()
    as_stored = {sample.path for sample in samples if not sample.upright}

    @cache
    def pixels() -> PixelFormat:
        # A results file comes without a model that says how to read deep images.
        if data.corpus and data.corpus.has_images and data.choices == Choices():
            return decide(data.corpus, data.classes, {})
        return data.choices

    def read(path: str) -> np.ndarray:
        return decode_image(path, upright=path not in as_stored, pixels=pixels())

    return read
