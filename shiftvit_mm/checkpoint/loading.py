"""Put a checkpoint's tensors into a whole model, never skipping one unsaid."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from ..errors import UserError, listed
from .format import Checkpoint

# Layers with an output per class, as the three libraries name them.
_CLASS_LAYER = re.compile(
    r"(^head\.(fc|layers\.head)|\.(fc_cls|fc_reg|conv_logits|conv_seg|\w+(?<!rpn)_cls))"
    r"\.(weight|bias)$"
)
_NUMBERED = re.compile(r"(class[ _]?)?\d+")
# Those of the papers' models, by the part that holds them.
CLASS_LAYERS = dict(
    head=["head.fc"], decode_head=["conv_seg"], roi_head=["fc_cls", "fc_reg", "conv_logits"]
)
# A model may lack these parts of a checkpoint and still compute the rest faithfully.
_OPTIONAL_PARTS = ("roi_head.mask_head.", "auxiliary_head.", "data_preprocessor.")


def load_weights(model: nn.Module, checkpoint: Checkpoint) -> None:
    """Load every tensor of `model` from `checkpoint`, or refuse."""
    tensors, wanted = _in_model_layout(model, checkpoint), model.state_dict()
    faults = {
        "lacks": [n for n in wanted if n not in tensors and not _is_counter(n)],
        "has another shape for": [
            n for n in wanted if n in tensors and tensors[n].shape != wanted[n].shape
        ],
        "has no place in the model for": [
            n for n in tensors if n not in wanted and not n.startswith(_OPTIONAL_PARTS)
        ],
    }
    found = [f"it {fault} {_layers(names)}" for fault, names in faults.items() if names]
    if found:
        raise UserError(
            f"The checkpoint does not fit the config's model: {'; '.join(found)}. Use the config "
            "and the classes that it was trained with (a work dir keeps its config.py)."
        )
    model.load_state_dict({name: tensors.get(name, own) for name, own in wanted.items()})


def start_from(model: nn.Module, checkpoint: Checkpoint, classes: Sequence[str]) -> str:
    """Load the backbone and whatever else fits, for fine-tuning. Return what was left out."""
    tensors, wanted = _in_model_layout(model, checkpoint), model.state_dict()
    fitting = {
        n: tensors[n] for n in wanted if n in tensors and tensors[n].shape == wanted[n].shape
    }
    if not hasattr(model.backbone, "convert_checkpoint"):
        absent = [n for n in wanted if n.startswith("backbone.") and n not in fitting]
        if absent := [name for name in absent if not _is_counter(name)]:
            raise UserError(f"The checkpoint does not fit the backbone: {_layers(absent)}.")

    other_classes = checkpoint.classes not in (None, list(classes))
    reset = [
        name
        for name in wanted
        if name in tensors and _CLASS_LAYER.search(name) and (other_classes or name not in fitting)
    ]
    fresh = [n for n in wanted if n not in fitting and n not in reset and not _is_counter(n)]
    kept = {name: tensor for name, tensor in fitting.items() if name not in reset}
    old_classes = checkpoint.classes or []
    shared = shared_classes(old_classes, classes)
    carried = {
        name: _with_shared_rows(name, wanted[name], tensors[name], shared, old_classes, classes)
        for name in (reset if shared else ())
    }
    model.load_state_dict(wanted | kept | carried)

    report = f"Loaded {len(kept)} of {len(wanted)} tensors."
    if reset:
        report += f" Reset for the new classes: {_layers(reset, most=len(reset))}."
    if any(tensor is not wanted[name] for name, tensor in carried.items()):
        names = listed([classes[label] for label in shared], 8)
        report += f" Classes that it knows by name keep their weights: {names}."
    if fresh:
        report += f" Not in the checkpoint, so untrained: {_whole_parts(fresh, kept)}."
    return report


def shared_classes(old: Sequence[str], new: Sequence[str]) -> dict[int, int]:
    """Map each new label to the old one of its name, or else to the only one with that synonym."""

    def spelling(name: object) -> str:
        return re.sub(r"[\s_-]+", " ", str(name)).strip().casefold()

    by_name, by_synonym = defaultdict(set), defaultdict(set)
    for label, name in enumerate(old):
        by_name[spelling(name)].add(label)
        for synonym in str(name).split(","):  # As in ImageNet's "tabby, tabby cat".
            by_synonym[spelling(synonym)].add(label)
    # A number is no name: two datasets' class 1 need have nothing in common.
    names = {n: spelling(name) for n, name in enumerate(new) if not _NUMBERED.fullmatch(str(name))}
    found = {label: by_name[name] or by_synonym[name] for label, name in names.items()}
    return {label: min(labels) for label, labels in found.items() if len(labels) == 1}


def _with_shared_rows(
    name: str,
    fresh: Tensor,
    trained: Tensor,
    shared: Mapping[int, int],
    old: Sequence[str],
    new: Sequence[str],
) -> Tensor:
    """Return `fresh` with the shared classes' rows of `trained`, or itself if they do not fit."""
    layer = name.split(".")[-2]
    if fresh.shape[1:] != trained.shape[1:]:
        return fresh
    rows, width = dict(shared), 4 if layer == "fc_reg" else 1
    sizes = (len(trained) / width - len(old), len(fresh) / width - len(new))
    if layer == "fc_cls" and sizes == (1, 1):
        rows[len(new)] = len(old)  # The background comes last.
    elif sizes != (0, 0):
        return fresh
    mixed = fresh.clone().unflatten(0, (-1, width))
    mixed[list(rows)] = trained.unflatten(0, (-1, width))[list(rows.values())].to(mixed)
    return mixed.flatten(0, 1)


def _in_model_layout(model: Any, checkpoint: Checkpoint) -> dict[str, Tensor]:
    if hasattr(model.backbone, "convert_checkpoint"):
        tensors = model.backbone.convert_checkpoint(checkpoint.tensors)
        if "head.layers.head.weight" in model.state_dict():  # The name in mmpretrain's ViT head.
            tensors = {
                re.sub(r"^head\.fc\.", "head.layers.head.", n): t for n, t in tensors.items()
            }
    elif any(name.startswith("backbone.") for name in checkpoint.tensors):
        tensors = checkpoint.tensors
    else:
        tensors = {f"backbone.{name}": tensor for name, tensor in checkpoint.tensors.items()}
    return dict(tensors)


def _is_counter(name: str) -> bool:
    return name.endswith("num_batches_tracked")


def _layers(names: Collection[str], most: int = 3) -> str:
    return listed([name.rpartition(".")[0] for name in names], most)


def _whole_parts(names: Collection[str], loaded: Collection[str]) -> str:
    """Name each tensor by its largest enclosing module that had nothing loaded."""
    touched = {name[: dot.start()] for name in loaded for dot in re.finditer(r"\.", name)}

    def part(name: str) -> str:
        prefixes = (name[: dot.start()] for dot in re.finditer(r"\.", name))
        return next((prefix for prefix in prefixes if prefix not in touched), name)

    return listed([part(name) for name in names], most=8)
