"""ShiftViT (Wang et al., AAAI 2022): Swin's pyramid with a shift in place of attention."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from mmengine.registry import MODELS as ROOT_MODELS
from torch import Tensor, nn

from ..errors import UserError
from ..ops.block_types import BlockWeights, ShiftSettings
from ..ops.dispatch import find_shift_blocks, is_gpu_float32
from ..ops.kernels.support import allows_kernels
from ..ops.maps import shift
from ..ops.modes import is_capturing
from ..registry import MODELS
from .arguments import Config, resolve_arch
from .hierarchical import HierarchicalBackbone, Stage
from .layers import (
    Accelerated,
    DropPath,
    ImageNorm,
    Mlp,
    apply_norm,
    apply_strided,
    build_norm,
    have_hooks,
)
from .layouts import OUR_STEM, Tensors

PRESETS: dict[str, Config] = {
    "tiny_light": dict(embed_dims=96, depths=(2, 2, 6, 2), mlp_ratio=4, shift_div=12),
    "tiny": dict(embed_dims=96, depths=(6, 8, 18, 6), mlp_ratio=2, shift_div=12),
    "small_light": dict(embed_dims=96, depths=(2, 2, 18, 2), mlp_ratio=4, shift_div=12),
    "small": dict(embed_dims=96, depths=(10, 18, 36, 10), mlp_ratio=2, shift_div=12),
    "base_light": dict(embed_dims=128, depths=(2, 2, 18, 2), mlp_ratio=4, shift_div=16),
    "base": dict(embed_dims=128, depths=(10, 18, 36, 10), mlp_ratio=2, shift_div=16),
}
IMPLS = ("auto", "reference", "fused")


class ShiftBlock(nn.Module):
    """The block in plain PyTorch. The residual connection carries the shifted map."""

    def __init__(
        self, group: int, pixels: int, norm: nn.Module, mlp: Mlp, drop_path_rate: float
    ) -> None:
        super().__init__()
        self.group, self.pixels = group, pixels
        self.norm2: Any = norm
        self.mlp = mlp
        self.drop_path = DropPath(drop_path_rate)

    def forward(self, x: Tensor) -> Tensor:
        x = shift(x, self.group, self.pixels)
        return x + self.drop_path(self.mlp(apply_norm(self.norm2, x)))

    def fusable_weights(self) -> BlockWeights | None:
        """The parameters, unless a hook or a replaced layer rules out the fused blocks."""
        norm, mlp = self.norm2, self.mlp
        if type(norm) is not ImageNorm or have_hooks((self, norm, mlp, self.drop_path)):
            return None
        weights = mlp.fusable_weights()
        return weights and BlockWeights(norm.weight, norm.bias, *weights)


class ShiftStage(Stage, Accelerated):
    """Runs its blocks through one fused function where it can, and one by one otherwise."""

    def run(self, x: Tensor, blocks: Sequence[ShiftBlock]) -> Tensor:
        if self.impl == "reference" or (is_capturing() and not allows_kernels(x)):
            return super().run(x, blocks)
        found = [block.fusable_weights() for block in blocks]
        weights = [block for block in found if block is not None]
        if len(weights) == len(blocks):
            first, fc1_weight = blocks[0], weights[0].fc1_weight
            if fused := find_shift_blocks(x, fc1_weight, first.group):
                settings = ShiftSettings(first.group, first.pixels, first.norm2.eps)
                return fused(x, weights, [block.drop_path.draw(x) for block in blocks], settings)
            if is_gpu_float32(x, fc1_weight):
                return super().run(x, blocks)
        if self.impl == "fused":
            raise UserError(
                f"impl='fused' cannot run here ({x.device}, {x.dtype}). It needs the CPU in fp32 "
                "or bf16, or Triton and a GPU of compute capability 8.0 or more on which the "
                "kernels pass their check; the default norm_cfg and act_cfg; and no hooks on "
                "blocks. Use impl='auto'."
            )
        return super().run(x, blocks)


class Downsample(nn.Module):
    """A norm, then a 2x2 convolution that halves the resolution and doubles the channels."""

    def __init__(self, channels: int, norm_cfg: Config) -> None:
        super().__init__()
        self.norm = build_norm(norm_cfg, channels)
        self.reduction = nn.Conv2d(channels, 2 * channels, 2, stride=2, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return apply_strided(self.reduction, apply_norm(self.norm, x))


@ROOT_MODELS.register_module()
@MODELS.register_module()
class ShiftViT(HierarchicalBackbone):
    """The ShiftViT backbone. It returns a tuple of (N, C, H, W) maps, one for each output stage.

    Args:
        arch: "tiny", "small" or "base", with or without "_light", or a dict of `embed_dims`,
            `depths` and, optionally, `mlp_ratio` and `shift_div`.
        in_channels: The number of input channels.
        patch_size: The stride of the patch embedding.
        out_indices: The stages to return, in rising order. Later stages are frozen and do not run.
        drop_path_rate: The last block's stochastic depth rate. It rises linearly from 0.
        frozen_stages: 0 freezes the patch embedding, n also the first n stages, and -1 nothing.
        with_cp: Whether to use gradient checkpointing, which saves memory and costs time.
        norm_cfg: The normalisation layer. The default is GroupNorm with one group.
        act_cfg: The MLP's activation. The default is GELU.
        norm_eval: Whether BatchNorm keeps its running statistics fixed in training.
        shift_pixels: How far the shifted channels move.
        impl: "auto" takes the fused blocks where they can run, and "reference" is plain PyTorch.
            "fused" raises an error where they cannot run, except in float32 on a supported GPU.
        init_cfg: mmengine's initialisation config, such as a "Pretrained" checkpoint.

    Example:
        >>> backbone = ShiftViT("tiny", out_indices=(2, 3))
        >>> [tuple(x.shape) for x in backbone(torch.zeros(1, 3, 224, 224))]
        [(1, 384, 14, 14), (1, 768, 7, 7)]
    """

    stem_keys = (OUR_STEM,)
    stage_type = ShiftStage
    signature: Tensor

    def __init__(
        self,
        arch: str | Config = "tiny",
        in_channels: int = 3,
        patch_size: int = 4,
        out_indices: int | Sequence[int] = (-1,),
        drop_path_rate: float = 0.0,
        frozen_stages: int = -1,
        with_cp: bool = False,
        norm_cfg: Config | None = None,
        act_cfg: Config | None = None,
        norm_eval: bool = False,
        shift_pixels: int = 1,
        impl: str = "auto",
        init_cfg: Config | Sequence[Config] | None = None,
    ) -> None:
        settings = resolve_arch(arch, PRESETS, mlp_ratio=2, shift_div=12)
        embed_dims, shift_div = settings["embed_dims"], settings["shift_div"]
        norm = norm_cfg or dict(type="GN", num_groups=1)
        if impl not in IMPLS:
            raise UserError(f"impl is {impl!r}. Give one of {', '.join(IMPLS)}.")
        if not 4 <= shift_div <= embed_dims:
            raise UserError(
                f"shift_div is {shift_div}. Give 4 (every channel moves) to embed_dims, "
                f"{embed_dims} (one channel moves each way)."
            )
        if not isinstance(shift_pixels, int) or shift_pixels < 0:
            raise UserError(f"shift_pixels is {shift_pixels!r}. Give 0, 1, 2, ...")

        def make_block(stage: int, index: int, width: int, rate: float) -> ShiftBlock:
            mlp = Mlp(width, settings["mlp_ratio"], act_cfg or dict(type="GELU"))
            group = int(width / shift_div + 1e-9)  # 96 / 9.6 must not round down to 9.
            return ShiftBlock(group, shift_pixels, build_norm(norm, width), mlp, rate)

        super().__init__(
            make_block,
            Downsample,
            embed_dims=embed_dims,
            depths=settings["depths"],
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
        for module in self.modules():
            if isinstance(module, Accelerated):
                module.impl = impl
        # Settings that change the network but no tensor's shape are saved with the weights.
        per_pixel = isinstance(self.patch_embed.norm, nn.LayerNorm)
        groups = [stage.blocks[0].group for stage in self.layers]
        self._signature = [int(per_pixel), shift_pixels, *groups]
        self.register_buffer("signature", torch.tensor(self._signature))

    def convert_keys(self, trunk: Tensors) -> Tensors:
        """Our layout is the authors', with matrices for their 1x1 convolutions."""
        return {
            name: tensor.flatten(1) if ".mlp.fc" in name and tensor.ndim == 4 else tensor
            for name, tensor in super().convert_keys(trunk).items()
        }

    def _check_state_dict(self, trunk: Tensors) -> None:
        saved = trunk.pop("signature", None)
        trunk["signature"] = torch.tensor(self._signature)
        super()._check_state_dict(trunk)
        if saved is None:
            self._check_without_signature()
        elif (found := [round(value) for value in saved.tolist()]) != self._signature:
            raise UserError(
                f"The checkpoint was trained with {_describe(found)}, but this model has "
                f"{_describe(self._signature)}. Use its shift_div, shift_pixels and norm_cfg."
            )

    def _check_without_signature(self) -> None:
        """The authors' files do not record their settings, so compare with the released ones."""
        per_pixel, pixels, group, *_ = self._signature
        if per_pixel:
            raise UserError(
                "The authors' weights were trained with one-group GroupNorm, and compute nonsense "
                "under LayerNorm. Remove norm_cfg."
            )
        for preset in PRESETS.values():
            if (preset["embed_dims"], preset["depths"]) == (self.widths[0], self.depths) and (
                pixels != 1 or group != preset["embed_dims"] // preset["shift_div"]
            ):
                warnings.warn(
                    f"The checkpoint does not record its shift. The released model of this size "
                    f"has shift_div={preset['shift_div']} and shift_pixels=1, but this one has "
                    f"{_describe(self._signature)}.",
                    stacklevel=2,
                )


def _describe(signature: Sequence[int]) -> str:
    per_pixel, pixels, *groups = signature
    norm = " under LayerNorm" if per_pixel else ""
    return f"{groups} channels per direction moving by {pixels}{norm}"
