"""Tensor names as other libraries spell them, in the parts that Swin and ViT share."""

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

FROM_OPENMMLAB: Renames = [
    (r"^patch_embed\.projection", "patch_embed.proj"),
    (r"\.ffn\.layers\.0\.0\.", ".mlp.fc1."),
    (r"\.ffn\.layers\.1\.", ".mlp.fc2."),
]
FROM_TRANSFORMERS: Renames = [
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^layernorm\.", "norm."),
    (r"\.layernorm_before\.", ".norm1."),
    (r"\.layernorm_after\.", ".norm2."),
    (r"\.attention\.(self|attention)\.", ".attn."),
    (r"\.attention\.output\.dense\.", ".attn.proj."),
    (r"\.intermediate\.dense\.", ".mlp.fc1."),
    (r"\.output\.dense\.", ".mlp.fc2."),
]


def rename(tensors: Mapping[str, Tensor], renames: Renames) -> Tensors:
    """Apply every (pattern, replacement) to every name, in order."""
    renamed = {}
    for name, tensor in tensors.items():
        for pattern, replacement in renames:
            name = re.sub(pattern, replacement, name)
        renamed[name] = tensor
    return renamed


def join_qkv(trunk: Tensors) -> Tensors:
    """Stack each complete set of `query`, `key` and `value` into one `qkv`."""
    joined = dict(trunk)
    for name in trunk:
        parts = [name.replace(".query.", f".{part}.") for part in ("query", "key", "value")]
        complete = ".query." in name and all(part in trunk for part in parts)
        if complete and len({trunk[part].shape for part in parts}) == 1:
            joined[name.replace(".query.", ".qkv.")] = torch.cat([joined.pop(p) for p in parts])
    return joined
