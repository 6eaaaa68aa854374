"""The four-stage skeleton of ShiftViT and Swin. Maps are channels-last inside."""

import re
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint

from ..compat.mmcv_ops import has_compiled_extension
from ..errors import UserError
from .backbone import Backbone, Config, Tensors, rename
from .layers import PatchEmbed, apply_norm, build_norm

_OUTPUT_NORM = re.compile(r"norm(\d)\.")


class Stage(nn.Module):
    """Blocks at one resolution. The skeleton calls `downsample`, after taking the output."""

    def __init__(
        self, blocks: Sequence[nn.Module], downsample: nn.Module | None, with_cp: bool
    ) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(blocks)
        self.downsample = downsample
        self.with_cp = with_cp

    def forward(self, x: Tensor) -> Tensor:
        if not (self.with_cp and torch.is_grad_enabled()):
            return self.run(x, list(self.blocks))
        for block in self.blocks:
            x = checkpoint(self.run, x, [block], use_reentrant=False)
        return x

    def run(self, x: Tensor, blocks: Sequence[Any]) -> Tensor:
        for block in blocks:
            x = block(x)
        return x


class Pyramid(Backbone):
    """A stem, stages that halve the resolution and double the width, and a norm per output.

    `make_block` takes the stage, the block's place in it, its width and its drop-path rate.
    """

    stage_type: type[Stage] = Stage

    def __init__(
        self,
        make_block: Callable[[int, int, int, float], nn.Module],
        make_downsample: Callable[[int, Config], nn.Module],
        *,
        embed_dims: int,
        depths: Sequence[int],
        in_channels: int,
        patch_size: int,
        out_indices: int | Sequence[int],
        drop_path_rate: float,
        frozen_stages: int,
        with_cp: bool,
        norm_cfg: Config,
        norm_eval: bool,
        init_cfg: Config | Sequence[Config] | None,
    ) -> None:
        super().__init__(init_cfg)
        _check_sizes(embed_dims, depths, in_channels, patch_size)
        if not 0 <= drop_path_rate < 1:
            raise UserError(f"drop_path_rate is {drop_path_rate}. It must be in [0, 1).")
        if not -1 <= frozen_stages <= len(depths):
            raise UserError(f"frozen_stages is {frozen_stages}. Give -1 (none) to {len(depths)}.")
        self.depths = tuple(depths)
        self.out_indices = resolve_indices(out_indices, len(depths))
        self.frozen_stages = frozen_stages
        self.norm_eval = norm_eval
        self.in_channels = in_channels
        self.widths = [embed_dims * 2**stage for stage in range(len(depths))]
        self.out_channels = [self.widths[stage] for stage in self.out_indices]
        # A compiled mmcv's ops, such as RoIAlign, misread channels-last maps.
        self.contiguous_outputs = has_compiled_extension()

        self.patch_embed = PatchEmbed(in_channels, embed_dims, patch_size, norm_cfg)
        self.layers: Any = nn.ModuleList()  # Of stages, which torch cannot say in a type.
        rate_step = drop_path_rate / max(sum(depths) - 1, 1)
        for stage, (width, depth) in enumerate(zip(self.widths, depths, strict=True)):
            first = sum(depths[:stage])
            blocks = [make_block(stage, i, width, (first + i) * rate_step) for i in range(depth)]
            downsample = make_downsample(width, norm_cfg) if stage < len(depths) - 1 else None
            self.layers.append(self.stage_type(blocks, downsample, with_cp))
        for stage in self.out_indices:
            self.add_module(f"norm{stage}", build_norm(norm_cfg, self.widths[stage]))
        self.apply(initialise)
        self.train()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        if images.ndim != 4 or images.shape[1] != self.in_channels:
            raise UserError(
                f"The input has shape {tuple(images.shape)}. Give (N, {self.in_channels}, H, W)."
            )
        x = self.patch_embed(images.permute(0, 2, 3, 1))
        outputs = []
        for index, stage in enumerate(self.layers):
            x = stage(x)
            if index in self.out_indices:
                outputs.append(self._output(getattr(self, f"norm{index}"), x))
            if index == self.out_indices[-1]:
                break
            x = stage.downsample(x)
        return tuple(outputs)

    def _output(self, norm: nn.Module, x: Tensor) -> Tensor:
        output = apply_norm(norm, x).permute(0, 3, 1, 2)
        return output.contiguous() if self.contiguous_outputs else output

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self._frozen_modules():
            module.eval().requires_grad_(False)
        if self.norm_eval:
            for module in self.modules():
                if isinstance(module, _BatchNorm):
                    module.eval()
        return self

    def _frozen_modules(self) -> list[nn.Module]:
        frozen: list[nn.Module] = [self.patch_embed] if self.frozen_stages >= 0 else []
        for stage in range(self.frozen_stages):
            frozen.append(self.layers[stage])
            if stage in self.out_indices:
                frozen.append(getattr(self, f"norm{stage}"))
        # What follows the last output never runs, and DDP would wait for its gradients.
        last = self.out_indices[-1]
        unused = [self.layers[last].downsample, *self.layers[last + 1 :]]
        return frozen + [module for module in unused if module is not None]

    def get_layer_depth(self, param_name: str, prefix: str = "") -> tuple[int, int]:
        """Return a parameter's depth and the number of depths, for layer-wise decay."""
        starts = [0, *accumulate(self.depths)]
        count = starts[-1] + 2
        match param_name.removeprefix(prefix).split(".") if param_name.startswith(prefix) else []:
            case ["patch_embed", *_]:
                return 0, count
            case ["layers", stage, "blocks", block, *_]:
                return starts[int(stage)] + int(block) + 1, count
            case ["layers", stage, "downsample", *_]:
                return starts[int(stage) + 1], count
        return count - 1, count

    def translate(self, trunk: Tensors) -> Tensors:
        """Name a classifier's final norm after its stage, and drop the norms of other outputs."""
        trunk = rename(trunk, [(r"^norm\.", f"norm{len(self.depths) - 1}.")])
        return {
            name: tensor
            for name, tensor in trunk.items()
            if not (match := _OUTPUT_NORM.match(name)) or int(match[1]) in self.out_indices
        }

    def may_be_absent(self, name: str) -> bool:
        return bool(_OUTPUT_NORM.match(name))


def initialise(module: nn.Module) -> None:
    if isinstance(module, nn.Linear | nn.Conv2d):
        nn.init.trunc_normal_(module.weight, std=0.02)
        if module.bias is not None:
            nn.init.zeros_(module.bias)


def _check_sizes(embed_dims: int, depths: Sequence[int], in_channels: int, patch_size: int) -> None:
    sizes = (embed_dims, in_channels, patch_size, *depths)
    if not depths or not all(isinstance(size, int) and size > 0 for size in sizes):
        raise UserError(
            f"embed_dims ({embed_dims}), depths ({depths}), in_channels ({in_channels}) and "
            f"patch_size ({patch_size}) must be positive whole numbers."
        )


def resolve_indices(out_indices: int | Sequence[int], stages: int) -> tuple[int, ...]:
    given = [out_indices] if isinstance(out_indices, int) else list(out_indices)
    indices = [index + stages if index < 0 else index for index in given]
    if not indices or indices != sorted(set(indices) & set(range(stages))):
        raise UserError(
            f"out_indices is {out_indices}. List stages from 0 to {stages - 1} in rising order."
        )
    return tuple(indices)
