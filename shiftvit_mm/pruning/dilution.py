"""Fade the attention of chosen layers out while a model trains, then write it without them."""

import math
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner

from ..checkpoint.writing import checkpoint_meta, write_checkpoint
from ..errors import UserError
from ..models.build import unwrap
from ..models.removable_attention import attention_blocks, without_diluted_attention
from ..registry import HOOKS
from ..utils.console import say
from ..utils.files import write_text
from .configs import slim_config

DECAYS: dict[str, Callable[[float], float]] = {
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
}
# mmengine fills in the file's folder, so a work dir can be moved. That name may hold a quote.
_LOAD_FROM_LINE = 'load_from = """{{fileDirname}}/slim.pth"""\n'


@HOOKS.register_module()
class DilutionHook(Hook):
    """Drives the backbone's `diluted_attention`: `y = (2 - M) x + M attention(x)`.

    M falls from 1 to 0 over the share `end` of the optimizer steps; with `end=0` the attention is
    cut at once. Without `compensate` the shortcut stays `x`. M depends on the step alone, so every
    process, resumed or not, has the same.

    Args:
        decay: The curve of M: "linear" or "cosine".
        end: The share of the run after which M is 0.
        compensate: Whether the shortcut grows as the attention fades.
    """

    # The scales of a step are in place before an EMA hook copies them.
    priority = "HIGH"

    def __init__(self, decay: str = "linear", end: float = 0.75, compensate: bool = True) -> None:
        if decay not in DECAYS:
            raise UserError(f"DilutionHook's decay is {decay!r}. Give {' or '.join(DECAYS)}.")
        if not 0 <= end <= 1:
            raise UserError(f"DilutionHook's end is {end}. Give a share of the run, from 0 to 1.")
        self.decay, self.end, self.compensate = decay, end, compensate
        self._loading = ExitStack()

    def attention_scale(self, step: int, steps: int) -> float:
        """M, once `step` of the run's `steps` are done."""
        length = self.end * steps
        return DECAYS[self.decay](step / length) if step < length else 0.0

    def before_run(self, runner: Runner) -> None:
        # Whole weights load between here and `before_train`, and this run starts with them whole.
        self._loading.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "This model removes the attention")

    def before_train(self, runner: Runner) -> None:
        self._loading.close()
        self._model = unwrap(runner.model)
        self._blocks = [b for b in attention_blocks(self._model).values() if b.is_diluted]
        if not self._blocks:
            raise UserError(
                "DilutionHook has nothing to dilute. List layers in the backbone's "
                "diluted_attention, as `select_layers` does, or take the hook out."
            )
        self._set_scales(runner, runner.iter)
        is_lost = any(not any(p.any() for p in block.attn.parameters()) for block in self._blocks)
        if is_lost and self._scale > 0:
            raise UserError(
                "The starting checkpoint has already lost attention that this config dilutes. To "
                "train it further, use the slim.py beside it, or list those layers in "
                "removed_attention."
            )

    def after_train_iter(self, runner: Runner, *_: Any, **__: Any) -> None:
        self._set_scales(runner, runner.iter + 1)

    def after_train(self, runner: Runner) -> None:
        if self._scale > 0:
            say(f"The run ended at M = {self._scale:.2g}, so there is no slim model yet.")
        elif is_main_process():
            self._write_slim(runner, Path(runner.work_dir))

    def _set_scales(self, runner: Runner, iterations: int) -> None:
        # mmengine's own loops count the batches that an optimizer step accumulates; ours do not.
        per_step = getattr(runner.optim_wrapper, "_accumulative_counts", 1)
        step = iterations // per_step
        self._scale = self.attention_scale(step, runner.max_iters // per_step)
        for block in self._blocks:
            block.attention_scale.fill_(self._scale)
            block.shortcut_scale.fill_(2 - self._scale if self.compensate else 1)
        runner.message_hub.update_info("counts_for_best", self._scale == 0)

    def _write_slim(self, runner: Runner, folder: Path) -> None:
        cfg = slim_config(Config(runner.cfg.to_dict()))
        cfg.model.backbone.init_cfg, cfg.load_from, cfg.resume = None, None, False
        cfg.pop("work_dir", None)
        loader = runner.val_dataloader if runner.val_loop else runner.train_dataloader
        run = runner.message_hub.get_info("checkpoint_meta", {})  # Only our own loop leaves one.
        meta = run | checkpoint_meta(run.get("task"), cfg, loader.dataset.metainfo)
        meta["step"] = runner.iter
        content: dict[str, Any] = {"meta": meta, "state_dict": dict(self._model.state_dict())}
        runner.call_hook("before_save_checkpoint", checkpoint=content)  # Averaged weights, if any.
        tensors = without_diluted_attention(content["state_dict"])
        write_checkpoint(folder / "slim.pth", {"meta": meta, "state_dict": tensors})
        cfg.pop("load_from")
        write_text(folder / "slim.py", cfg.pretty_text + _LOAD_FROM_LINE)
        say(f"The slim model is {folder / 'slim.pth'}")
