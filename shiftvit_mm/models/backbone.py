"""What every backbone shares: freezing, and strict loading of checkpoints."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

from mmengine.logging import print_log
from mmengine.model import BaseModule, initialize
from torch import Tensor, nn

from ..checkpoint.format import read_checkpoint
from ..errors import UserError, listed
from .arguments import Config, resolve_indices
from .layers import batch_norms
from .layouts import Renames, Tensors, rename

PREFIX = "backbone."
_CLASSIFIER: Renames = [(r"^(?:head|classifier|head\.layers\.head)\.(weight|bias)$", r"head.fc.\1")]
_OUTSIDE_BACKBONE = re.compile(r"(head|\w+_head|neck|classifier|pooler)\.")


class Backbone(BaseModule):
    """A subclass names its stem's keys and translates the layouts that it knows."""

    # The name of the stem's weight in each layout. What precedes it is the backbone's prefix.
    stem_keys: ClassVar[tuple[str, ...]]
    is_init: bool

    def __init__(
        self,
        stages: int,
        in_channels: int,
        out_indices: int | Sequence[int],
        frozen_stages: int,
        norm_eval: bool,
        init_cfg: Config | Sequence[Config] | None,
    ) -> None:
        super().__init__(init_cfg)
        if not -1 <= frozen_stages <= stages:
            raise UserError(f"frozen_stages is {frozen_stages}. Give -1 (none) to {stages}.")
        self.in_channels, self.out_indices = in_channels, resolve_indices(out_indices, stages)
        self.frozen_stages, self.norm_eval = frozen_stages, norm_eval

    def check_input(self, images: Tensor) -> None:
        if images.ndim != 4 or images.shape[1] != self.in_channels:
            raise UserError(
                f"The input has shape {tuple(images.shape)}. Give (N, {self.in_channels}, H, W)."
            )

    def frozen_modules(self) -> Iterable[nn.Module | nn.Parameter]:
        """The frozen stages, and all after the last output, for whose gradients DDP would wait."""
        raise NotImplementedError

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for part in self.frozen_modules():
            part.requires_grad_(False)
            if isinstance(part, nn.Module):
                part.eval()
        if self.norm_eval:
            for norm in batch_norms(self):
                norm.eval()
        return self

    def convert_keys(self, trunk: Tensors) -> Tensors:
        """Convert a backbone's state dict to our key layout, less the tensors that it ignores."""
        raise NotImplementedError

    def is_optional_key(self, name: str) -> bool:
        """Whether a checkpoint from another task can lack this tensor of ours."""
        return False

    def convert_checkpoint(self, tensors: Mapping[str, Tensor]) -> Tensors:
        """Turn any known layout, bare or in a whole model, into the keys of our whole model."""
        prefix = self._find_prefix(tensors)
        trunk: Tensors = {}
        rest: Tensors = {}
        for name, tensor in tensors.items():
            short = name.removeprefix(prefix)
            is_backbone = name.startswith(prefix) and not _OUTSIDE_BACKBONE.match(short)
            (trunk if is_backbone else rest)[short] = tensor
        trunk = self.convert_keys(trunk)
        self._check_state_dict(trunk)
        return {PREFIX + name: tensor for name, tensor in trunk.items()} | rename(rest, _CLASSIFIER)

    def init_weights(self) -> None:
        """Apply `init_cfg`. The random initial weights date from the constructor."""
        if self.is_init:
            return
        configs = [self.init_cfg] if isinstance(self.init_cfg, Mapping) else self.init_cfg or []
        initialize(self, [config for config in configs if config["type"] != "Pretrained"])
        for config in configs:
            if config["type"] == "Pretrained":
                self._load_pretrained(config["checkpoint"], config.get("prefix") or "")
        self.is_init = True

    def _load_pretrained(self, source: str, prefix: str) -> None:
        tensors = read_checkpoint(source).tensors
        # A `prefix` inherited from a config for another file must not hide a bare backbone.
        chosen = {name: tensor for name, tensor in tensors.items() if name.startswith(prefix)}
        try:
            self.load_state_dict(chosen or tensors, strict=False)
        except UserError as error:
            raise UserError(f"{source}: {error}") from error
        print_log(f"Loaded the {type(self).__name__} backbone from {source}", "current")

    def _load_from_state_dict(self, state_dict: Tensors, prefix: str, *args: Any) -> None:
        """Convert or refuse here, since torch's and mmengine's loaders only list what they skip."""
        _metadata, _strict, _missing, unexpected, _errors = args
        names = [name for name in state_dict if name.startswith(prefix)]
        if names:
            ours = {name.removeprefix(prefix): state_dict.pop(name) for name in names}
            for name, tensor in self.convert_checkpoint(ours).items():
                state_dict[prefix + name.removeprefix(PREFIX)] = tensor
        elif unexpected:
            raise UserError(
                f"The checkpoint has nothing under {prefix!r}, so the backbone would stay as it "
                f"is, and it has {_brief(unexpected)} instead. Give a backbone's weights as "
                "--pretrained, or as the backbone's "
                "init_cfg=dict(type='Pretrained', checkpoint=...)."
            )
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _find_prefix(self, names: Collection[str]) -> str:
        prefixes = {
            name.removesuffix(stem)
            for name in names
            for stem in self.stem_keys
            if f".{name}".endswith(f".{stem}")
        }
        if PREFIX in prefixes:
            return PREFIX
        if len(prefixes) > 1:
            raise UserError(
                f"The checkpoint holds several backbones: {_brief(prefixes)}. Choose one with "
                "init_cfg=dict(type='Pretrained', checkpoint=..., prefix=...)."
            )
        if not prefixes:
            raise UserError(
                f"The checkpoint holds no {type(self).__name__}: it has {_brief(names)}, and no "
                f"{self.stem_keys[0]}. Give the weights of this backbone."
            )
        return prefixes.pop()

    def _check_state_dict(self, trunk: Tensors) -> None:
        own = self.state_dict()
        faults = {
            "lacks": [name for name in own if name not in trunk and not self.is_optional_key(name)],
            "has tensors that the model has no place for:": trunk.keys() - own.keys(),
            "has other shapes:": [
                f"{name} {tuple(trunk[name].shape)} for {tuple(tensor.shape)}"
                for name, tensor in own.items()
                if name in trunk and trunk[name].shape != tensor.shape
            ],
        }
        if found := [f"It {fault} {_brief(names)}." for fault, names in faults.items() if names]:
            raise UserError(
                f"The checkpoint does not fit this {type(self).__name__}. {' '.join(found)} "
                "Use the backbone type and arch that it was trained with."
            )


def _brief(names: Iterable[str]) -> str:
    return listed(sorted(names), most=2)
