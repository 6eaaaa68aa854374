"""The check at a kernel's first use, with faults put into the interpreted kernels."""

import contextlib
import threading
import warnings
from importlib import import_module
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from shiftvit_mm.benchmark.check_gpu import compare, integration
from shiftvit_mm.errors import UserError
from shiftvit_mm.ops import dispatch
from shiftvit_mm.ops.detection import matching, nms, roi_align
from shiftvit_mm.ops.detection.random_boxes import random_boxes
from shiftvit_mm.ops.kernels import guard, support

ARCH = dict(embed_dims=8, depths=(1,), mlp_ratio=1, shift_div=4)
CPU, GPU = torch.device("cpu"), torch.device("cuda", 1)


@contextlib.contextmanager
def first_use():
    """Forget every earlier check, and yield the guard's warnings once the body has run."""
    messages = []
    with (
        mock.patch.multiple(guard, _passed={}, _reported=set()),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        yield messages
    messages += [str(each.message) for each in caught if "failed a check" in str(each.message)]


def broken(name, index, change):
    """Change one result of a function of `launch`."""
    from shiftvit_mm.ops.kernels import launch

    working = getattr(launch, name)

    def run(*arguments):
        results = list(working(*arguments))
        results[index] = change(results[index])
        return tuple(results)

    return mock.patch.object(launch, name, run)


def fail_to_compile(_):
    from triton.runtime.errors import OutOfResources

    raise OutOfResources(2**17, 101376, "shared memory")


def one_nan(tensor):
    tensor.view(-1)[-1] = torch.nan
    return tensor


def five_percent_more(tensor):
    return tensor * 1.05


@pytest.mark.interpreted
@pytest.mark.parametrize(
    "name, index, change, reason",
    [
        ("shift_blocks", 0, "fail_to_compile", "shared memory"),
        ("shift_blocks_backward", 0, "fail_to_compile", "shared memory"),
        ("shift_blocks", 0, "five_percent_more", "the output is off"),
        ("shift_blocks", 0, "one_nan", "the output is off by nan"),
        ("shift_blocks_backward", 3, "five_percent_more", "fc2_weight is off"),
        ("shift_blocks_backward", 0, "one_nan", "the input is off by nan"),
        ("image_norm", 0, "five_percent_more", "the output is off"),
        ("image_norm_backward", 1, "five_percent_more", "norm's weight is off"),
    ],
)
def test_after_a_failure_the_model_goes_on_with_right_results(name, index, change, reason):
    images = torch.randn(2, 3, 16, 16, generator=torch.Generator().manual_seed(0))

    def run_auto(_, images, dtype):
        return compare.run_model(compare.build(ARCH, "auto", "cpu"), images, dtype)

    with first_use() as messages, broken(name, index, globals()[change]):
        verdict = compare.judge_model(ARCH, images, "fp16", run_auto)
    assert verdict["passed"], verdict
    assert len(messages) == 1
    assert reason in messages[0], messages


@pytest.mark.interpreted
def test_a_failure_stops_fused_and_shows_on_the_console():
    with first_use(), broken("shift_blocks", 0, fail_to_compile):
        assert dispatch.describe_kernels(CPU, torch.float16) == "plain PyTorch"
        with pytest.raises(UserError, match="pass their check"):
            compare.run_model(compare.build(ARCH, "fused", "cpu"), torch.ones(1, 3, 8, 8), "fp16")


@pytest.mark.interpreted
@pytest.mark.parametrize("mode", ["no_grad", "inference_mode", "with_cp", "ddp"])
def test_the_first_use_may_be_in_any_mode_and_draws_no_random_number(mode):
    images = torch.randn(2, 3, 8, 8)
    model = compare.build(ARCH, "fused", "cpu", with_cp=mode == "with_cp")
    state = torch.get_rng_state()
    with first_use() as messages:
        if mode == "ddp":
            with integration.one_process_group("cpu"):
                wrapped = torch.nn.parallel.DistributedDataParallel(model)
                compare.run_model(model, images, "fp16", wrapped)
        elif mode == "with_cp":
            compare.run_model(model, images, "fp16")
        else:
            with getattr(torch, mode)(), torch.autocast("cpu", torch.bfloat16):
                model(images)
        assert list(guard._passed.values()) == [True, True]
    assert not messages
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.interpreted
def test_the_first_use_may_be_under_torch_compile():
    """One graph holds the kernels for the width that passed, and plain PyTorch for the other."""
    graphs, images = [], torch.randn(2, 3, 16, 16)

    def record(graph, _):
        graphs.append(graph.code)
        return graph.forward

    def fail_when_wide(out):
        return fail_to_compile(out) if out.shape[3] == 16 else out

    torch.compiler.reset()
    model = compare.build(ARCH | dict(depths=(1, 1)), "auto", "cpu")
    compiled = torch.compile(model, backend=record, fullgraph=True, dynamic=True)
    with first_use() as messages, broken("shift_blocks", 0, fail_when_wide):
        found = compare.run_model(model, images, "fp16", compiled)
        torch.testing.assert_close(found, compare.run_model(model, images, "fp16"))
    assert len(messages) == 1
    assert graphs[0].count("torch.ops.shiftvit_mm.shift_blocks") == 1


def call_box_op(module):
    boxes, valid = random_boxes((1, 9), 16, 0), torch.ones(1, 9).bool()
    if module == "matching":
        return matching.match_boxes(boxes, valid, boxes, valid, 0.3).index
    if module == "nms":
        return nms.nms(boxes, valid, 0.1)
    x, rois = (
        torch.arange(32.0).view(1, 4, 4, 2).requires_grad_(),
        torch.tensor([[0, 1, 2, 9, 9.5]]),
    )
    out = roi_align.roi_align([x], rois, torch.zeros(1).long(), [0.25], (2, 2))
    return out, *torch.autograd.grad(out.sum(), x)


@pytest.mark.interpreted
@pytest.mark.parametrize(
    "module, name, reason",
    [
        ("matching", "match_boxes", "values differ"),
        ("nms", "nms", "values differ"),
        ("roi_align", "roi_align_backward", "the gradient of map 0 is off"),
    ],
)
def test_a_box_kernel_runs_unless_it_fails_its_check(module, name, reason):
    kernels = import_module(f"shiftvit_mm.ops.kernels.{module}")
    working = getattr(kernels, name)

    def wrong(first, *rest):
        return working(first * 1.001 + 1e-3 if module != "nms" else first.flip(1), *rest)

    results = []
    for launch, calls, warnings_given in ((working, 2, 0), (wrong, 1, 1)):
        with first_use() as messages, mock.patch.object(kernels, name, wraps=launch) as spy:
            results.append(call_box_op(module))
        assert (spy.call_count, len(messages)) == (calls, warnings_given)
    assert reason in messages[0]
    torch.testing.assert_close(*results)


def test_each_size_is_checked_once_and_failures_are_reported_once():
    check = mock.Mock(side_effect=[None, ValueError("first"), ValueError("second")], __name__="f")
    works = guard.guard("A kernel")(check)
    with first_use() as messages:
        assert [works(CPU, width) for width in (1, 2, 3) * 2] == [True, False, False] * 2
    assert len(messages) == 1
    assert "A kernel failed a check on cpu (ValueError: first)" in messages[0]


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory."),
        RuntimeError("Triton Error [CUDA]: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_running_out_of_memory_is_not_the_kernels_failure(error):
    check = mock.Mock(side_effect=[error, None], __name__="check")
    works = guard.guard("A kernel")(check)
    with first_use() as messages:
        with pytest.raises(torch.OutOfMemoryError):
            works(CPU)
        assert works(CPU) and works(CPU)
    assert check.call_count == 2
    assert not messages


def test_a_check_waits_until_no_cuda_graph_is_being_captured():
    check, threads = mock.Mock(__name__="check"), {}
    works = guard.guard("A kernel")(check)
    with (
        first_use() as messages,
        mock.patch("torch.cuda.is_current_stream_capturing") as is_capturing,
        mock.patch("torch.cuda.set_device", lambda d: threads.update({d: threading.get_ident()})),
    ):
        answers = []
        for is_capturing.return_value in (True, False, True):
            answers.append(works(GPU, 96))
    assert answers == [False, True, True]
    check.assert_called_once_with(GPU, 96)
    assert threads[GPU] != threading.get_ident()
    assert not messages


@pytest.mark.parametrize("major, minor", [(7, 5), (8, 0), (8, 6), (8, 9), (9, 0), (10, 0), (12, 0)])
def test_every_card_from_ampere_on_is_supported(major, minor):
    card = SimpleNamespace(major=major, minor=minor)
    with (
        mock.patch.object(support, "HAS_TRITON", True),
        mock.patch("torch.cuda.get_device_properties", return_value=card),
    ):
        assert support.is_supported(GPU) is (major != 7)
