"""Weights alone, with what `load` needs and nothing of the run or the machine."""

import json
from pathlib import Path

from safetensors.torch import save

from ..checkpoint.format import FORMAT_VERSION, SAFETENSORS_META_KEY
from ..engine.work_dir.checkpoints import plain
from ..inference.predictor import Predictor


def write_weights(predictor: Predictor, path: Path) -> None:
    meta = {
        "format_version": FORMAT_VERSION,
        "task": predictor.task.value,
        "config": predictor.recipe.to_dict(),
        "dataset_meta": predictor.classes.to_meta(),
    }
    tensors = {name: tensor.contiguous() for name, tensor in predictor.model.state_dict().items()}
    path.write_bytes(save(tensors, {SAFETENSORS_META_KEY: json.dumps(plain(meta))}))
