"""The process in which Triton interprets the kernels."""

import functools
import runpy

_read = functools.cache(runpy.run_path)


def run_test(path, name, arguments):
    _read(path)[name](**arguments)


def teach_bf16():
    """The interpreter truncates to bf16, and multiplies its bits as integers.

    The kernels only cast such numbers and feed them to products, so those two are mended here.
    """
    import torch
    import triton.language as tl
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

    from shiftvit_mm.ops.kernels import checks, support

    plain_cast, plain_dot = InterpreterBuilder.cast_impl, InterpreterBuilder.create_dot

    def widen(value):
        if value.dtype.scalar != tl.bfloat16:
            return value
        wide = torch.tensor(value.data).view(torch.bfloat16).float()
        return TensorHandle(wide.numpy(), tl.float32)

    def cast(self, value, dtype):
        if dtype.scalar != tl.bfloat16:
            return plain_cast(self, widen(value), dtype)
        return TensorHandle(
            torch.tensor(value.data).bfloat16().view(torch.uint16).numpy(), tl.bfloat16
        )

    def dot(self, left, right, *rest):
        return plain_dot(self, widen(left), widen(right), *rest)

    InterpreterBuilder.cast_impl, InterpreterBuilder.create_dot = cast, dot
    support.DTYPES = (torch.bfloat16, torch.float16)
    checks._SIZE = (2, 3, 4)  # Quicker. The test of `--rehearse` keeps the real size.
