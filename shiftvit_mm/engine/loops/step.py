"""One optimizer step: accumulate micro-batches, then update unless something is not finite.

The device itself decides whether to update, so the host queues a whole step without waiting.
"""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from mmengine.dist import all_reduce
from mmengine.optim import OptimWrapper
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer

from ...models.build import unwrap
from ...ops.dispatch import autocast
from ...ops.transfers import Download
from .graphs import Recorder, ReplayedPasses, try_replaying
from .sampler import MicroBatch, seed_everything

_INITIAL_LOSS_SCALE = 4096.0
# These compile and check the kernels, and let cuDNN choose its algorithms.
_STEPS_BEFORE_RECORDING = 3


@dataclass(frozen=True)
class Gradient:
    """What `TrainStep.accumulate` found. The tensors are still on the device."""

    loss: Tensor
    norm: Tensor
    terms: dict[str, Tensor]
    indices: list[int]


class Requests(NamedTuple):
    """What one process asks of all. They travel with the step's loss."""

    discard: bool = False
    save: bool = False
    stop: bool = False


class Outcome(NamedTuple):
    """A finished step. `terms` are this process's own, and all processes agree on the rest."""

    loss: float
    norm: float
    updated: bool
    requests: Requests
    terms: dict[str, float]


class QueuedOutcome:
    """The outcome of a step that the device may not have finished."""

    def __init__(self, agreed: Tensor, skips: Tensor, terms: dict[str, Tensor]) -> None:
        self._names = list(terms)
        self._numbers = Download([agreed, torch.stack([skips.float(), *terms.values()])])

    def wait(self) -> Outcome:
        (loss, norm, *asked), (skipped, *values) = (part.tolist() for part in self._numbers.wait())
        terms = dict(zip(self._names, values, strict=True))
        return Outcome(loss, norm, not skipped, Requests(*map(bool, asked)), terms)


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
        self._steps = 0
        self._recorder: Recorder | None = None
        self._graph: ReplayedPasses | None = None

    @property
    def replays(self) -> bool:
        """Whether a graph has passed its trial."""
        return self._graph is not None

    def use_graph(self, recorder: Recorder) -> None:
        """Try a graph after the first few steps. Every process must call this, or none."""
        self._recorder = recorder

    def accumulate(self, batches: Iterable[tuple[MicroBatch, dict[str, Any]]]) -> Gradient:
        """Leave the mean gradient of this step's micro-batches, over all processes, in place."""
        if self._statistics:
            self._statistics_before = torch.cat(self._statistics)
        terms: dict[str, Any] = {}
        indices: list[int] = []
        for number, (micro_batch, batch) in enumerate(batches, start=1):
            seed_everything(micro_batch.model_seed)
            indices += micro_batch.indices
            inputs = unwrap(self.model).data_preprocessor(batch, True)
            if self._recorder and self._steps == _STEPS_BEFORE_RECORDING and number == 1:
                self._graph = try_replaying(unwrap(self.model), self.dtype, inputs, self._recorder)
            backward = self._replay if self._graph else self._backward
            for name, value in backward(inputs, number).items():
                value = value.detach().to(self.device, torch.float32) / self.accumulation
                terms[name] = terms[name] + value if name in terms else value
        self._steps += 1
        self.scaler.unscale_(self.optimizer.optimizer)
        grads = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        return Gradient(terms["loss"], nn.utils.get_total_norm(grads), terms, indices)

    def update(self, gradient: Gradient, requests: Requests | None = None) -> QueuedOutcome:
        """Apply the gradient, unless it or the loss is not finite, or a process asks to discard it.

        A dropped gradient takes with it what its batches did to the norms' running statistics.
        """
        # `torch.tensor` would copy from the host, and wait.
        asked = [gradient.loss.new_full((), request) for request in requests or Requests()]
        agreed = torch.stack([gradient.loss, gradient.norm.float(), *asked])
        all_reduce(agreed, op="mean")
        loss, norm, discard = agreed[:3]
        skips = ~(loss + norm).isfinite() | (discard > 0)

        optimizer: Any = self.optimizer.optimizer
        if _skips_on_device(optimizer):
            optimizer.found_inf = skips.float()  # As GradScaler tells it.
            self._step_optimizer()
            del optimizer.found_inf
        elif not skips:
            self._step_optimizer()
        if self._statistics:
            kept = torch.where(skips, self._statistics_before, torch.cat(self._statistics))
            torch._foreach_copy_(self._statistics, kept.split([len(b) for b in self._statistics]))
        self.scaler.update()
        self.optimizer.zero_grad()
        return QueuedOutcome(agreed, skips, gradient.terms)

    def _backward(self, inputs: dict[str, Any], number: int) -> dict[str, Tensor]:
        """Add the share of the step's micro-batch `number`, and return the figures to log."""
        module, is_last = unwrap(self.model), number == self.accumulation
        with nullcontext() if is_last or module is self.model else self.model.no_sync():
            with autocast(self.device, self.dtype):
                losses = self.model(**inputs, mode="loss")
            loss, logged = module.parse_losses(losses)
            self.scaler.scale(loss / self.accumulation).backward()
        return logged

    def _replay(self, inputs: dict[str, Any], number: int) -> dict[str, Tensor]:
        assert self._graph
        if number == 1:
            share = torch.full((), 1 / self.accumulation, device=self.device)
            self._graph.begin_step(self.scaler.scale(share))
        logged = self._graph.add(inputs)
        if number == self.accumulation:
            self._graph.end_step()
        return logged

    def _step_optimizer(self) -> None:
        """The wrapper's own `step` would wait for the norm that it clips, to log it."""
        wrapper = self.optimizer
        if wrapper.clip_grad_kwargs:
            options = {k: v for k, v in wrapper.clip_grad_kwargs.items() if "nonfinite" not in k}
            groups = wrapper.optimizer.param_groups
            wrapper.clip_func([p for group in groups for p in group["params"]], **options)
        wrapper.optimizer.step()


def _skips_on_device(optimizer: Optimizer) -> bool:
    """Whether its kernel can be told to do nothing. For any other the host must wait and decide."""
    groups = optimizer.param_groups
    # A skipped first step would leave SGD's momentum as uninitialised memory.
    lacks_momentum = not optimizer.state and any(group.get("momentum") for group in groups)
    is_fused = isinstance(optimizer, Adam | AdamW | SGD) and all(g["fused"] for g in groups)
    return is_fused and not lacks_momentum
