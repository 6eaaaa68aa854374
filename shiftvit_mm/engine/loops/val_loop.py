"""Validation and testing in which no image's result depends on its neighbours."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import torch
from mmengine.dataset import pseudo_collate
from mmengine.evaluator import Evaluator
from mmengine.runner import ValLoop
from torch import Tensor
from torch.utils._pytree import tree_leaves

from ...errors import UserError
from ...evaluation.report.analyzer import Analyzer
from ...models.build import unwrap, use_compact_outputs
from ...models.mixed_precision import InferenceStep
from ...models.tiling.tiler import tiler_of
from ...utils.console import transient_bar
from ...utils.groups import equal_groups
from ..failures import explain_failures
from .runner import QuietRunner

_MOST_PIXELS_PER_PASS = 2**23
# Bytes. UperNet in float32 needs about a quarter of this, and a training run holds memory too.
_MEMORY_PER_PIXEL = 4096
_PASSES_IN_A_WINDOW = 2
# Each tensor from a worker keeps a file open, and a view has up to five.
_MOST_VIEWS_IN_A_WINDOW = 128


class ValidationLoop(ValLoop):
    """mmengine's loop, without padding.

    On a GPU, a model whose `scores_in_batches` is true gets images of one size from several of the
    loader's batches at once. Metrics and hooks still see them in the loader's order.

    Args:
        runner: Holds the model and the hooks.
        dataloader: The settings of the validation or test loader.
        evaluator: The settings of its metrics.
        dtype: The autocast type, or None for float32.
        analyzer: The task's, which is built to watch the evaluator's metrics.
    """

    def __init__(
        self,
        runner: QuietRunner,
        dataloader: Any,
        evaluator: Any,
        dtype: torch.dtype | None,
        analyzer: type[Analyzer],
    ) -> None:
        super().__init__(runner, dataloader, evaluator)
        # A subclass of the evaluator may count on the list of metrics that it was given.
        self.analyzer = analyzer(
            self.evaluator.metrics if type(self.evaluator) is Evaluator else []
        )
        if self.analyzer.metric:
            self.analyzer.dataset_meta = self.analyzer.metric.dataset_meta
            self.evaluator.metrics.append(self.analyzer)
        for metric in self.evaluator.metrics:
            # This gathers through the process group, on gloo too. "cpu" needs a shared folder.
            metric.collect_device = "gpu"
        self._step = InferenceStep(runner.model, dtype)
        self._tiler = tiler_of(self.dataloader.dataset)
        # The libraries' visualization hooks draw only from full-size outputs.
        if not (draws := any(getattr(hook, "draw", False) for hook in runner.hooks)):
            use_compact_outputs(unwrap(runner.model))
        self._most_pixels = 0
        self._least_pixels = getattr(unwrap(runner.model), "least_pixels_per_image", 0)
        if getattr(unwrap(runner.model), "scores_in_batches", False) and not (draws or self._tiler):
            self._most_pixels = pixels_per_pass(runner.device)
        self._window: dict[int, Any] = {}
        self._window_pixels = self._window_views = 0

    def run(self) -> dict[str, float]:
        with transient_bar(total=len(self.dataloader), desc="score") as self._bar:
            return {name: float(value) for name, value in super().run().items()}

    def run_without_hooks(self) -> dict[str, float]:
        """Score the weights as they are: an EMA hook would swap its own in."""
        self.runner.model.eval()
        for index, batch in enumerate(transient_bar(items=self.dataloader, desc="score")):
            if window := self._fill_window(index, batch):
                self._process(list(window.values()))
        scores = self.evaluator.evaluate(len(self.dataloader.dataset))
        return {name: float(value) for name, value in scores.items()}

    def run_iter(self, idx: int, data_batch: Any) -> None:
        self.runner.call_hook("before_val_iter", batch_idx=idx, data_batch=data_batch)
        window = self._fill_window(idx, data_batch)
        outputs = iter(self._process(list(window.values())) if window else ())
        for index, batch in window.items():
            own = list(islice(outputs, len(_images_of(batch)) if len(window) > 1 else None))
            self.runner.call_hook("after_val_iter", batch_idx=index, data_batch=batch, outputs=own)
            self._bar.update()

    def sanity_check(self) -> None:
        """Score one batch, so that a fault shows before the training and not after it."""
        loader = self.dataloader
        indices = next(iter(loader.batch_sampler))
        self.runner.model.eval()
        try:
            with explain_failures():
                self._process([loader.collate_fn([loader.dataset[index] for index in indices])])
        except UserError:
            raise
        except Exception as error:  # Parts that do not fit fail in any of torch's ways.
            self.runner.logger.info("The first validation batch failed.", exc_info=True)
            raise UserError(
                f"The first validation batch failed ({type(error).__name__}: {error}). Check that "
                "the channels of the backbone, neck and heads agree, and test_cfg. The log in "
                f"{self.runner.work_dir} has the details."
            ) from error
        for metric in self.evaluator.metrics:
            metric.results.clear()

    def _fill_window(self, index: int, batch: Any) -> dict[int, Any]:
        """Hold batches back until many images are likely to share a size, then return them all."""
        if index == 0 or not self._window:
            self._window, self._window_pixels, self._window_views = {}, 0, 0
        self._window[index] = batch
        if self._most_pixels and index + 1 < len(self.dataloader):
            # Label maps have the photo's own size, which may be far more than the input's.
            views = tree_leaves(batch["data_samples"])
            originals = sum(math.prod(view.get("ori_shape", (0, 0))[:2]) for view in views)
            self._window_pixels += max(_pixels(batch["inputs"]), originals)
            self._window_views += len(views)
            if (
                self._window_pixels < _PASSES_IN_A_WINDOW * self._most_pixels
                and self._window_views < _MOST_VIEWS_IN_A_WINDOW
            ):
                return {}
        window, self._window = self._window, {}
        return window

    @torch.no_grad()
    def _process(self, batches: list[Any]) -> list[Any]:
        batch = batches[0]
        if len(batches) > 1:
            batch = pseudo_collate([image for each in batches for image in _images_of(each)])
        with _without_tuning():
            if self._tiler:
                outputs = self._tiler.test_step(self._step, batch)
            elif self._most_pixels or _is_list_of_images(batch["inputs"]):
                outputs = self._predict_by_size(_images_of(batch))
            else:
                outputs = self._step(batch)
        self.evaluator.process(data_samples=outputs, data_batch=batch)
        return outputs

    def _predict_by_size(self, images: list[dict[str, Any]]) -> list[Any]:
        """Give each size its own passes, since padding would enter ShiftViT's norm."""
        outputs: dict[int, Any] = {}
        for group in equal_groups(_sizes(image["inputs"]) for image in images):
            count = len(group)
            if self._most_pixels:
                pixels = max(_pixels(images[group[0]]["inputs"]), self._least_pixels)
                count = max(1, self._most_pixels // pixels)
            for first in range(0, len(group), count):
                part = group[first : first + count]
                found = self._step(pseudo_collate([images[index] for index in part]))
                outputs.update(zip(part, found, strict=True))
        return [outputs[index] for index in range(len(images))]


def pixels_per_pass(device: torch.device) -> int:
    """How many pixels a GPU scores at once. Elsewhere 0: the loader's batches are large enough."""
    if device.type != "cuda":
        return 0
    memory = torch.cuda.get_device_properties(device).total_memory
    return min(_MOST_PIXELS_PER_PASS, memory // _MEMORY_PER_PIXEL)


@contextmanager
def _without_tuning() -> Iterator[None]:
    """cuDNN would try out its algorithms for every new size of image and of batch."""
    tunes, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = tunes


def _is_list_of_images(inputs: Any) -> bool:
    """The others are stacked already, or hold a list of images for each augmented view."""
    return not isinstance(inputs, Tensor) and isinstance(inputs[0], Tensor)


def _images_of(batch: dict[str, Any]) -> list[dict[str, Any]]:
    """Undo the collation."""
    has_views = not isinstance(batch["inputs"][0], Tensor)
    columns = [zip(*values, strict=True) if has_views else values for values in batch.values()]
    return [dict(zip(batch, row, strict=True)) for row in zip(*columns, strict=True)]


def _sizes(inputs: Any) -> tuple[torch.Size, ...]:
    return tuple(tensor.shape for tensor in tree_leaves(inputs))


def _pixels(inputs: Any) -> int:
    return sum(size.numel() // size[-3] for size in _sizes(inputs))
