"""Record a micro-batch's forward and backward passes once, and replay them with one launch.

The graph holds no collective and no optimizer. It adds to a gradient buffer of its own, which the
processes sum in one exchange after the step's last micro-batch, in place of DDP's.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import torch
from mmengine.dist import all_gather_object, get_world_size, is_distributed, is_main_process
from mmengine.structures import BaseDataElement, PixelData
from torch import Tensor, nn
from torch.func import functional_call

from ...ops.dispatch import autocast
from ...ops.maps import round_up

Terms = dict[str, Tensor]
# Takes the work. Returns a function that repeats its kernels, and the tensors that those fill.
Recorder = Callable[[Callable[[], Terms]], tuple[Callable[[], None], Terms]]

# The field of a data sample that its loss reads: the first of these that it has.
_LABEL_FIELDS = ("gt_sem_seg", "gt_score", "gt_label")
_ALIGNMENT = 16  # The fused optimizer reads aligned tensors faster.
# Some kernels add in no fixed order, so a replay may be this many times as far from an eager pass
# as a second eager pass is, or else within this share of its norm.
_DRIFT_FACTOR, _LEAST_DRIFT = 4, 1e-3


def recorder_for(device: torch.device) -> Recorder | None:
    return _record_cuda_graph if device.type == "cuda" and not torch.version.hip else None


def _record_cuda_graph(work: Callable[[], Terms]) -> tuple[Callable[[], None], Terms]:
    computing, recording = torch.cuda.current_stream(), torch.cuda.Stream()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    try:
        # A wait is a plain error here. During the recording it would leave CUDA in disorder.
        with torch.cuda.stream(recording), waits_treated_as("error"):
            work()
    finally:
        computing.wait_stream(recording)
    if torch.cuda.mem_get_info()[0] < torch.cuda.memory_reserved():
        raise torch.OutOfMemoryError("The graph would keep the memory that validation needs.")
    graph, generator = torch.cuda.CUDAGraph(), torch.cuda.default_generators[computing.device_index]
    spare_state = generator.clone_state()
    try:
        # Other threads pin batches and watch NCCL meanwhile.
        capture = torch.cuda.graph(graph, stream=recording, capture_error_mode="thread_local")
        with torch.cuda.stream(recording), capture:
            terms = work()
    except Exception:
        generator.graphsafe_set_state(spare_state)  # Its own would stay in recording mode.
        raise
    return graph.replay, terms


@contextmanager
def waits_treated_as(mode: str) -> Iterator[None]:
    """Have torch "warn" of each operator that waits for the GPU, or raise an "error"."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It calls itself a prototype.
        torch.cuda.set_sync_debug_mode(mode)
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


class ReplayedPasses:
    """Accumulates a model's gradient by replaying a recording. `try_replaying` makes one.

    Args:
        model: One that `is_graph_safe`, without its DDP wrapper.
        dtype: The autocast type, or None for float32.
        inputs: What the data preprocessor made of a micro-batch. Only its shapes are used.
    """

    def __init__(self, model: nn.Module, dtype: torch.dtype | None, inputs: dict[str, Any]) -> None:
        self._model: Any = model
        self._dtype = dtype
        self._parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        images, samples = inputs["inputs"], inputs["data_samples"]
        sizes = [round_up(p.numel(), _ALIGNMENT) for p in self._parameters.values()]
        self._flat = next(iter(self._parameters.values())).new_zeros(sum(sizes))
        self._grads = [
            self._flat.as_strided(p.shape, p.stride(), start)
            for p, start in zip(self._parameters.values(), accumulate([0, *sizes]), strict=False)
        ]
        field, labels = _labels(samples)
        self._layout = _layout(inputs)
        self._images, self._labels = torch.zeros_like(images), torch.stack(labels).zero_()
        self._samples = [_sample_with(samples[0], field, label) for label in self._labels]
        self._weight = self._flat.new_ones(())
        self._replay: Callable[[], None] | None = None
        self._terms: Terms = {}

    def begin_step(self, weight: Tensor) -> None:
        """`weight` multiplies each micro-batch's loss."""
        self._flat.zero_()
        self._weight.copy_(weight / get_world_size())

    def add(self, inputs: dict[str, Any]) -> Terms:
        """Add a micro-batch's share. The next call may overwrite the figures that this returns."""
        if self._replay and _layout(inputs) != self._layout:
            # This process alone may meet such a batch, so its exchanges must stay as they are.
            self._replay, self._terms = None, {}
            _warn("a batch has another shape")
        if not self._replay:
            return self._run(inputs["inputs"], inputs["data_samples"])
        self._images.copy_(inputs["inputs"])
        torch.stack(_labels(inputs["data_samples"])[1], out=self._labels)
        self._replay()
        return self._terms

    def end_step(self) -> None:
        """Give each parameter the gradient of all processes."""
        if is_distributed():
            torch.distributed.all_reduce(self._flat)
        for parameter, grad in zip(self._parameters.values(), self._grads, strict=True):
            parameter.grad = grad

    def record(self, recorder: Recorder, inputs: dict[str, Any]) -> None:
        """Record the passes, and raise unless a replay on `inputs` gives what eager passes do."""
        expected, control = self._try(inputs), self._try(inputs)
        with self._leaving_no_trace():
            self._replay, self._terms = recorder(lambda: self._run(self._images, self._samples))
        for name, found in self._try(inputs).items():
            error, drift = ((each - expected[name]).norm() for each in (found, control[name]))
            size = expected[name].norm()
            if not error <= max(_DRIFT_FACTOR * drift, _LEAST_DRIFT * size):
                raise ArithmeticError(f"a replay is off by {error / size:.2g} in {name}")

    def _try(self, inputs: dict[str, Any]) -> Terms:
        def statistics() -> Tensor:
            buffers = (buffer.flatten().float() for buffer in self._model.buffers())
            return torch.cat([self._flat[:0], *buffers])

        before = statistics()
        with self._leaving_no_trace():
            self._flat.zero_()
            loss, moved = self.add(inputs)["loss"].float().clone(), statistics() - before
        return {"the loss": loss, "the gradient": self._flat.clone(), "the statistics": moved}

    @contextmanager
    def _leaving_no_trace(self) -> Iterator[None]:
        """Restore the buffers and the random state, so that each trial starts as the step will."""
        saved = [(buffer, buffer.clone()) for buffer in self._model.buffers()]
        with torch.random.fork_rng([self._flat.device] if self._flat.is_cuda else []):
            try:
                yield
            finally:
                for buffer, value in saved:
                    buffer.copy_(value)

    def _run(self, images: Tensor, samples: list[Any]) -> Terms:
        # The parameters' own gradient nodes belong to another stream, and carry DDP's hooks.
        leaves = {name: p.detach().requires_grad_() for name, p in self._parameters.items()}
        with autocast(images.device, self._dtype):
            losses = functional_call(self._model, leaves, (images, samples), dict(mode="loss"))
        loss, logged = self._model.parse_losses(losses)
        grads = torch.autograd.grad(loss * self._weight, list(leaves.values()))
        torch._foreach_add_(self._grads, grads)
        return {name: value.detach() for name, value in logged.items()}


def try_replaying(
    model: nn.Module, dtype: torch.dtype | None, inputs: dict[str, Any], recorder: Recorder
) -> ReplayedPasses | None:
    """Return the recorded passes if they proved right in every process, and else None."""
    passes, fault = None, None
    try:
        passes = ReplayedPasses(model, dtype, inputs)
        passes.record(recorder, inputs)
    except torch.OutOfMemoryError:
        fault = ""  # A step that fills the card keeps it busy without a graph.
    except Exception as error:
        fault = " ".join(f"{type(error).__name__}: {error}".split())[:300]
    faults = [each for each in all_gather_object(fault) if each is not None]
    if any(faults) and is_main_process():
        _warn(max(faults))
    return None if faults else passes


def _warn(reason: str) -> None:
    warnings.warn(
        f"Training goes on without a CUDA graph ({reason}), which can be slower.", stacklevel=2
    )


def _labels(samples: list[BaseDataElement]) -> tuple[str, list[Tensor]]:
    field = next(name for name in _LABEL_FIELDS if name in samples[0])
    values = [getattr(sample, field) for sample in samples]
    return field, [value.data if isinstance(value, PixelData) else value for value in values]


def _sample_with(like: BaseDataElement, field: str, label: Tensor) -> BaseDataElement:
    is_map = isinstance(getattr(like, field), PixelData)
    return type(like)(**{field: PixelData(data=label) if is_map else label})


def _layout(inputs: dict[str, Any]) -> tuple[Any, ...]:
    field, labels = _labels(inputs["data_samples"])
    return field, {(tensor.shape, tensor.dtype) for tensor in (inputs["inputs"], *labels)}
