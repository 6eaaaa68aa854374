"""Replayed training steps. A tape of operators stands in for the CUDA graph."""

import warnings
from unittest.mock import Mock

import pytest
import torch
from mmengine.hooks import EMAHook, ParamSchedulerHook
from mmengine.optim import OptimWrapper
from probes import Unchanged, record_tape

from shiftvit_mm.engine.loops import graphs, train_loop
from shiftvit_mm.engine.loops.graph_safety import is_graph_safe
from shiftvit_mm.engine.loops.sampler import MicroBatch
from shiftvit_mm.engine.loops.step import TrainStep
from shiftvit_mm.errors import UserError
from shiftvit_mm.models.build import build_model
from shiftvit_mm.tasks import task_of
from shiftvit_mm.utils.config_files import load_config

SMALL = {
    "model.backbone.arch.depths": (1, 1, 1, 1),
    "model.backbone.drop_path_rate": 0.3,
    "model.backbone.impl": "reference",
}


def train(config, recorder, sides=(32,) * 5, bad_step=None):
    """The weights after a step of two micro-batches for each side, and each step's outcome."""
    heads = [f"model.{head}_head.num_classes" for head in ("decode", "auxiliary")]
    cfg = load_config(config, SMALL | dict.fromkeys(heads if "upernet" in config else (), 9))
    torch.manual_seed(0)
    model = build_model(cfg).train()
    model.data_preprocessor = Unchanged()
    optimizer = OptimWrapper(torch.optim.SGD(model.parameters(), 0.01, fused=True))
    step, outcomes = TrainStep(model, optimizer, 2, None), []
    if recorder:
        step.use_graph(recorder)
    for number, side in enumerate(sides):
        batches = []
        for part in range(2):
            torch.manual_seed(seed := 2 * number + part)
            samples = [task_of(cfg).workload.label_image((side, side)) for _ in range(3)]
            for sample in samples:
                getattr(sample, "gt_label" if "gt_label" in sample else "gt_sem_seg").data.random_(
                    9
                )
            images = torch.randn(3, 3, side, side) * (torch.nan if number == bad_step else 1)
            batches.append((MicroBatch([], 0, seed), dict(inputs=images, data_samples=samples)))
        outcomes.append(step.update(step.accumulate(batches)).wait())
    return model.state_dict(), [outcome.loss for outcome in outcomes], step.replays


def assert_same_run(first, second):
    torch.testing.assert_close(first[:2], second[:2], equal_nan=True, rtol=1e-4, atol=1e-5)


@pytest.fixture(scope="module")
def eager():
    return train("quick/classifier", None)


@pytest.mark.filterwarnings("error:Training goes on")
@pytest.mark.parametrize("config", ["quick/upernet", "quick/classifier"])
def test_replayed_steps_are_the_eager_ones(config):
    replays = []

    def counting(work):
        replay, terms = record_tape(work)
        return lambda: replays.append(replay()), terms

    options = dict(sides=[32] * 6, bad_step=4)
    assert_same_run(train(config, counting, **options), train(config, None, **options))
    assert len(replays) == 1 + 3 * 2


def stale(work):
    """As if the graph had lost sight of its inputs."""
    return lambda: None, work()


def failing(work):
    work()
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize(("recorder", "reason"), [(stale, "is off by"), (failing, "not permitted")])
def test_a_wrong_or_failed_recording_costs_one_warning(recorder, reason, eager):
    with pytest.warns(UserWarning, match=reason) as caught:
        result = train("quick/classifier", recorder)
    assert (len(caught), result[2]) == (1, False)
    assert_same_run(result, eager)


def test_a_graph_that_does_not_fit_is_left_out_quietly():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert not train("quick/classifier", Mock(side_effect=torch.OutOfMemoryError), [32] * 4)[2]


def test_a_fault_in_another_process_keeps_this_one_eager(monkeypatch):
    monkeypatch.setattr(graphs, "all_gather_object", lambda own: [own, "RuntimeError: elsewhere"])
    with pytest.warns(UserWarning, match="elsewhere"):
        assert not train("quick/classifier", record_tape, [32] * 4)[2]


def test_a_batch_of_another_shape_ends_the_replays():
    sides = [32, 32, 32, 32, 48, 32]
    with pytest.warns(UserWarning, match="another shape") as caught:
        result = train("quick/classifier", record_tape, sides)
    assert len(caught) == 1
    assert_same_run(result, train("quick/classifier", None, sides))


@pytest.mark.parametrize(
    ("config", "options", "is_safe"),
    [
        ("quick/upernet", {}, True),
        ("quick/upernet_swin", {}, True),
        ("attention_removal/deit_t_quick", {}, True),
        ("quick/upernet", {"model.backbone.with_cp": True}, False),
        ("quick/upernet", {"model.decode_head.loss_decode.class_weight": [1, 2]}, False),
        ("quick/upernet", {"model.decode_head.type": "UPerHead"}, False),
        ("quick/mask_rcnn", {}, False),
    ],
)
def test_only_known_models_are_recorded(config, options, is_safe):
    model = build_model(load_config(config, options))
    assert is_graph_safe(model, [ParamSchedulerHook()]) == is_safe


def test_hooks_and_sync_batch_norm_rule_a_graph_out():
    assert not is_graph_safe(build_model(load_config("quick/upernet"), sync_batch_norm=True), [])
    model = build_model(load_config("quick/classifier"))
    assert not is_graph_safe(model, [EMAHook()])
    model.head.register_forward_hook(print)
    assert not is_graph_safe(model, [])


def test_a_run_asks_for_a_graph_unless_it_is_short_or_refuses(run, monkeypatch):
    class Reached(Exception):
        pass

    def asks(iters, **options):
        monkeypatch.setattr(TrainStep, "use_graph", use_graph := Mock())
        with pytest.raises(Reached):
            run(name=f"{iters}{len(options)}", iters=iters, options={"custom_hooks": []} | options)
        return use_graph.called

    monkeypatch.setattr(train_loop, "recorder_for", lambda device: record_tape)
    monkeypatch.setattr(train_loop.TrainLoop, "_train", Mock(side_effect=Reached))
    assert [asks(100), asks(99), asks(100, cuda_graphs=False)] == [True, False, False]
    with pytest.raises(UserError, match="cuda_graphs is 'off'"):
        asks(5, cuda_graphs="off")
