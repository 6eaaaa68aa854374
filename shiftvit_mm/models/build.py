"""Build a config's model inside its library's scope."""

import copy
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from mmengine import Config, DefaultScope
from mmengine.model import BaseTTAModel, is_model_wrapper, revert_sync_batchnorm
from mmengine.registry import MODELS
from torch import nn

from ..errors import UserError
from ..utils.console import quiet_libraries
from ..utils.gc import gc_paused


@contextmanager
def library_scope(cfg: Config) -> Iterator[None]:
    """Make the config's library mmengine's default scope, then restore the caller's."""
    library = cfg.default_scope
    if f"{library}.models" not in sys.modules:
        if not find_spec(library):
            raise UserError(
                f"This model needs {library}. Install it beside the rest of your stack."
            )
        with gc_paused():
            import_module(f"{library}.models")
    with DefaultScope.overwrite_default_scope(library), quiet_libraries():
        yield


def build_model(cfg: Config, *, sync_batch_norm: bool = False) -> nn.Module:
    """Build `cfg.model` with its data preprocessor. Nothing is downloaded or loaded."""
    model_cfg = copy.deepcopy(cfg.model)
    if "data_preprocessor" in cfg:
        model_cfg.setdefault("data_preprocessor", copy.deepcopy(cfg.data_preprocessor))
    with library_scope(cfg), config_errors("model"):
        model = MODELS.build(model_cfg)
    return model if sync_batch_norm else revert_sync_batchnorm(model)


def unwrap(model: nn.Module) -> Any:
    return model.module if is_model_wrapper(model) else model


def use_compact_outputs(model: nn.Module) -> None:
    """Have our heads predict RLE masks and bare label maps, whose size stays small."""
    if not isinstance(model, BaseTTAModel):  # It merges full-size outputs.
        for module in model.modules():
            if switch := getattr(module, "use_compact_outputs", None):
                switch()


@contextmanager
def config_errors(part: str) -> Iterator[None]:
    """Report an unknown type or argument, as the registries raise it, as the user's mistake."""
    try:
        yield
    except UserError:
        raise
    except (AssertionError, KeyError, TypeError, ValueError) as error:
        reason = str(error.args[0]).partition(" Please check whether")[0] if error.args else ""
        if re.match(r"(ShiftViT|SwinTransformer)\.__init__.* unexpected keyword", reason):
            reason += ". To replace another backbone, give `_delete_=True` beside its type"
        raise UserError(
            f"The config's {part} cannot be built: {reason or type(error).__name__} "
            "(check the config and --cfg-options)."
        ) from error
