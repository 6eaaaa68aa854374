"""The backbones that are timed. Each maps images to its last stage's normalised features."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from ..errors import UserError
from ..models import ShiftViT, SwinTransformer
from ..models.shiftvit import PRESETS
from ..ops.dispatch import autocast
from .baseline import BaselineShiftViT
from .machine import peak_bytes, saved_bytes
from .timing import time_once

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
COMPILED = "+compile"


@dataclass(frozen=True)
class Case:
    arch: str
    shape: tuple[int, int, int]
    dtype: str
    train: bool
    device: torch.device

    @property
    def autocast_dtype(self) -> torch.dtype | None:
        return None if self.dtype == "fp32" else DTYPES[self.dtype]

    def __str__(self) -> str:
        mode = "training" if self.train else "inference"
        return f"{self.arch} {'x'.join(map(str, self.shape))} {self.dtype} {mode}"


def _mmdet_swin(case: Case) -> nn.Module:
    from mmdet.models.backbones import SwinTransformer as StockSwin

    return StockSwin(out_indices=(3,), drop_path_rate=0.0)


def _timm(name: str, **options: Any) -> nn.Module:
    import timm

    return timm.create_model(name, num_classes=0, global_pool="", drop_path_rate=0.0, **options)


def _timm_swin(case: Case) -> nn.Module:
    import timm

    timm.layers.set_fused_attn(case.device.type == "cuda", experimental=True)
    return _timm("swin_tiny_patch4_window7_224", img_size=case.shape[1:])


BUILDERS: dict[str, Callable[[Case], nn.Module]] = {
    "shiftvit": lambda case: ShiftViT(case.arch),
    "baseline": lambda case: BaselineShiftViT(**PRESETS[case.arch]),
    "swin": lambda case: SwinTransformer(pad_small_map=True),
    "mmdet-swin": _mmdet_swin,
    "timm-swin": _timm_swin,
    "timm-convnext": lambda case: _timm("convnext_tiny"),
}
OURS = ("shiftvit", "swin")


def available() -> list[str]:
    return [name for name in BUILDERS if not name.startswith("timm") or find_spec("timm")]


class Candidate:
    """One model with random weights, doing one case."""

    def __init__(self, name: str, case: Case) -> None:
        self.case = case
        self.model = BUILDERS[name.removesuffix(COMPILED)](case).to(case.device)
        self.model.train(case.train)
        self.images = torch.randn(case.shape[0], 3, *case.shape[1:], device=case.device)
        if name.startswith("timm-convnext"):
            self.images = self.images.contiguous(memory_format=torch.channels_last)
        self.forward = torch.compile(self.model) if name.endswith(COMPILED) else self.model
        self.peak_at_start = peak_bytes(case.device)

    def time(self) -> float:
        return time_once(lambda: self._step(self.forward, self.images))

    def measure(self) -> dict[str, int | None]:
        """Memory and arithmetic. Call it last: it leaves the model without its weights."""
        peak = peak_bytes(self.case.device) - self.peak_at_start
        kept = None
        if self.case.train:
            with autocast(self.case.device, self.case.autocast_dtype):
                kept = saved_bytes(self.model, lambda: self.forward(self.images))
        with FlopCounterMode(display=False) as counter:
            self._step(
                self.model.to("meta").requires_grad_(self.case.train), self.images.to("meta")
            )
        return dict(peak=peak, kept=kept, flops=counter.get_total_flops())

    def _step(self, forward: Callable[[Tensor], Any], images: Tensor) -> None:
        case = self.case
        with torch.set_grad_enabled(case.train), autocast(case.device, case.autocast_dtype):
            output = forward(images)
        if case.train:
            features = output if isinstance(output, Tensor) else output[-1]
            features.float().square().mean().backward()
            self.model.zero_grad()


def parse_shape(text: str) -> tuple[int, int, int]:
    if not re.fullmatch(r"[1-9]\d*x[1-9]\d*x[1-9]\d*", text):
        raise UserError(f"The shape is {text!r}. Give BATCHxHEIGHTxWIDTH, such as 8x224x224.")
    batch, height, width = map(int, text.split("x"))
    return batch, height, width
