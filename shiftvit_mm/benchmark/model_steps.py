"""One training step or one inference of a whole model, ready to time."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from mmengine import Config
from mmengine.dataset import Compose, pseudo_collate
from mmengine.optim import OptimWrapper, build_optim_wrapper

from ..engine.loops.loader import collate_function
from ..engine.loops.sampler import MicroBatch
from ..engine.loops.step import TrainStep
from ..models.build import build_model, library_scope, use_compact_outputs
from ..ops.dispatch import autocast, select_device
from ..tasks import task_of
from .machine import peak_bytes
from .timing import PartTimer

Shape = tuple[int, int, int]


def timed_optimizer(model: Any, settings: Any, timer: PartTimer) -> OptimWrapper:
    wrapper = build_optim_wrapper(model, settings)
    wrapper.optimizer.register_step_pre_hook(lambda *_: timer.switch("optimizer"))
    return wrapper


class ModelStep:
    """A model with random weights. A `stock` one trains through mmengine's own step."""

    def __init__(
        self, cfg: Config, shape: Shape, dtype: torch.dtype | None, train: bool, stock: bool
    ) -> None:
        self.cfg, self.dtype, self.stock = cfg, dtype, stock
        self.workload = task_of(cfg).workload
        self.timer = PartTimer()
        self.model: Any = build_model(cfg).to(select_device()).train(train)
        self.workload.fix_work(self.model)
        self.timer.register_hooks(self.model)
        with library_scope(cfg):
            self.run = self._training(shape) if train else self._inference(shape)

    def time(self) -> float:
        with library_scope(self.cfg):
            self.timer.start("input")
            self.run()
            self.timer.stop()
        return sum(self.timer.runs[-1].values())

    def parts(self) -> list[dict[str, float]]:
        return self.timer.runs

    def peak(self) -> int:
        return peak_bytes(select_device())

    def _inference(self, shape: Shape) -> Callable[[], Any]:
        """From decoded images, through the test pipeline, to results at the images' size."""
        use_compact_outputs(self.model)
        steps = self.cfg.test_dataloader.dataset.pipeline
        pipeline = Compose([step for step in steps if "Load" not in step["type"]])
        size = shape[1:]
        image = np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8)
        loaded = dict(img=image, img_shape=size, ori_shape=size, img_id=0, img_path="")

        def infer() -> Any:
            batch = pseudo_collate([pipeline(dict(loaded)) for _ in range(shape[0])])
            with torch.no_grad(), autocast(select_device(), self.dtype):
                return self.model.test_step(batch)

        return infer

    def _training(self, shape: Shape) -> Callable[[], Any]:
        """From a loaded batch to updated weights."""
        settings = copy.deepcopy(self.cfg.optim_wrapper)
        # The arithmetic is the same, and every repeat meets the same weights.
        settings.optimizer.lr = 0.0
        if self.stock and self.dtype:
            settings.update(type="AmpOptimWrapper", dtype=self.dtype)
        optimizer = timed_optimizer(self.model, settings, self.timer)
        train_step = TrainStep(self.model, optimizer, 1, self.dtype)
        images = torch.randint(256, (shape[0], 3, *shape[1:]), dtype=torch.uint8)
        sample = self.workload.label_image(shape[1:])
        collate = collate_function({}, self.model.data_preprocessor)
        loaded = collate([dict(inputs=x, data_samples=copy.deepcopy(sample)) for x in images])

        def train() -> Any:
            batch = dict(loaded, data_samples=copy.deepcopy(loaded["data_samples"]))
            if self.stock:
                return self.model.train_step(batch, optimizer)["loss"]
            gradient = train_step.accumulate([(MicroBatch([], 0, 0), batch)])
            train_step.update(gradient)
            return gradient.loss

        return train
