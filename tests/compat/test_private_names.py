"""What we rely on in other libraries that they do not promise. requirements.txt bounds them."""

import ast
import inspect
import multiprocessing
import pkgutil
import re
from importlib import import_module
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from mmengine.optim import OptimWrapper
from mmengine.runner import BaseLoop
from torch import nn
from torch.utils.data import DataLoader
from torch.utils.flop_counter import FlopCounterMode

import shiftvit_mm
from shiftvit_mm.engine.failures import explain_failures
from shiftvit_mm.engine.loops.loader import TrainLoader
from shiftvit_mm.engine.loops.runner import QuietRunner
from shiftvit_mm.engine.resolve.plan import make_plan
from shiftvit_mm.errors import UserError
from shiftvit_mm.models.build import build_model
from shiftvit_mm.models.layers import have_hooks
from shiftvit_mm.ops import modes
from shiftvit_mm.utils.config_files import load_config

PACKAGE, TESTS = Path(shiftvit_mm.__file__).parent, Path(__file__).parents[1]

# Each test, and the private names without which it fails.
GUARDS = {
    "test_every_kind_of_hook_is_seen": (
        "_forward_hooks _forward_pre_hooks _backward_hooks _backward_pre_hooks"
    ),
    "test_the_fast_path_steps_aside_for_whatever_watches_operators": (
        "_C _are_functorch_transforms_active _python_dispatch"
    ),
    "test_one_bad_batch_is_skipped_and_leaves_batch_norm_clean": "_BatchNorm _foreach_copy_",
    "test_a_batch_padded_by_the_workers_trains_as_mmdets_own": "_channel_conversion",
    "test_replayed_steps_are_the_eager_ones": "_foreach_add_",
    "test_compiling_is_told_from_exporting": "_is_exporting_flag",
    "test_the_first_use_may_be_under_torch_compile": "_dynamo_marked_constant",
    "test_a_mask_outside_the_image_is_empty": "_do_paste_mask",
    "test_closing_the_stream_ends_its_workers": "_shutdown_workers",
    "test_this_torch_still_has_the_private_operators": "_is_mkldnn_bf16_supported",
    "test_products_match_the_public_operators": (
        "_linear_pointwise _convolution_pointwise _convolution_pointwise_"
    ),
    "test_winograd_equals_the_convolution_on_any_size": "_reorder_convolution_weight",
    "test_roi_align_averages_a_ramp_and_has_the_right_gradient": "_roi_align_backward",
    "test_largest_batch_counts_weights_and_the_peak_of_live_tensors": "_pytree",
    "test_a_config_anywhere_can_build_on_a_bundled_one": "_get_cfg_path",
    "test_a_size_that_the_user_sets_wins": "_get_base_files",
    "test_a_killed_process_is_named_and_nothing_warns": "_init_dist_pytorch",
    "test_a_work_dir_holds_the_results_and_test_repeats_them": (
        "_metainfo _stack_batch_gt _transform_inputs"
    ),
}
# If a library renames one of these, ours is no longer called and nothing else need fail.
OVERRIDES = {
    "Backbone._load_from_state_dict",
    "ConvFCBBoxHead._add_conv_fc_branch",
    "LoadObjects._load_masks",
    "MLflowBackend._init_env",
    "RPNHead._init_layers",
    "UPerHead._forward_feature",
    "WarmupCosineLR._get_value",
}
DOCUMENTED_BY_PYTHON = {"_fields", "_make", "_replace"}


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def test_every_private_name_has_a_guard():
    used, own = set(), set()
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            match node:
                case ast.ClassDef(body=body):
                    own |= {item.name for item in body if isinstance(item, ast.FunctionDef)}
                case ast.AnnAssign(target=ast.Name(id=name)):
                    own.add(name)
                case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store(), attr=name):
                    own.add(name)
                case ast.Attribute(attr=name):
                    used.add(name)
                case ast.ImportFrom(module=module, names=names, level=0):
                    used |= {*module.split("."), *(alias.name for alias in names)}
    foreign = set(filter(is_private, used - own)) - DOCUMENTED_BY_PYTHON
    assert foreign == set(" ".join(GUARDS.values()).split())
    tests = "".join(path.read_text("utf-8") for path in TESTS.rglob("test_*.py"))
    assert GUARDS.keys() <= set(re.findall(r"def (test_\w+)", tests))


def test_the_private_methods_that_we_override_are_still_there():
    found = set()
    for entry in pkgutil.walk_packages(shiftvit_mm.__path__, "shiftvit_mm."):
        if ".kernels." in entry.name or ".configs." in entry.name:
            continue
        for _, kind in inspect.getmembers(import_module(entry.name), inspect.isclass):
            if kind.__module__ == entry.name:
                bases = [b for b in kind.__mro__ if b.__module__.startswith(("mm", "torch"))]
                methods = [name for name, item in vars(kind).items() if inspect.isfunction(item)]
                found |= {
                    f"{kind.__name__}.{name}"
                    for name in filter(is_private, methods)
                    if any(name in vars(base) for base in bases)
                }
    assert found == OVERRIDES


@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
def test_every_kind_of_hook_is_seen(kind):
    layer = nn.Identity()
    with getattr(layer, f"register_{kind}_hook")(print):
        assert have_hooks([layer])
    assert not have_hooks([layer])


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace", "error::torch.jit.TracerWarning")
def test_the_fast_path_steps_aside_for_whatever_watches_operators():
    x, seen = torch.ones(2), []

    def look(x):
        seen.append(modes.is_eager_cpu(x))
        return x.sum()

    look(x)
    torch.func.grad(look)(x)
    torch.vmap(look)(x)
    torch.jit.trace(look, x, check_trace=False)
    with FlopCounterMode(display=False):
        look(x)
    assert seen == [True, False, False, False, False]


def test_compiling_is_told_from_exporting():
    class Tell(nn.Module):
        def forward(self, x):
            return x + int(modes.is_exporting())

    zero = torch.zeros(())
    assert torch.compile(Tell(), backend="eager", fullgraph=True)(zero) == 0
    assert torch.export.export(Tell(), (zero,)).module()(zero) == 1


def test_closing_the_stream_ends_its_workers(quick_config):
    cfg = load_config(quick_config("classification"))
    loader = TrainLoader(
        range(9), dict(num_workers=2), make_plan(cfg, 9, 1), 0, torch.device("cpu")
    )
    before = set(multiprocessing.active_children())
    batches = loader.stream(0)
    next(batches)
    workers = set(multiprocessing.active_children()) - before
    _held = batches.gi_frame.f_locals["iterator"]  # As a traceback would hold it.
    try:
        batches.close()
        assert [worker.is_alive() for worker in workers] == [False, False]
    finally:
        for worker in workers:
            worker.kill()


def refuse(_):
    raise UserError("Replace a.jpg.")


def test_a_workers_message_arrives_without_its_traceback():
    batches = iter(DataLoader([0], num_workers=1, collate_fn=refuse))
    with pytest.raises(UserError, match=r"^Replace a\.jpg\.$"), explain_failures():
        next(batches)
    assert not list(batches)  # This ends the worker.


def test_mmengines_wrapper_shows_its_accumulation_and_its_base_rate():
    groups = [dict(params=[nn.Parameter(torch.ones(1))], lr=lr) for lr in (1, 2)]
    wrapper = OptimWrapper(torch.optim.SGD(groups, lr=3), accumulative_counts=4)
    assert wrapper._accumulative_counts == 4
    assert wrapper.param_groups[-1]["lr"] == 3


def test_mmengines_runner_hands_out_the_loops_that_we_attach(quick_config, tmp_path):
    cfg = load_config(quick_config("classification"), dict(visualizer=None))
    with QuietRunner(
        cfg, build_model(cfg), torch.device("cpu"), tmp_path / "test.log"
    ).opened() as runner:
        loops = Mock(BaseLoop), Mock(BaseLoop)
        runner.attach(*loops)
        assert (runner.train_loop, runner.val_loop) == loops
