"""What Triton's interpreter cannot run as a card does, each in both forms."""

import triton
import triton.language as tl

if triton.knobs.runtime.interpret:

    def fast_tanh(x: tl.tensor) -> tl.tensor:
        return 2 / (1 + tl.exp(tl.minimum(-2 * x, 80.0))) - 1

    def loop_end(length: tl.tensor) -> tl.tensor:
        return length.handle.data.item()  # Triton 3.6 fails on a range that ends at a tensor.

else:

    @triton.jit
    def fast_tanh(x: tl.tensor) -> tl.tensor:
        """One instruction. PTX promises a relative error under 2^-11."""
        return tl.inline_asm_elementwise(
            "tanh.approx.f32 $0, $1;", "=f,f", [x], dtype=tl.float32, is_pure=True, pack=1
        )

    @triton.jit
    def loop_end(length: tl.tensor) -> tl.tensor:
        """`length` is positive. Unless ptxas sees that, it runs a loop's products one by one."""
        return tl.maximum(length, 1)
