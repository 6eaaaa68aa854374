"""Trace a graph to ONNX, and compare ONNX Runtime's results with PyTorch's."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn
from warnings import catch_warnings

import numpy as np
import onnx
import onnxruntime
import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import UserError
from ..utils.console import muted_logging
from .box_ops import nms_in_onnx
from .graph import TOLERANCE, Graph

INPUT = "images"
OPSET = 18
# Batch, height and width. None of the sizes checked is traced, and no stride divides the first.
_TRACED = 2, 250, 282
CHECKED = (1, 203, 317), (3, 30, 50), (1, 384, 288)


def trace(graph: Graph, metadata: Mapping[str, Any]) -> onnx.ModelProto:
    axes = {0: "batch", 2: "height", 3: "width"}
    if not graph.dynamic_batch:
        del axes[0]
    try:
        # The exporter warns of its own internals. The check is what tells whether it did well.
        with torch.no_grad(), muted_logging(logging.WARNING), catch_warnings(action="ignore"):
            program = torch.onnx.export(
                graph,
                (_test_images(graph, *_TRACED),),
                input_names=[INPUT],
                output_names=list(graph.outputs),
                dynamic_shapes=(axes,),
                opset_version=OPSET,
                custom_translation_table={torch.ops.shiftvit_mm.nms.default: nms_in_onnx},
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UserError(f"This model cannot be written as ONNX: {reason}") from error
    proto = program.model_proto  # type: ignore[union-attr]
    for node in proto.graph.node:  # Stack traces would publish this machine's paths.
        node.ClearField("metadata_props")
    onnx.helper.set_model_props(
        proto, {key: json.dumps(value, default=str) for key, value in metadata.items()}
    )
    return proto


def verify(graph: Graph, proto: onnx.ModelProto) -> float:
    """Return the largest difference from PyTorch, or refuse the file."""
    largest = 0.0
    for overrides in graph.overrides_to_check:
        with _session(proto, overrides) as session, torch.inference_mode():
            for batch, height, width in CHECKED:
                images = _test_images(graph, batch, height, width)
                try:
                    actual = session.run(None, {INPUT: images.numpy()})
                except Exception as error:  # ONNX Runtime's errors share no base class.
                    _refuse(f"fails at {height}x{width} ({error})")
                difference = graph.difference(images, actual, **overrides)
                if not difference <= TOLERANCE:
                    _refuse(
                        f"differs from PyTorch by {difference:.2g} at {height}x{width}, "
                        f"where {TOLERANCE} is allowed"
                    )
                largest = max(largest, difference)
    return largest


def _refuse(reason: str) -> NoReturn:
    raise UserError(
        f"The ONNX model {reason}, so nothing was written. Export the weights to a .safetensors "
        "file instead, or the backbone alone with --backbone."
    )


@contextmanager
def _session(
    proto: onnx.ModelProto, overrides: Mapping[str, float]
) -> Iterator[onnxruntime.InferenceSession]:
    """The session borrows the values of `overrides`, which live as long as this context."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    values = {}
    for name, value in overrides.items():
        values[name] = onnxruntime.OrtValue.ortvalue_from_numpy(np.array([value], np.float32))
        options.add_initializer(name, values[name])
    yield onnxruntime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])


def _test_images(graph: Graph, batch: int, height: int, width: int) -> Tensor:
    """Noise at several scales, which activates a network much as a natural image does."""
    generator = torch.Generator().manual_seed(height)
    shape = batch if graph.dynamic_batch else 1, 3
    noises = (torch.randn(*shape, side, side, generator=generator) for side in (4, 16, 64))
    return torch.stack([F.interpolate(n, (height, width), mode="bilinear") for n in noises]).sum(0)
