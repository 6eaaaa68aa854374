"""Predict on files, folders and videos, and write the results."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from mmengine import Config

from ..data.images import StrPath
from ..errors import UserError
from ..inference.base import DRAWING_THRESHOLD, TOP_K
from ..inference.feed import results_for
from ..inference.inputs import InputFile, find_inputs
from ..inference.overlays import OverlayWriter
from ..inference.predictor import Predictor
from ..utils.console import progress_bar
from ..utils.outputs import output_folder
from .load import load


@dataclass
class PredictSummary:
    """The outcome of `predict`.

    Args:
        results: The file or folder of results.
        overlays: The folder of drawings, if any were asked for.
        images: How many images and video frames were done.
        failures: A message for each file that could not be read.
    """

    results: Path
    overlays: Path | None
    images: int = 0
    failures: list[str] = field(default_factory=list)


def predict(
    checkpoint: StrPath | Predictor,
    inputs: StrPath | Sequence[StrPath],
    out: StrPath,
    *,
    config: str | Path | Config | None = None,
    device: str | torch.device | None = None,
    amp: bool | None = None,
    image_size: int | None = None,
    tile: bool | None = None,
    overlays: bool = True,
    threshold: float = DRAWING_THRESHOLD,
    top_k: int = TOP_K,
    overwrite: bool = False,
    progress: bool = True,
) -> PredictSummary:
    """Predict on images and videos, and write the results and overlays.

    Args:
        checkpoint: What `load` takes, or a predictor that it returned.
        inputs: Images, videos and folders of them.
        out: The folder to write in.
        config: A trusted config, as for `load`.
        device: As for `load`.
        amp: As for `load`.
        image_size: As for `load`.
        tile: As for `load`.
        overlays: Whether to draw the results on the images.
        threshold: The lowest score drawn. The results file has every object.
        top_k: The classes that a classifier lists for each image.
        overwrite: Whether to replace our earlier results in `out`.
        progress: Whether to show a progress bar.

    Example:
        predict("best.pth", ["photos", "street.mp4"], "predictions").results
    """
    if not 0 <= threshold <= 1 or top_k < 1:
        raise UserError("--threshold must lie between 0 and 1, and --top-k must be at least 1.")
    if threshold != DRAWING_THRESHOLD and not overlays:
        raise UserError("--threshold has no effect with --no-overlays: the results hold all.")
    options: dict[str, Any] = dict(
        config=config, device=device, amp=amp, image_size=image_size, tile=tile
    )
    given = [name for name, value in options.items() if value is not None]
    if isinstance(checkpoint, Predictor) and given:
        raise UserError(f"{given[0]} would have no effect on a loaded model. Give it to `load`.")
    predictor = checkpoint if isinstance(checkpoint, Predictor) else load(checkpoint, **options)
    spec, folder = predictor.spec, Path(out).expanduser()
    results, drawings = folder / spec.output, folder / "overlays"
    named = [inputs] if isinstance(inputs, str | PathLike) else inputs
    files = find_inputs(named, skip=[results, drawings])
    if top_k != TOP_K and not hasattr(spec.result, "top"):
        raise UserError(f"--top-k has no effect on a {spec.task} model: it is for classifiers.")
    outputs = [results, drawings] if overlays else [results]
    for output in filter(Path.is_dir, outputs):
        if any(file.path.resolve().is_relative_to(output.resolve()) for file in files):
            raise UserError(f"{output} holds some of the inputs. Choose another --out.")
    stems = {"classes", *(file.stem for file in files)}

    def replaces(path: Path) -> bool:
        """An output is named after its input, or is a frame in a folder that is."""
        inner = Path(*path.parts[1:])
        return not stems.isdisjoint((inner.with_suffix("").as_posix(), inner.parent.as_posix()))

    summary = PredictSummary(results, drawings if overlays else None)
    failures: dict[InputFile, str] = {}
    total = sum(file.frame_count() for file in files)
    with (
        output_folder(folder, [output.name for output in outputs], overwrite, replaces=replaces),
        spec.open_writer(results, top_k) as write,
        OverlayWriter(drawings) as overlay_writer,
        progress_bar(total=total, desc="predict", unit="image")
        if progress
        else nullcontext() as bar,
    ):
        for file, origin, result in results_for(predictor, files, failures):
            write(origin, result)
            if overlays:
                overlay_writer.write(file, result.draw(threshold))
            summary.images += 1
            if bar is not None:
                bar.update()
    summary.failures = [failures[file] for file in files if file in failures]
    return summary
