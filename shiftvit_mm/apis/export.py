"""Export a checkpoint as a verified ONNX model, or as weights alone."""

from dataclasses import dataclass
from importlib.util import find_spec
from os import PathLike
from pathlib import Path

from mmengine import Config

from ..checkpoint.writing import checkpoint_meta, write_safetensors
from ..errors import UserError
from ..export.graph import BackboneGraph
from ..export.metadata import onnx_metadata
from ..tasks import task_of
from ..utils.files import write_atomically
from ..utils.outputs import check_output_file
from .load import load


@dataclass(frozen=True)
class Exported:
    """The outcome of `export`.

    Args:
        path: The file that was written.
        difference: The largest seen between ONNX Runtime and PyTorch. None for weights alone.
    """

    path: Path
    difference: float | None = None


def export(
    checkpoint: str | PathLike[str],
    out: str | PathLike[str],
    *,
    config: str | Path | Config | None = None,
    backbone: bool = False,
    overwrite: bool = False,
) -> Exported:
    """Write a checkpoint's model for use elsewhere.

    Args:
        checkpoint: What `load` takes.
        out: An .onnx file, which is written only if it agrees with PyTorch, or a .safetensors
            file, with what `load` needs and nothing of the run or the machine.
        config: A trusted config, as for `load`.
        backbone: Whether to leave the neck and heads out of an .onnx file.
        overwrite: Whether to replace `out` if it exists.

    Example:
        export("best.pth", "model.onnx")
    """
    path = Path(out).expanduser()
    _check_target(path, Path(checkpoint).expanduser(), backbone)
    check_output_file(path, overwrite)
    predictor = load(checkpoint, "cpu", config=config)
    if path.suffix == ".safetensors":
        meta = checkpoint_meta(predictor.task, predictor.recipe, predictor.dataset_meta)
        write_safetensors(path, predictor.model.state_dict(), meta)
        return Exported(path)

    from ..export import onnx_file

    graph = (BackboneGraph if backbone else task_of(predictor.recipe).export_graph)(
        predictor.model
    ).eval()
    proto = onnx_file.trace(graph, onnx_metadata(predictor, graph))
    difference = onnx_file.verify(graph, proto)
    with write_atomically(path) as partial:
        partial.write_bytes(proto.SerializeToString())
    return Exported(path, difference)


def _check_target(path: Path, checkpoint: Path, backbone: bool) -> None:
    if path.suffix not in (".onnx", ".safetensors"):
        raise UserError(f"--out is {path}. Name a file that ends in .onnx or .safetensors.")
    if path.resolve() == checkpoint.resolve():
        raise UserError("--out is the checkpoint itself. Name another file.")
    if path.suffix == ".safetensors" and backbone:
        raise UserError(
            "--backbone is for .onnx files: --pretrained reads a whole model's weights."
        )
    if path.suffix == ".onnx" and not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise UserError("ONNX export needs more packages: pip install onnx onnxruntime onnxscript")
