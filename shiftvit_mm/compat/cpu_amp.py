"""mmengine's `AmpOptimWrapper` refuses the CPU, where bfloat16 needs no loss scaling."""

from functools import partial
from types import ModuleType

from mmengine.device import get_device
from torch.amp import GradScaler


def allow_cpu(amp_wrapper: ModuleType) -> None:
    """Let the wrapper run on a machine with no GPU, with loss scaling off.

    Args:
        amp_wrapper: The module `mmengine.optim.optimizer.amp_optimizer_wrapper`.
    """
    if get_device() == "cpu":
        vars(amp_wrapper).update(
            is_cuda_available=lambda: True, GradScaler=partial(GradScaler, "cpu", enabled=False)
        )
