"""One optimizer step: accumulate micro-batches, then update unless something is not finite."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from mmengine.dist import all_reduce
from mmengine.optim import OptimWrapper
from torch import Tensor, nn

from ...models.build import unwrap
from ...ops.dispatch import autocast
from .sampler import MicroBatch, seed_everything

_INITIAL_LOSS_SCALE = 4096.0


@dataclass(frozen=True)
class Gradient:
    """What `TrainStep.accumulate` found. `loss` and `norm` are still on the device."""

    loss: Tensor
    norm: Tensor
    terms: dict[str, Tensor]
    indices: list[int]


def mean_over_processes(device: torch.device, *values: Tensor | float) -> list[float]:
    """Agree on a few numbers in one exchange, which is the step's only wait for the device."""
    stacked = torch.stack([torch.as_tensor(v, device=device).float() for v in values])
    all_reduce(stacked, op="mean")
    return stacked.tolist()


class TrainStep:
    """The forward and backward passes of a step, and its update.

    Args:
        model: The model on its device, in its DDP wrapper if it has one.
        optimizer: mmengine's plain wrapper: this class autocasts and scales the loss.
        accumulation: The micro-batches in a step.
        dtype: The autocast type, or None for float32.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: OptimWrapper,
        accumulation: int,
        dtype: torch.dtype | None,
    ) -> None:
        self.model: Any = model
        self.optimizer = optimizer
        self.accumulation = accumulation
        self.device, self.dtype = next(model.parameters()).device, dtype
        self.scaler = torch.amp.GradScaler(
            self.device.type, _INITIAL_LOSS_SCALE, enabled=dtype == torch.float16
        )
        self._parameters = list(model.parameters())
        self._statistics = [b for n, b in model.named_buffers() if ".running_" in n]
        self._statistics_before = torch.empty(0)

    def accumulate(self, batches: Iterable[tuple[MicroBatch, dict[str, Any]]]) -> Gradient:
        """Leave the mean gradient of this step's micro-batches, over all processes, in place."""
        module = unwrap(self.model)
        if self._statistics:
            self._statistics_before = torch.cat(self._statistics)
        terms: dict[str, Any] = {}
        indices: list[int] = []
        for number, (micro_batch, batch) in enumerate(batches, start=1):
            seed_everything(micro_batch.model_seed)
            indices += micro_batch.indices
            waits = number < self.accumulation and module is not self.model
            with self.model.no_sync() if waits else nullcontext():
                inputs = module.data_preprocessor(batch, True)
                with autocast(self.device, self.dtype):
                    losses = self.model(**inputs, mode="loss")
                loss, logged = module.parse_losses(losses)
                self.scaler.scale(loss / self.accumulation).backward()
            for name, value in logged.items():
                terms[name] = terms.get(name, 0) + value.detach().float() / self.accumulation
        self.scaler.unscale_(self.optimizer.optimizer)
        grads = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        return Gradient(terms["loss"], nn.utils.get_total_norm(grads, foreach=True), terms, indices)

    def update(self) -> None:
        self.optimizer.step()
        self._finish()

    def discard(self) -> None:
        """Drop the gradient, and what its batches did to the norms' running statistics."""
        saved = self._statistics_before.split([len(b) for b in self._statistics] or [0])
        for buffer, before in zip(self._statistics, saved, strict=False):
            buffer.copy_(before)
        self._finish()

    def _finish(self) -> None:
        self.scaler.update()
        self.optimizer.zero_grad()
