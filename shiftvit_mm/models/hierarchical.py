"""The hierarchical backbone that ShiftViT and Swin share. Feature maps are channels-last inside."""

import re
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..compat.mmcv_ops import has_compiled_extension
from ..errors import UserError
from .arguments import Config, check_sizes, drop_path_rates
from .backbone import Backbone
from .layers import PatchEmbed, apply_norm, build_norm, init_trunc_normal
from .layouts import Tensors, rename

_OUTPUT_NORM = re.compile(r"norm(\d)\.")


class Stage(nn.Module):
    """Blocks at one resolution. The backbone calls `downsample`, after taking the output."""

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


class HierarchicalBackbone(Backbone):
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
        if not depths:
            raise UserError("depths is empty. Give the number of blocks in each stage.")
        check_sizes(embed_dims=embed_dims, in_channels=in_channels, patch_size=patch_size)
        check_sizes(**{f"depths[{stage}]": depth for stage, depth in enumerate(depths)})
        super().__init__(len(depths), in_channels, out_indices, frozen_stages, norm_eval, init_cfg)
        self.depths = tuple(depths)
        self.widths = [embed_dims * 2**stage for stage in range(len(depths))]
        self.out_channels = [self.widths[stage] for stage in self.out_indices]
        # A compiled mmcv's ops, such as RoIAlign, misread channels-last maps.
        self.contiguous_outputs = has_compiled_extension()

        self.patch_embed = PatchEmbed(in_channels, embed_dims, patch_size, norm_cfg)
        self.layers: Any = nn.ModuleList()  # Of stages, which torch cannot say in a type.
        rates = iter(drop_path_rates(drop_path_rate, sum(depths)))
        for stage, (width, depth) in enumerate(zip(self.widths, depths, strict=True)):
            blocks = [make_block(stage, i, width, next(rates)) for i in range(depth)]
            downsample = make_downsample(width, norm_cfg) if stage < len(depths) - 1 else None
            self.layers.append(self.stage_type(blocks, downsample, with_cp))
        for stage in self.out_indices:
            self.add_module(f"norm{stage}", build_norm(norm_cfg, self.widths[stage]))
        self.apply(init_trunc_normal)
        self.train()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        self.check_input(images)
        x = self.patch_embed(images.permute(0, 2, 3, 1))
        outputs = []
        for index, stage in enumerate(self.layers):
            x = stage(x)
            if index in self.out_indices:
                output = apply_norm(getattr(self, f"norm{index}"), x).permute(0, 3, 1, 2)
                outputs.append(output.contiguous() if self.contiguous_outputs else output)
            if index == self.out_indices[-1]:
                break
            x = stage.downsample(x)
        return tuple(outputs)

    def frozen_modules(self) -> list[nn.Module]:
        frozen: list[nn.Module] = [self.patch_embed] if self.frozen_stages >= 0 else []
        for stage in range(self.frozen_stages):
            frozen.append(self.layers[stage])
            if stage in self.out_indices:
                frozen.append(getattr(self, f"norm{stage}"))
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

    def convert_keys(self, trunk: Tensors) -> Tensors:
        """Name a classifier's final norm after its stage, and drop the norms of other outputs."""
        trunk = rename(trunk, [(r"^norm\.", f"norm{len(self.depths) - 1}.")])
        return {
            name: tensor
            for name, tensor in trunk.items()
            if not (match := _OUTPUT_NORM.match(name)) or int(match[1]) in self.out_indices
        }

    def is_optional_key(self, name: str) -> bool:
        return bool(_OUTPUT_NORM.match(name))
