"""Translate Swin checkpoints into our layout, which is that of Swin's authors."""

import re

import torch

from .backbone import Renames, Tensors, rename

_OPENMMLAB_STEM = "patch_embed.projection.weight"
_TRANSFORMERS_STEM = "embeddings.patch_embeddings.projection.weight"
STEM_KEYS = ("patch_embed.proj.weight", _OPENMMLAB_STEM, _TRANSFORMERS_STEM)

_DERIVED = ("relative_position_index", "attn_mask")
_OPENMMLAB: Renames = [
    (r"^patch_embed\.projection", "patch_embed.proj"),
    (r"\.w_msa\.", "."),
    (r"\.ffn\.layers\.0\.0\.", ".mlp.fc1."),
    (r"\.ffn\.layers\.1\.", ".mlp.fc2."),
    (r"^stages\.", "layers."),
]
_TRANSFORMERS: Renames = [
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^embeddings\.norm", "patch_embed.norm"),
    (r"^encoder\.", ""),
    (r"^layernorm\.", "norm."),
    (r"\.layernorm_before\.", ".norm1."),
    (r"\.layernorm_after\.", ".norm2."),
    (r"\.attention\.self\.", ".attn."),
    (r"\.attention\.output\.dense\.", ".attn.proj."),
    (r"\.intermediate\.dense\.", ".mlp.fc1."),
    (r"\.output\.dense\.", ".mlp.fc2."),
    *((rf"^hidden_states_norms\.stage{stage + 1}\.", f"norm{stage}.") for stage in range(4)),
]


def to_our_layout(trunk: Tensors) -> Tensors:
    trunk = {name: tensor for name, tensor in trunk.items() if not name.endswith(_DERIVED)}
    if _OPENMMLAB_STEM in trunk:
        return _reorder_merging(rename(trunk, _OPENMMLAB))
    if _TRANSFORMERS_STEM in trunk:
        return join_qkv(rename(trunk, _TRANSFORMERS))
    return _move_merging_back(rename(trunk, [(r"^layers_(\d)\.", r"layers.\1.")]))


def join_qkv(trunk: Tensors) -> Tensors:
    """Stack each complete set of `query`, `key` and `value` into one `qkv`."""
    joined = dict(trunk)
    for name in trunk:
        parts = [name.replace(".query.", f".{part}.") for part in ("query", "key", "value")]
        complete = ".query." in name and all(part in trunk for part in parts)
        if complete and len({trunk[part].shape for part in parts}) == 1:
            joined[name.replace(".query.", ".qkv.")] = torch.cat([joined.pop(p) for p in parts])
    return joined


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
