"""mmengine's runner with a quiet console, one log file, and loops that we hand it."""

import gc
import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from mmengine import Config
from mmengine.dist import barrier, get_rank
from mmengine.logging import MMLogger
from mmengine.model import revert_sync_batchnorm
from mmengine.runner import BaseLoop, Runner
from mmengine.visualization import Visualizer
from torch import nn

from ...compat.cpu_distributed import wrap_for_gloo
from ...compat.sync_batch_norm_waits import skip_empty_input_checks
from ...evaluation.main_metrics import format_scores
from ...models.build import unwrap
from ...utils.config import type_of
from ...utils.console import keep_off_console
from ..logs.choice import chosen_backends
from ..logs.rows import Row, rows_of
from ..logs.scalars import ScalarsFile
from ..logs.tracker import Tracker, forget_records
from ..work_dir.history import History

# Our loops do these hooks' work, per optimizer step.
_REPLACED_HOOKS = ("runtime_info", "timer", "sampler_seed", "logger", "checkpoint")


class QuietRunner(Runner):
    """A runner whose loops are attached after it is built.

    Args:
        cfg: A resolved config, for its hooks, visualizer, seed and environment.
        model: The built model.
        device: Where the model runs.
        log_file: The log, in the work dir.
        resume: Whether the run goes on from a checkpoint, which hooks ask.
    """

    def __init__(
        self,
        cfg: Config,
        model: nn.Module,
        device: torch.device,
        log_file: Path,
        resume: bool = False,
    ) -> None:
        self.device, self._log_file = device, log_file
        visualizer = dict(cfg.get("visualizer") or {"type": "Visualizer"})
        visualizer.pop("name", None)
        self._backends, self._resumes = chosen_backends(cfg), resume
        self._trackers: list[Tracker] = []
        self._logs: list[ScalarsFile | Tracker] = []
        super().__init__(
            model,
            str(log_file.parent),
            default_hooks={**cfg.get("default_hooks", {}), **dict.fromkeys(_REPLACED_HOOKS)},
            custom_hooks=cfg.get("custom_hooks"),
            resume=resume,
            launcher=cfg.get("launcher", "none"),
            env_cfg=cfg.get("env_cfg", {}),
            log_level=cfg.get("log_level", "INFO"),
            visualizer=visualizer,
            default_scope=None,
            randomness={"seed": 0, **cfg.get("randomness", {})},
            experiment_name=uuid.uuid4().hex[:8],
            # The log gets the config too, and formatting it would take longer than all the rest.
            cfg=Config(cfg.to_dict(), cfg.text, cfg.filename, format_python_code=False),
        )
        barrier()  # Every process has made this folder by now.
        with suppress(OSError):  # Another process may have removed it.
            Path(self.log_dir).rmdir()

    def build_logger(
        self, log_level: Any = "INFO", log_file: Any = None, **kwargs: Any
    ) -> MMLogger:
        name = self._log_file.name if get_rank() == 0 else f"rank{get_rank()}.log"
        logger = super().build_logger(log_level, str(self._log_file.with_name(name)), **kwargs)
        keep_off_console(logger)
        return logger

    def build_visualizer(self, visualizer: dict[str, Any]) -> Visualizer:
        """Put a `Tracker` in each backend's place, under the name by which hooks ask for it."""
        if not self._resumes:
            forget_records(Path(self.work_dir))
        entries = []
        for settings in self._backends:
            name = settings.pop("name", None) or type_of(settings)
            self._trackers.append(Tracker(name, settings, Path(self.work_dir)))
            entries.append(dict(type=_given, name=name, tracker=self._trackers[-1]))
        return super().build_visualizer(visualizer | dict(vis_backends=entries or None))

    def wrap_model(self, model_wrapper_cfg: dict[str, Any] | None, model: nn.Module) -> nn.Module:
        """Use the run's device, where mmengine would use the machine's best."""
        if not self.distributed:
            return revert_sync_batchnorm(model.to(self.device))
        if self.device.type == "cpu" and model_wrapper_cfg is None:
            return wrap_for_gloo(self.cfg, model)
        wrapped = super().wrap_model(model_wrapper_cfg, model)
        skip_empty_input_checks(unwrap(wrapped))
        return wrapped

    def attach(self, train_loop: BaseLoop | None, val_loop: BaseLoop) -> None:
        self._train_loop, self._val_loop = train_loop, val_loop

    def open_logs(self, history: History, steps_per_epoch: int) -> None:
        """Start `scalars.json` and the trackers, and give them what they lack of `history`."""
        earlier = rows_of(history)
        scalars = ScalarsFile(Path(self.work_dir, "scalars.json"), steps_per_epoch, earlier)
        self._logs = [scalars, *self._trackers]
        for tracker in self._trackers:
            tracker.start()
            for row in earlier:
                tracker.add(row)

    def log_training(self, step: int, values: dict[str, float]) -> None:
        """Record the means of the steps since the last call."""
        self.logger.info(f"step {step}/{self.max_iters}: {format_scores(values)}")
        for log in self._logs:
            log.add(Row(step, False, values))

    def log_validation(self, scores: dict[str, float]) -> None:
        for log in self._logs:
            log.add(Row(self.iter, True, scores))

    def dump_config(self) -> None:
        """Leave it to `train`: a test must not replace a run's config."""

    @contextmanager
    def opened(self) -> Iterator["QuietRunner"]:
        failed = True
        try:
            yield self
            failed = False
        finally:
            for tracker in self._trackers:
                tracker.finish(failed=failed)
            self.visualizer.close()
            for handler in list(self.logger.handlers):
                if isinstance(handler, logging.FileHandler):
                    self.logger.removeHandler(handler)
                    handler.close()


def _given(tracker: Tracker, save_dir: str) -> Tracker:
    """The visualizer lets us name only a backend that it builds."""
    return tracker


def free_finished_runs() -> None:
    """A runner is a reference cycle, so a sweep would hold several models until a collection."""
    gc.collect()
