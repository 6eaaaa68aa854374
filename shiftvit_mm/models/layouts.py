"""Convert other libraries' Swin and ViT state dicts to our key layout."""

import re
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

Tensors = dict[str, Tensor]
Renames = Sequence[tuple[str, str]]

OUR_STEM = "patch_embed.proj.weight"
OPENMMLAB_STEM = "patch_embed.projection.weight"
TRANSFORMERS_STEM = "embeddings.patch_embeddings.projection.weight"
STEM_KEYS = (OUR_STEM, OPENMMLAB_STEM, TRANSFORMERS_STEM)

_OPENMMLAB: Renames = [
    (r"^patch_embed\.projection", "patch_embed.proj"),
    (r"\.ffn\.layers\.0\.0\.", ".mlp.fc1."),
    (r"\.ffn\.layers\.1\.", ".mlp.fc2."),
]
_TRANSFORMERS: Renames = [
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^layernorm\.", "norm."),
    (r"\.layernorm_before\.", ".norm1."),
    (r"\.layernorm_after\.", ".norm2."),
    (r"\.attention\.(self|attention)\.", ".attn."),
    (r"\.attention\.output\.dense\.", ".attn.proj."),
    (r"\.intermediate\.dense\.", ".mlp.fc1."),
    (r"\.output\.dense\.", ".mlp.fc2."),
]
_SWIN_DERIVED = ("relative_position_index", "attn_mask")
_SWIN_OPENMMLAB: Renames = [*_OPENMMLAB, (r"\.w_msa\.", "."), (r"^stages\.", "layers.")]
_SWIN_TRANSFORMERS: Renames = [
    *_TRANSFORMERS,
    (r"^embeddings\.norm", "patch_embed.norm"),
    (r"^encoder\.", ""),
    *((rf"^hidden_states_norms\.stage{stage + 1}\.", f"norm{stage}.") for stage in range(4)),
]
_VIT_OPENMMLAB: Renames = [
    *_OPENMMLAB,
    (r"^layers\.", "blocks."),
    (r"^ln1\.", "norm."),
    (r"\.ln([12])\.", r".norm\1."),
    (r"\.attn\.attn\.in_proj_", ".attn.qkv."),
    (r"\.attn\.attn\.out_proj\.", ".attn.proj."),
]
_VIT_TRANSFORMERS: Renames = [
    *_TRANSFORMERS,
    (r"^embeddings\.cls_token", "cls_token"),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^encoder\.layer\.", "blocks."),
]


def rename(tensors: Mapping[str, Tensor], renames: Renames) -> Tensors:
    """Apply every (pattern, replacement) to every name, in order."""
    renamed = {}
    for name, tensor in tensors.items():
        for pattern, replacement in renames:
            name = re.sub(pattern, replacement, name)
        renamed[name] = tensor
    return renamed


def _fuse_qkv(tensors: Tensors) -> Tensors:
    """Stack each complete set of `query`, `key` and `value` into one `qkv`."""
    joined = dict(tensors)
    for name in tensors:
        parts = [name.replace(".query.", f".{part}.") for part in ("query", "key", "value")]
        complete = ".query." in name and all(part in tensors for part in parts)
        if complete and len({tensors[part].shape for part in parts}) == 1:
            joined[name.replace(".query.", ".qkv.")] = torch.cat([joined.pop(p) for p in parts])
    return joined


def convert_vit(tensors: Tensors) -> Tensors:
    """Convert to the layout of timm and of DeiT's authors, which is ours."""
    return _fuse_qkv(rename(tensors, [*_VIT_OPENMMLAB, *_VIT_TRANSFORMERS]))


def convert_swin(tensors: Tensors) -> Tensors:
    """Convert to the layout of Swin's authors, which is ours."""
    tensors = {name: tensor for name, tensor in tensors.items() if not name.endswith(_SWIN_DERIVED)}
    if OPENMMLAB_STEM in tensors:
        return _reorder_downsample(rename(tensors, _SWIN_OPENMMLAB))
    if TRANSFORMERS_STEM in tensors:
        return _fuse_qkv(rename(tensors, _SWIN_TRANSFORMERS))
    return _move_downsample_back(rename(tensors, [(r"^layers_(\d)\.", r"layers.\1.")]))


def _reorder_downsample(tensors: Tensors) -> Tensors:
    """OpenMMLab orders a merged patch by (channel, row, column); we by (column, row, channel)."""
    return {
        name: tensor.unflatten(-1, (-1, 2, 2)).transpose(-1, -3).flatten(-3)
        if ".downsample." in name and tensor.ndim and tensor.shape[-1] % 4 == 0
        else tensor
        for name, tensor in tensors.items()
    }


def _move_downsample_back(tensors: Tensors) -> Tensors:
    """timm merges patches at the start of the next stage, so its first stage has no merging."""
    if any(name.startswith("layers.0.downsample.") for name in tensors):
        return tensors
    merging = re.compile(r"(?<=^layers\.)\d(?=\.downsample\.)")
    return {
        merging.sub(lambda stage: str(int(stage[0]) - 1), name): tensor
        for name, tensor in tensors.items()
    }
