"""Blocks whose attention can be faded out and deleted, shared by ViT and Swin.

A faded or deleted attention leaves its scales in the state dict, so the tensors alone record what
was removed and what each block computes.
"""

import warnings
from collections.abc import Callable, Iterable, MutableMapping, Sequence

import torch
from torch import Tensor, nn

from ..errors import UserError

_ATTENTION_TENSORS = ("norm1.", "attn.", "attention_scale")


class AttentionBlock(nn.Module):
    """A transformer block. Subclasses build the four layers and call `add_attention`."""

    norm1: nn.Module
    attn: nn.Module
    norm2: nn.Module
    mlp: nn.Module
    shortcut_scale: Tensor
    attention_scale: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.is_removed = False
        self.is_diluted = False
        self.is_skipped = False

    def add_attention(self, x: Tensor, branch: Callable[[Tensor], Tensor]) -> Tensor:
        """The block's first half: `x + branch(x)`, or what dilution or removal has made of it."""
        if self.is_skipped:
            return x
        if self.is_removed:
            return self.shortcut_scale * x
        if self.is_diluted:
            # The branch runs at scale 0 too, because DDP expects a gradient for every parameter.
            return self.shortcut_scale * x + self.attention_scale * branch(x)
        return x + branch(x)

    def remove_attention(self) -> None:
        self.is_removed = True
        self.norm1, self.attn = nn.Identity(), nn.Identity()
        self._add_scale("shortcut_scale", 2.0)

    def dilute_attention(self) -> None:
        """Keep the attention for a hook to fade. Until then the block acts as a removed one."""
        self.is_diluted = True
        self._add_scale("shortcut_scale", 2.0)
        self._add_scale("attention_scale", 0.0)

    def _add_scale(self, name: str, value: float) -> None:
        # Unlike a scalar, a 1-D factor lifts autocast's fp16 to fp32, where doubling is safe.
        self.register_buffer(name, torch.tensor([value]))


def attention_blocks(model: nn.Module) -> dict[str, AttentionBlock]:
    """The blocks by name. A layer's number is its place here, counted through all stages."""
    return {name: part for name, part in model.named_modules() if isinstance(part, AttentionBlock)}


def prune_attention(backbone: nn.Module, removed: Sequence[int], diluted: Sequence[int]) -> None:
    """Apply a backbone's `removed_attention` and `diluted_attention` to its newly built blocks."""
    blocks = list(attention_blocks(backbone).values())
    if not isinstance(removed, Iterable) or not isinstance(diluted, Iterable):
        raise UserError("removed_attention and diluted_attention are lists, such as [0, 2, 4].")
    layers = [*removed, *diluted]
    if not set(layers) <= set(range(len(blocks))) or len(set(layers)) < len(layers):
        raise UserError(
            f"removed_attention={removed} and diluted_attention={diluted} must name layers from 0 "
            f"to {len(blocks) - 1}, each at most once."
        )
    for layer, block in enumerate(blocks):
        if layer in removed:
            block.remove_attention()
        elif layer in diluted:
            block.dilute_attention()


def fit_attention_tensors(backbone: nn.Module, tensors: MutableMapping[str, Tensor]) -> None:
    """Fit `tensors`, named as the backbone's, to its removed and diluted layers, or refuse them."""
    blocks = [(f"{name}.", block) for name, block in attention_blocks(backbone).items()]
    recorded = [i for i, (name, _) in enumerate(blocks) if f"{name}shortcut_scale" in tensors]
    removed = [i for i, (_, block) in enumerate(blocks) if block.is_removed]
    pruned = [i for i, (_, block) in enumerate(blocks) if block.is_removed or block.is_diluted]
    if recorded and not set(removed) <= set(recorded) <= set(pruned):
        raise UserError(
            f"The checkpoint's removed attention layers are {recorded}, but the model's are "
            f"{pruned}. Set the backbone's removed_attention={recorded}."
        )
    cut = []
    for layer in pruned:
        name, block = blocks[layer]
        if block.is_removed and tensors.get(f"{name}attention_scale", 0) != 0:
            raise UserError(
                f"The checkpoint was saved while the attention of layer {layer} was still fading. "
                "Load it with the config that trained it, or finish that run and use its slim.pth."
            )
        if layer not in recorded and f"{name}norm1.weight" in tensors:
            cut.append(layer)
        _fit_block(block, tensors, name)
    if cut:
        warnings.warn(
            f"This model removes the attention that the checkpoint has in layers {cut}. Its "
            "accuracy is lower until it has been trained that way.",
            stacklevel=1,
        )


def without_diluted_attention(tensors: MutableMapping[str, Tensor]) -> dict[str, Tensor]:
    """The slim model's tensors, from those of a model whose dilution has ended."""
    blocks = [key.removesuffix("attention_scale") for key in tensors if "attention_scale" in key]
    dead = tuple(name + part for name in blocks for part in _ATTENTION_TENSORS)
    return {key: tensor for key, tensor in tensors.items() if not key.startswith(dead)}


def _fit_block(block: AttentionBlock, tensors: MutableMapping[str, Tensor], name: str) -> None:
    if block.is_removed:
        dead = tuple(name + part for part in _ATTENTION_TENSORS)
        for key in [key for key in tensors if key.startswith(dead)]:
            del tensors[key]
    elif f"{name}shortcut_scale" in tensors and f"{name}attention_scale" not in tensors:
        # A slim checkpoint, in the model that trained it: an all-zero attention stands in.
        for key, own in block.state_dict().items():
            if key.startswith(_ATTENTION_TENSORS):
                tensors[name + key] = torch.zeros_like(own)
    else:
        tensors.setdefault(f"{name}attention_scale", torch.tensor([0.0]))
    tensors.setdefault(f"{name}shortcut_scale", torch.tensor([2.0]))
