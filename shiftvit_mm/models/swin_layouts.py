"""Translate Swin checkpoints into our layout, which is that of Swin's authors."""

import re

from .layouts import (
    FROM_OPENMMLAB,
    FROM_TRANSFORMERS,
    OPENMMLAB_STEM,
    TRANSFORMERS_STEM,
    Renames,
    Tensors,
    join_qkv,
    rename,
)

_DERIVED = ("relative_position_index", "attn_mask")
_OPENMMLAB: Renames = [*FROM_OPENMMLAB, (r"\.w_msa\.", "."), (r"^stages\.", "layers.")]
_TRANSFORMERS: Renames = [
    *FROM_TRANSFORMERS,
    (r"^embeddings\.norm", "patch_embed.norm"),
    (r"^encoder\.", ""),
    *((rf"^hidden_states_norms\.stage{stage + 1}\.", f"norm{stage}.") for stage in range(4)),
]


def to_our_layout(trunk: Tensors) -> Tensors:
    trunk = {name: tensor for name, tensor in trunk.items() if not name.endswith(_DERIVED)}
    if OPENMMLAB_STEM in trunk:
        return _reorder_merging(rename(trunk, _OPENMMLAB))
    if TRANSFORMERS_STEM in trunk:
        return join_qkv(rename(trunk, _TRANSFORMERS))
    return _move_merging_back(rename(trunk, [(r"^layers_(\d)\.", r"layers.\1.")]))


def _reorder_merging(trunk: Tensors) -> Tensors:
    """OpenMMLab orders a merged patch by (channel, row, column); we by (column, row, channel)."""
    return {
        name: tensor.unflatten(-1, (-1, 2, 2)).transpose(-1, -3).flatten(-3)
        if ".downsample." in name and tensor.ndim and tensor.shape[-1] % 4 == 0
        else tensor
        for name, tensor in trunk.items()
    }


def _move_merging_back(trunk: Tensors) -> Tensors:
    """timm merges patches at the start of the next stage, so its first stage has no merging."""
    if any(name.startswith("layers.0.downsample.") for name in trunk):
        return trunk
    merging = re.compile(r"(?<=^layers\.)\d(?=\.downsample\.)")
    return {
        merging.sub(lambda stage: str(int(stage[0]) - 1), name): tensor
        for name, tensor in trunk.items()
    }
