"""Explain the failures that the machine causes."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ..errors import UserError

_OUT_OF_MEMORY = (
    "Out of memory. Hold fewer images at a time with --cfg-options train_dataloader.batch_size=N "
    "(accumulation keeps the recipe's batch), or recompute activations with --cfg-options "
    "model.backbone.with_cp=True. Saved checkpoints are whole: add --resume to go on."
)
_DISK_FULL = (
    "The disk is full. Free some space, or move the work dir. Saved checkpoints are whole: add "
    "--resume to go on."
)
_SHARED_MEMORY_FULL = (
    "The loader's workers ran out of shared memory. Enlarge /dev/shm (docker run --shm-size=8g), "
    "or pass --cfg-options train_dataloader.num_workers=0."
)


@contextmanager
def explain_failures() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        # A loader worker's error comes wrapped in its traceback.
        raise UserError(str(error).rpartition("UserError: ")[2].strip()) from error
    except (MemoryError, OSError, RuntimeError) as error:
        explanation = _explain(error)
        if explanation is None:
            raise
        raise UserError(explanation) from error


def _explain(error: BaseException | None) -> str | None:
    if error is None:
        return None
    text = str(error)
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in text:
        return _OUT_OF_MEMORY
    if "shared memory" in text and "DataLoader" in text:
        return _SHARED_MEMORY_FULL
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return _DISK_FULL
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}. Check the path and its permissions."
    return _explain(error.__context__)
