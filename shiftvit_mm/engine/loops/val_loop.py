"""Validation and testing in which no image's result depends on its neighbours."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import torch
from mmengine.evaluator import Evaluator
from mmengine.runner import ValLoop
from torch import Tensor

from ...errors import UserError
from ...evaluation.report.analyzer import Analyzer
from ...models.build import unwrap, use_compact_outputs
from ...models.mixed_precision import InferenceStep
from ...models.tiling.tiler import tiler_of
from ...utils.console import transient_bar
from ..failures import explain_failures
from .runner import QuietRunner


class ValidationLoop(ValLoop):
    """mmengine's loop, without padding.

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
        if not any(getattr(hook, "draw", False) for hook in runner.hooks):
            use_compact_outputs(unwrap(runner.model))

    def run(self) -> dict[str, float]:
        with transient_bar(total=len(self.dataloader), desc="score") as self._bar:
            return {name: float(value) for name, value in super().run().items()}

    def run_without_hooks(self) -> dict[str, float]:
        """Score the weights as they are: an EMA hook would swap its own in."""
        self.runner.model.eval()
        for batch in transient_bar(items=self.dataloader, desc="score"):
            self._process(batch)
        scores = self.evaluator.evaluate(len(self.dataloader.dataset))
        return {name: float(value) for name, value in scores.items()}

    def run_iter(self, idx: int, data_batch: Any) -> None:
        self.runner.call_hook("before_val_iter", batch_idx=idx, data_batch=data_batch)
        outputs = self._process(data_batch)
        self.runner.call_hook(
            "after_val_iter", batch_idx=idx, data_batch=data_batch, outputs=outputs
        )
        self._bar.update()

    def sanity_check(self) -> None:
        """Score one batch, so that a fault shows before the training and not after it."""
        loader = self.dataloader
        indices = next(iter(loader.batch_sampler))
        self.runner.model.eval()
        try:
            with explain_failures():
                self._process(loader.collate_fn([loader.dataset[index] for index in indices]))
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

    @torch.no_grad()
    def _process(self, batch: Any) -> list[Any]:
        if self._tiler:
            outputs = self._tiler.test_step(self._step, batch)
        else:
            outputs = [output for part in _by_size(batch) for output in self._step(part)]
        self.evaluator.process(data_samples=outputs, data_batch=batch)
        return outputs


def _by_size(batch: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Split a batch into runs of equal-sized images: padding would enter ShiftViT's norm."""
    inputs = batch["inputs"]
    if isinstance(inputs, Tensor) or not isinstance(inputs[0], Tensor):
        yield batch  # Stacked already, or the views of one image.
        return
    for _, run in groupby(range(len(inputs)), key=lambda index: inputs[index].shape):
        indices = list(run)
        yield {key: [values[index] for index in indices] for key, values in batch.items()}
