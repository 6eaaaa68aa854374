"""Translate ViT checkpoints into our layout, which is that of timm and of DeiT's authors."""

from .layouts import FROM_OPENMMLAB, FROM_TRANSFORMERS, Renames, Tensors, join_qkv, rename

_OPENMMLAB: Renames = [
    *FROM_OPENMMLAB,
    (r"^layers\.", "blocks."),
    (r"^ln1\.", "norm."),
    (r"\.ln([12])\.", r".norm\1."),
    (r"\.attn\.attn\.in_proj_", ".attn.qkv."),
    (r"\.attn\.attn\.out_proj\.", ".attn.proj."),
]
_TRANSFORMERS: Renames = [
    *FROM_TRANSFORMERS,
    (r"^embeddings\.cls_token", "cls_token"),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^encoder\.layer\.", "blocks."),
]


def to_our_layout(trunk: Tensors) -> Tensors:
    return join_qkv(rename(trunk, [*_OPENMMLAB, *_TRANSFORMERS]))
