"""Greedy choice of the attention layers whose absence changes a model's output least."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import UserError
from ..models.removable_attention import AttentionBlock, attention_blocks
from .entropy import RunningEntropy

Measure = Callable[[Any, Tensor], Sequence[Tensor]]


@dataclass(frozen=True)
class Selection:
    """`removed` is in the order picked. `scores` has each round's transfer entropy by candidate."""

    removed: list[int]
    scores: list[dict[int, float]]


def select_by_entropy(
    model: nn.Module, batches: Callable[[], Iterable[Tensor]], count: int, measure: Measure
) -> Selection:
    """Each round streams `batches()` once, and picks the smallest absolute change in entropy."""
    remaining = candidates(model, count)
    removed: list[int] = []
    scores: list[dict[int, float]] = []
    for _ in range(count):
        with skipping(model, removed):
            entropies = _entropies(model, batches(), remaining, measure)
        if not removed:
            whole = entropies[None]
        scores.append({layer: abs(entropies[layer] - whole) for layer in remaining})
        removed.append(min(remaining, key=scores[-1].__getitem__))
        remaining.remove(removed[-1])
    return Selection(removed, scores)


def select_at_random(model: nn.Module, count: int, seed: int) -> Selection:
    return Selection(random.Random(seed).sample(candidates(model, count), count), [])


def require_attention(model: nn.Module) -> list[AttentionBlock]:
    if blocks := list(attention_blocks(model).values()):
        return blocks
    raise UserError("This model has no attention to remove. Use one of our ViT or Swin configs.")


def candidates(model: nn.Module, count: int) -> list[int]:
    """The layers that still have attention, of which there must be more than `count`."""
    layers = [layer for layer, block in enumerate(require_attention(model)) if not block.is_removed]
    if not 0 < count < len(layers):
        raise UserError(
            f"--count is {count}, and the model has {len(layers)} attention layers. Give 1 to "
            f"{len(layers) - 1}: without any, no patch sees another."
        )
    return layers


@contextmanager
def skipping(model: nn.Module, layers: Sequence[int]) -> Iterator[None]:
    """Within this, the attention half of each of `layers` passes its input on unchanged."""
    blocks = list(attention_blocks(model).values())
    with ExitStack() as undo:
        for layer in layers:
            undo.callback(setattr, blocks[layer], "is_skipped", blocks[layer].is_skipped)
            blocks[layer].is_skipped = True
        yield


@torch.no_grad()
def _entropies(
    model: nn.Module, batches: Iterable[Tensor], layers: Sequence[int], measure: Measure
) -> dict[int | None, float]:
    streams: dict[int | None, dict[int, RunningEntropy]]
    streams = defaultdict(lambda: defaultdict(RunningEntropy))
    for images in batches:
        for layer, features in _with_each_skipped(model, images, layers, measure):
            for index, feature in enumerate(features):
                streams[layer][index].update(feature)
    entropies = {key: sum(s.value for s in parts.values()) for key, parts in streams.items()}
    if not entropies or not all(map(math.isfinite, entropies.values())):
        raise UserError(
            "The model's output is constant or not finite on these images, so it has no entropy. "
            "Give a trained checkpoint and at least two different images."
        )
    return entropies


def _with_each_skipped(
    model: nn.Module, images: Tensor, layers: Sequence[int], measure: Measure
) -> Iterator[tuple[int | None, Sequence[Tensor]]]:
    """The features as they are (None), then with each layer skipped and its prefix replayed."""
    blocks = attention_blocks(model)
    outputs: list[Any] = []
    with ExitStack() as hooks:
        for block in blocks.values():
            hooks.enter_context(block.register_forward_hook(lambda _, __, y: outputs.append(y)))
        features = measure(model, images)
    yield None, features
    for layer in layers:
        with skipping(model, [layer]), ExitStack() as undo:
            for (name, block), output in zip(blocks.items(), outputs[:layer], strict=False):
                undo.callback(model.set_submodule, name, block)
                model.set_submodule(name, _Replay(output))
            features = measure(model, images)
        yield layer, features


class _Replay(nn.Module):
    def __init__(self, output: Any) -> None:
        super().__init__()
        self.output = output

    def forward(self, *_: Any) -> Any:
        return self.output
