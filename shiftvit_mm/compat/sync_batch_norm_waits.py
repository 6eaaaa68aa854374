"""torch's `SyncBatchNorm` waits for the GPU in each layer, to drop processes with no input."""

from typing import Any

import torch
from torch import nn

# These see whole images, so their input is never empty. A head may get no RoIs.
_DENSE_PARTS = ("backbone", "neck", "decode_head", "auxiliary_head")
_IS_CAPTURING = torch.cuda.is_current_stream_capturing


def skip_empty_input_checks(model: nn.Module) -> None:
    """Have the layers that need no such check take the branch that torch keeps for CUDA graphs.

    Args:
        model: A whole model, without its DDP wrapper.
    """
    for name, module in model.named_modules():
        if type(module) is nn.SyncBatchNorm and name.partition(".")[0] in _DENSE_PARTS:
            module.register_forward_pre_hook(_claim_capture)
            module.register_forward_hook(_end_claim, always_call=True)


def _claim_capture(*_: Any) -> None:
    torch.cuda.is_current_stream_capturing = lambda: True


def _end_claim(*_: Any) -> None:
    torch.cuda.is_current_stream_capturing = _IS_CAPTURING
