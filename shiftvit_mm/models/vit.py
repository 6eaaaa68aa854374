"""The plain Vision Transformer as DeiT trains it, with attention removal and token merging."""

from collections.abc import Iterator, Mapping, Sequence
from math import isqrt
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..errors import UserError
from ..ops.modes import is_capturing
from ..ops.token_attention import attend
from ..ops.token_merging import merge_tokens, size_bias
from ..registry import MODELS
from .arguments import Config, check_sizes, drop_path_rates, resolve_arch
from .backbone import Backbone
from .layers import DropPath, Linear, Mlp, apply_norm, apply_strided, build_norm, init_trunc_normal
from .layouts import STEM_KEYS, Tensors, convert_vit
from .removable_attention import AttentionBlock, fit_attention_tensors, prune_attention

PRESETS: dict[str, Config] = {
    "deit_tiny": dict(embed_dims=192, depth=12, num_heads=3),
    "deit_small": dict(embed_dims=384, depth=12, num_heads=6),
    "deit_base": dict(embed_dims=768, depth=12, num_heads=12),
}
_OUT_TYPES = ("cls_token", "featmap")


def norm_tokens(norm: nn.Module, tokens: Tensor) -> Tensor:
    return apply_norm(norm, tokens.unsqueeze(1)).squeeze(1)


class Attention(nn.Module):
    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = Linear(channels, 3 * channels)
        self.proj = Linear(channels, channels)

    def forward(self, x: Tensor, sizes: Tensor | None, first_only: bool) -> tuple[Tensor, Tensor]:
        """Return the result for all tokens or the first, and every token's keys by head."""
        query, key, value = self.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        bias = None if sizes is None else size_bias(sizes).to(query.dtype)
        query = query.narrow(2, 0, 1) if first_only else query
        return self.proj(attend(query, key, value, bias)), key


class VitBlock(AttentionBlock):
    """Merges `merge_count` pairs of tokens between the attention and the MLP.

    Tokens are (N, tokens, C). After a merge, `sizes` counts the patches in each.
    """

    def __init__(
        self,
        channels: int,
        heads: int,
        mlp_ratio: float,
        norm_cfg: Config,
        act_cfg: Config,
        drop_path_rate: float,
    ) -> None:
        super().__init__()
        self.norm1 = build_norm(norm_cfg, channels)
        self.attn = Attention(channels, heads)
        self.norm2 = build_norm(norm_cfg, channels)
        self.mlp = Mlp(channels, mlp_ratio, act_cfg)
        self.drop_path = DropPath(drop_path_rate)
        self.merge_count = 0
        self.class_token_only = False

    def forward(self, x: Tensor, sizes: Tensor | None) -> tuple[Tensor, Tensor | None]:
        keys = None

        def branch(_: Tensor) -> Tensor:
            nonlocal keys
            attended, keys = self.attn(norm_tokens(self.norm1, x), sizes, self.class_token_only)
            return self.drop_path(attended)

        y = self.add_attention(x.narrow(1, 0, 1) if self.class_token_only else x, branch)
        if self.merge_count and keys is not None:
            y, sizes = merge_tokens(y, sizes, keys.mean(1), self.merge_count)
        return y + self.drop_path(self.mlp(norm_tokens(self.norm2, y))), sizes


@MODELS.register_module()
class VisionTransformer(Backbone):
    """The ViT backbone. It returns a tensor for each of `out_indices`.

    Args:
        arch: "deit_tiny", "deit_small", "deit_base", or a dict of `embed_dims`, `depth`,
            `num_heads` and, optionally, `mlp_ratio`.
        img_size: The side that the position embedding is stored for. Other sizes resample it.
        patch_size: The stride of the patch embedding.
        in_channels: The number of input channels.
        out_indices: The blocks to return, in rising order, each through the final norm.
        out_type: "cls_token" for (N, C) vectors, or "featmap" for NCHW feature maps.
        drop_path_rate: The last block's stochastic depth rate. It rises linearly from 0.
        frozen_stages: 0 freezes the embeddings, n also the first n blocks, and -1 nothing.
        with_cp: Whether to use gradient checkpointing, which saves memory and costs time.
        norm_cfg: The normalisation layer. The default is LayerNorm.
        act_cfg: The MLP's activation. The default is GELU.
        norm_eval: Whether BatchNorm keeps its running statistics fixed in training.
        removed_attention: Blocks that have no attention, numbered from 0.
        diluted_attention: Blocks whose attention `DilutionHook` fades out during training.
        token_merging: `dict(r=R, start=S)` merges R tokens in each block that keeps its attention,
            after the first S of those. Not with "featmap".
        init_cfg: mmengine's initialisation, such as `dict(type="Pretrained", checkpoint=...)`.

    Example:
        >>> backbone = VisionTransformer("deit_tiny", removed_attention=(0, 2, 4))
        >>> backbone(torch.randn(1, 3, 224, 224))[0].shape
        torch.Size([1, 192])
    """

    stem_keys = STEM_KEYS

    def __init__(
        self,
        arch: str | Config = "deit_tiny",
        img_size: int = 224,
        patch_size: int = 16,
        in_channels: int = 3,
        out_indices: int | Sequence[int] = (-1,),
        out_type: str = "cls_token",
        drop_path_rate: float = 0.0,
        frozen_stages: int = -1,
        with_cp: bool = False,
        norm_cfg: Config | None = None,
        act_cfg: Config | None = None,
        norm_eval: bool = False,
        removed_attention: Sequence[int] = (),
        diluted_attention: Sequence[int] = (),
        token_merging: Config | None = None,
        init_cfg: Config | Sequence[Config] | None = None,
    ) -> None:
        settings = resolve_arch(arch, PRESETS, mlp_ratio=4)
        width, depth, heads = settings["embed_dims"], settings["depth"], settings["num_heads"]
        check_sizes(img_size=img_size, patch_size=patch_size, embed_dims=width, depth=depth)
        if heads < 1 or width % heads:
            raise UserError(f"num_heads is {heads}, which must divide embed_dims, {width}.")
        if out_type not in _OUT_TYPES:
            raise UserError(f"out_type is {out_type!r}. Give {' or '.join(_OUT_TYPES)}.")
        super().__init__(depth, in_channels, out_indices, frozen_stages, norm_eval, init_cfg)
        self.patch_size, self.out_type, self.with_cp = patch_size, out_type, with_cp
        self.out_channels = [width] * len(self.out_indices)
        self.grid_side = -(-img_size // patch_size)

        norm, act = norm_cfg or dict(type="LN", eps=1e-6), act_cfg or dict(type="GELU")
        stem = nn.Conv2d(in_channels, width, patch_size, stride=patch_size)
        self.patch_embed = nn.ModuleDict({"proj": stem})
        self.cls_token = _learned_tokens(1, width)
        self.pos_embed = _learned_tokens(1 + self.grid_side**2, width)
        blocks = [
            VitBlock(width, heads, settings["mlp_ratio"], norm, act, rate)
            for rate in drop_path_rates(drop_path_rate, depth)
        ]
        self.blocks = nn.ModuleList(blocks)
        self.norm = build_norm(norm, width)
        self.apply(init_trunc_normal)

        prune_attention(self, removed_attention, diluted_attention)
        if out_type == "cls_token":
            blocks[-1].class_token_only = True  # Nothing reads the last block's other tokens.
        if token_merging is not None:
            _set_token_merging(blocks, out_type, token_merging)
        self.train()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        self.check_input(images)
        stem = cast(nn.Conv2d, self.patch_embed["proj"])
        patches = apply_strided(stem, images.permute(0, 2, 3, 1))
        batch, rows, columns, width = patches.shape
        x = torch.cat([self.cls_token.expand(batch, -1, -1), patches.flatten(1, 2)], dim=1)
        x, sizes = x + _resize_pos_embed(self.pos_embed, rows, columns), None
        outputs = []
        for index, block in enumerate(self.blocks[: self.out_indices[-1] + 1]):
            if self.with_cp and torch.is_grad_enabled():
                x, sizes = checkpoint(block, x, sizes, use_reentrant=False)
            else:
                x, sizes = block(x, sizes)
            if index in self.out_indices and self.out_type == "cls_token":
                outputs.append(norm_tokens(self.norm, x[:, :1])[:, 0])
            elif index in self.out_indices:
                tokens = norm_tokens(self.norm, x[:, 1:])
                outputs.append(tokens.reshape(batch, rows, columns, width).permute(0, 3, 1, 2))
        return tuple(outputs)

    def frozen_modules(self) -> Iterator[nn.Module | nn.Parameter]:
        if self.frozen_stages >= 0:
            yield from (self.patch_embed, self.cls_token, self.pos_embed)
            yield from self.blocks[: self.frozen_stages]
        if self.frozen_stages == len(self.blocks):
            yield self.norm
        yield from self.blocks[self.out_indices[-1] + 1 :]

    def get_layer_depth(self, param_name: str, prefix: str = "") -> tuple[int, int]:
        """Return a parameter's depth and the number of depths, for layer-wise decay."""
        count = len(self.blocks) + 2
        match param_name.removeprefix(prefix).split(".") if param_name.startswith(prefix) else []:
            case ["patch_embed" | "cls_token" | "pos_embed", *_]:
                return 0, count
            case ["blocks", block, *_]:
                return int(block) + 1, count
        return count - 1, count

    def convert_keys(self, trunk: Tensors) -> Tensors:
        trunk = convert_vit(trunk)
        positions = trunk.get("pos_embed")
        if positions is not None and _is_square_grid(positions):
            trunk["pos_embed"] = _resize_pos_embed(positions, self.grid_side, self.grid_side)
        fit_attention_tensors(self, trunk)
        return trunk

    def is_optional_key(self, name: str) -> bool:
        return self.out_type == "featmap" and name.startswith("norm.")


def _learned_tokens(count: int, width: int) -> nn.Parameter:
    return nn.Parameter(nn.init.trunc_normal_(torch.empty(1, count, width), std=0.02))


def _is_square_grid(positions: Tensor) -> bool:
    patches = positions.shape[1] - 1 if positions.ndim == 3 else 0
    return patches > 0 and isqrt(patches) ** 2 == patches


def _resize_pos_embed(positions: Tensor, rows: int, columns: int) -> Tensor:
    """Resample the square grid that follows the class token's position, by timm's method."""
    side = isqrt(int(positions.shape[1]) - 1)
    if not is_capturing() and rows == columns == side:
        return positions
    grid = positions[:, 1:].unflatten(1, (side, side)).permute(0, 3, 1, 2)
    grid = F.interpolate(grid.float(), (rows, columns), mode="bicubic", antialias=True)
    return torch.cat([positions[:, :1], grid.flatten(2).transpose(1, 2).to(positions.dtype)], dim=1)


def _set_token_merging(blocks: Sequence[VitBlock], out_type: str, settings: Config) -> None:
    if out_type != "cls_token":
        raise UserError("Merged tokens form no map. Remove token_merging from this backbone.")
    attending = [block for block in blocks if not block.is_removed and not block.is_diluted]
    plan = {"start": 0, **settings} if isinstance(settings, Mapping) else {}
    counts = all(isinstance(value, int) and value >= 0 for value in plan.values())
    if plan.keys() != {"r", "start"} or not counts or plan["start"] >= len(attending):
        raise UserError(
            f"token_merging is {settings}. Give dict(r=R, start=S) to merge R tokens in each block "
            f"that keeps its attention, after the first S of those {len(attending)} blocks."
        )
    for block in attending[plan["start"] :]:
        block.merge_count = plan["r"]
