"""What torch is doing with the code that is running."""

import torch


def is_capturing() -> bool:
    """Whether a graph is being recorded, which must not branch on sizes or see cached tensors."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()
