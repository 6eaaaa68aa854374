"""Swin Transformer (Liu et al., ICCV 2021): attention within shifted windows."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..errors import UserError
from ..ops.cpu.memory import spans
from ..ops.dispatch import is_cpu_inference
from ..ops.maps import pad_to_multiple
from ..ops.windows import window_attention, window_indices
from ..registry import MODELS
from .arguments import Config, check_sizes, resolve_arch
from .hierarchical import HierarchicalBackbone
from .layers import DropPath, Linear, Mlp, apply_norm, build_norm
from .layouts import STEM_KEYS, Tensors, convert_swin
from .removable_attention import AttentionBlock, fit_attention_tensors, prune_attention

PRESETS: dict[str, Config] = {
    "tiny": dict(embed_dims=96, depths=(2, 2, 6, 2), num_heads=(3, 6, 12, 24)),
    "small": dict(embed_dims=96, depths=(2, 2, 18, 2), num_heads=(3, 6, 12, 24)),
    "base": dict(embed_dims=128, depths=(2, 2, 18, 2), num_heads=(4, 8, 16, 32)),
}


class WindowAttention(nn.Module):
    """Maps (N, H, W, C) to the same shape."""

    relative_position_index: Tensor

    def __init__(
        self, channels: int, heads: int, window: int, shift_size: int, shift_small_map: bool
    ) -> None:
        super().__init__()
        if heads < 1 or channels % heads:
            raise UserError(f"num_heads has {heads}, which must divide its width, {channels}.")
        self.window, self.shift_size, self.shift_small_map = window, shift_size, shift_small_map
        span = 2 * window - 1
        table = nn.init.trunc_normal_(torch.empty(span * span, heads), std=0.02)
        self.relative_position_bias_table = nn.Parameter(table)
        self.qkv = Linear(channels, 3 * channels)
        self.proj = Linear(channels, channels)
        position = (torch.arange(window)[:, None] * span + torch.arange(window)).flatten()
        index = position[:, None] - position + span * span // 2
        self.register_buffer("relative_position_index", index, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        windows = window_indices(x, self.window, self.shift_size, self.shift_small_map)
        bias = self.relative_position_bias_table.t()[:, self.relative_position_index]
        tokens, mask_ids = windows.partition(x), windows.mask_ids
        if is_cpu_inference(x, self.relative_position_bias_table, *self.qkv.parameters()):
            for span in spans(len(tokens), 3 * tokens[0].nbytes):
                part = None if mask_ids is None else mask_ids[span]
                tokens[span] = window_attention(self.qkv(tokens[span]), bias, part)
        else:
            tokens = window_attention(self.qkv(tokens), bias, mask_ids)
        return self.proj(windows.reverse(tokens, x.shape))


class SwinBlock(AttentionBlock):
    def __init__(
        self, channels: int, attn: nn.Module, mlp: Mlp, norm_cfg: Config, drop_path_rate: float
    ) -> None:
        super().__init__()
        self.norm1 = build_norm(norm_cfg, channels)
        self.attn = attn
        self.norm2 = build_norm(norm_cfg, channels)
        self.mlp = mlp
        self.drop_path = DropPath(drop_path_rate)

    def forward(self, x: Tensor) -> Tensor:
        x = self.add_attention(x, self._attend)
        return x + self.drop_path(self.mlp(apply_norm(self.norm2, x)))

    def _attend(self, x: Tensor) -> Tensor:
        return self.drop_path(self.attn(apply_norm(self.norm1, x)))


class PatchMerging(nn.Module):
    def __init__(self, channels: int, norm_cfg: Config) -> None:
        super().__init__()
        self.norm = build_norm(norm_cfg, 4 * channels)
        self.reduction = Linear(4 * channels, 2 * channels, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        x = pad_to_multiple(x, 2)
        corners = [x[:, row::2, column::2] for column in (0, 1) for row in (0, 1)]
        return self.reduction(apply_norm(self.norm, torch.cat(corners, dim=-1)))


@MODELS.register_module()
class SwinTransformer(HierarchicalBackbone):
    """The Swin Transformer backbone. It returns an NCHW feature map for each of `out_indices`.

    Args:
        arch: "tiny", "small", "base", or a dict of `embed_dims`, `depths`, `num_heads` and,
            optionally, `mlp_ratio`.
        in_channels: The number of input channels.
        patch_size: The stride of the patch embedding.
        window_size: The side of an attention window, in tokens.
        out_indices: The stages to return, in rising order. Later stages are frozen and do not run.
        drop_path_rate: The last block's stochastic depth rate. It rises linearly from 0.
        frozen_stages: 0 freezes the patch embedding, n also the first n stages, and -1 nothing.
        with_cp: Whether to use gradient checkpointing, which saves memory and costs time.
        norm_cfg: The normalisation layer. The default is LayerNorm.
        act_cfg: The MLP's activation. The default is GELU.
        norm_eval: Whether BatchNorm keeps its running statistics fixed in training.
        pad_small_map: Whether windows also shift on a map whose shorter side fits in one window,
            as in mmdet and mmseg. Classifiers are trained without.
        removed_attention: Blocks that have no attention, numbered from 0 through all stages.
        diluted_attention: Blocks whose attention `DilutionHook` fades out during training.
        init_cfg: mmengine's initialisation, such as `dict(type="Pretrained", checkpoint=...)`.

    Example:
        >>> backbone = SwinTransformer("tiny", out_indices=(2, 3))
        >>> [tuple(x.shape) for x in backbone(torch.randn(1, 3, 224, 224))]
        [(1, 384, 14, 14), (1, 768, 7, 7)]
    """

    stem_keys = STEM_KEYS

    def __init__(
        self,
        arch: str | Config = "tiny",
        in_channels: int = 3,
        patch_size: int = 4,
        window_size: int = 7,
        out_indices: int | Sequence[int] = (-1,),
        drop_path_rate: float = 0.0,
        frozen_stages: int = -1,
        with_cp: bool = False,
        norm_cfg: Config | None = None,
        act_cfg: Config | None = None,
        norm_eval: bool = False,
        pad_small_map: bool = False,
        removed_attention: Sequence[int] = (),
        diluted_attention: Sequence[int] = (),
        init_cfg: Config | Sequence[Config] | None = None,
    ) -> None:
        settings = resolve_arch(arch, PRESETS, mlp_ratio=4)
        depths, heads = settings["depths"], settings["num_heads"]
        norm = norm_cfg or dict(type="LN")
        if len(heads) != len(depths):
            raise UserError(f"num_heads is {heads}. Give one count for each of depths, {depths}.")
        check_sizes(window_size=window_size)

        def make_block(stage: int, index: int, width: int, rate: float) -> SwinBlock:
            shift_size = window_size // 2 if index % 2 else 0
            attn = WindowAttention(width, heads[stage], window_size, shift_size, pad_small_map)
            mlp = Mlp(width, settings["mlp_ratio"], act_cfg or dict(type="GELU"))
            return SwinBlock(width, attn, mlp, norm, rate)

        super().__init__(
            make_block,
            PatchMerging,
            embed_dims=settings["embed_dims"],
            depths=depths,
            in_channels=in_channels,
            patch_size=patch_size,
            out_indices=out_indices,
            drop_path_rate=drop_path_rate,
            frozen_stages=frozen_stages,
            with_cp=with_cp,
            norm_cfg=norm,
            norm_eval=norm_eval,
            init_cfg=init_cfg,
        )
        prune_attention(self, removed_attention, diluted_attention)

    def convert_keys(self, trunk: Tensors) -> Tensors:
        trunk = super().convert_keys(convert_swin(trunk))
        fit_attention_tensors(self, trunk)
        return trunk
