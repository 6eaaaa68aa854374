"""A step never waits for its device. `meta` holds no values, so any wait there is an error."""

import copy
import inspect
import json
from unittest.mock import patch

import pytest
import torch
from mmengine.optim import OptimWrapper, build_optim_wrapper
from probes import OperatorCounter, Unchanged
from torch import nn

from shiftvit_mm.compat.sync_batch_norm_waits import skip_empty_input_checks
from shiftvit_mm.engine.loops.sampler import MicroBatch
from shiftvit_mm.engine.loops.step import QueuedOutcome, Requests, TrainStep
from shiftvit_mm.models.build import build_model, library_scope
from shiftvit_mm.ops.upsampled_loss import upsampled_cross_entropy
from shiftvit_mm.tasks import task_of
from shiftvit_mm.utils.config_files import load_config

SHALLOW = {"model.backbone.arch.depths": (1, 2, 1, 1)}
SLIM = {
    "model.backbone.arch": dict(_delete_=True, embed_dims=192, depth=3, num_heads=2),
    "model.backbone.removed_attention": [0],
    "model.backbone.diluted_attention": [1],
    "model.backbone.token_merging": dict(r=4),
}


@pytest.fixture
def fused_on_meta():
    with patch("torch.optim.adam._device_dtype_check_for_fused"):
        yield


@pytest.mark.usefixtures("fused_on_meta")
@pytest.mark.parametrize(
    ("config", "options", "side"),
    [
        ("quick/classifier_swin", SHALLOW, 32),
        ("attention_removal/deit_t_quick", SLIM, 32),
    ],
)
def test_a_step_runs_on_meta_in_as_many_operators_for_any_batch(config, options, side):
    cfg = load_config(config, options | {"optim_wrapper.clip_grad": dict(max_norm=1.0)})
    with library_scope(cfg):
        model = build_model(cfg).to("meta").train()
        step = TrainStep(model, build_optim_wrapper(model, cfg.optim_wrapper), 1, None)
    model.data_preprocessor = Unchanged()
    sample = task_of(cfg).workload.label_image((side, side)).to("meta")

    def count(images):
        inputs = torch.empty(images, 3, side, side, device="meta")
        batch = dict(inputs=inputs, data_samples=[sample] * images)
        with OperatorCounter() as counter:
            step.update(step.accumulate([(MicroBatch([], 0, 0), batch)]))
        return counter

    count(2)  # The optimizer makes its state.
    few, many = count(2), count(16)
    assert few.counts == many.counts
    assert many.counts["_fused_adamw_"] > 0
    assert many.uploads == 0


def test_the_loss_on_a_gpu_never_holds_the_classes_at_full_size():
    logits = torch.empty(16, 150, 128, 128, device="meta", requires_grad=True)
    labels = torch.empty(16, 512, 512, dtype=torch.long, device="meta")
    with OperatorCounter() as counter:
        upsampled_cross_entropy(logits, labels, labels != 255, False)[0].backward()
    assert counter.largest <= 150 * labels.numel() / 4


class Tiny(nn.Sequential):
    def __init__(self):
        torch.manual_seed(0)
        super().__init__(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))

    def data_preprocessor(self, batch, training):
        return dict(inputs=batch)

    def forward(self, inputs, mode=None):
        return dict(loss=(super().forward(inputs).float() - 3).square().mean())

    def parse_losses(self, losses):
        return losses["loss"], losses


@pytest.mark.parametrize("clip", [None, dict(max_norm=0.1), dict(type="value", clip_value=0.01)])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("AdamW", dict(fused=True)),
        ("SGD", dict(fused=True, momentum=0.9)),
        ("AdamW", {}),
        ("RMSprop", {}),
    ],
)
def test_a_dropped_step_leaves_no_trace_and_the_others_are_mmengines(kind, options, clip):
    ours, stock = Tiny(), Tiny()
    mine, theirs = (
        OptimWrapper(getattr(torch.optim, kind)(m.parameters(), 0.1, **options), 1, copy.copy(clip))
        for m in (ours, stock)
    )
    step = TrainStep(ours, mine, 1, None)
    for fault in ("nan", None, "discard", None, "nan", None):
        batch = torch.randn(5, 3) * (torch.nan if fault == "nan" else 1)
        gradient = step.accumulate([(MicroBatch([], 0, 0), batch)])
        outcome = step.update(gradient, Requests(discard=fault == "discard")).wait()
        assert outcome.updated == (fault is None)
        if outcome.updated:
            theirs.update_params(stock(batch)["loss"])
    ours[1].num_batches_tracked = stock[1].num_batches_tracked
    torch.testing.assert_close(ours.state_dict(), stock.state_dict(), rtol=0, atol=0)


def test_an_overflow_in_float16_halves_the_loss_scale_until_steps_pass():
    model = Tiny()
    optimizer = OptimWrapper(torch.optim.AdamW(model.parameters(), fused=True))
    step, batch = TrainStep(model, optimizer, 1, torch.float16), torch.randn(5, 3)
    step.scaler = torch.amp.GradScaler("cpu", 2.0**17)
    outcomes = [step.update(step.accumulate([(MicroBatch([], 0, 0), batch)])) for _ in range(9)]
    updated = [outcome.wait().updated for outcome in outcomes]
    assert updated == sorted(updated)
    assert 0 < sum(updated) < 9
    assert step.scaler.get_scale() == 2.0 ** (17 - updated.count(False))
    assert optimizer.optimizer.state[model[0].weight]["step"] == sum(updated)


def test_a_step_is_read_after_the_next_is_queued_unless_it_is_saved(run, monkeypatch):
    queued, reads = [], {}
    update, wait = TrainStep.update, QueuedOutcome.wait

    def note_update(*arguments):
        queued.append(update(*arguments))
        return queued[-1]

    def note_wait(outcome):
        reads.setdefault(queued.index(outcome) + 1, len(queued))
        return wait(outcome)

    monkeypatch.setattr(TrainStep, "update", note_update)
    monkeypatch.setattr(QueuedOutcome, "wait", note_wait)
    options = {"train_cfg.val_interval": 5, "default_hooks.checkpoint.interval": 3}
    folder = run(options=options).work_dir
    assert reads == {1: 2, 2: 3, 3: 3, 4: 5, 5: 5}
    rows = json.loads((folder / "history.json").read_text())["training"]
    assert [row["step"] for row in rows if row["loss"] > 0] == [1, 2, 3, 4, 5]


def test_among_several_processes_a_stop_is_saved_once_all_have_read_it(run, monkeypatch):
    def stop(runner, model):
        runner.train_loop._stop.made = runner.iter >= 1

    monkeypatch.setattr("shiftvit_mm.engine.loops.train_loop.get_world_size", lambda: 2)
    options = {"train_cfg.val_interval": 5, "default_hooks.checkpoint.interval": 5}
    with pytest.raises(KeyboardInterrupt, match="Step 3 is saved"):
        run(each_step=stop, options=options)


def test_sync_batch_norm_keeps_its_check_only_where_an_input_can_be_empty():
    source = inspect.getsource(nn.modules._functions.SyncBatchNorm.forward)
    assert "torch.cuda.is_current_stream_capturing()):" in source
    model = nn.ModuleDict(dict(decode_head=nn.SyncBatchNorm(2), roi_head=nn.SyncBatchNorm(2)))
    skip_empty_input_checks(model)
    own, patched = torch.cuda.is_current_stream_capturing, []
    for norm in model.values():
        norm.register_forward_pre_hook(
            lambda *_: patched.append(torch.cuda.is_current_stream_capturing is not own)
        )
        with pytest.raises(ValueError, match="at least 2D"):
            norm(torch.ones(2))
    assert patched == [True, False]
    assert torch.cuda.is_current_stream_capturing is own
