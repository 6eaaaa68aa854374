"""What a program needs to know to use an ONNX file without this package."""

from typing import Any

from ..inference.predictor import Predictor
from ..models.tiling.grid import OVERLAP
from .graph import Graph


def onnx_metadata(predictor: Predictor, graph: Graph) -> dict[str, Any]:
    cfg = predictor.recipe.model.get("data_preprocessor") or {}
    choices, test_cfg = predictor.choices, predictor.recipe.model.get("test_cfg") or {}
    tiler = predictor.tiler
    return {
        "task": predictor.task,
        **predictor.classes.to_meta(),
        "max_detections": (test_cfg.get("rcnn") or {}).get("max_per_img"),
        "preprocessing": {
            "bands": choices.bands,
            "pixel_types": choices.pixel_types,
            "intensity_range": choices.intensity_range,
            "image_size": choices.image_size,
            "tiles": tiler and dict(side=tiler.side, scale=tiler.scale, overlap=OVERLAP),
            "steps": [step.to_dict() for step in predictor.steps[:-1]],  # The last only packs.
            "channel_order": "RGB" if cfg.get("bgr_to_rgb") or cfg.get("to_rgb") else "BGR",
            "mean": cfg.get("mean") or [0, 0, 0],
            "std": cfg.get("std") or [1, 1, 1],
        },
        "outputs": graph.outputs,
    }
