"""The rate that each step of a real run takes, under ImageNet's schedule."""

import pytest
import torch
from mmengine.registry import PARAM_SCHEDULERS
from timm.scheduler import CosineLRScheduler

from shiftvit_mm.utils.config_files import load_config

STEPS = 20


def optimizer():
    return torch.optim.SGD([torch.zeros(1)], lr=1e-3)


def timms_rate(epoch):
    CosineLRScheduler(sgd := optimizer(), 300, 1e-5, warmup_t=20, warmup_lr_init=1e-6).step(epoch)
    return sgd.param_groups[0]["lr"]


@pytest.mark.parametrize("began_with_other_schedulers", [False, True])
def test_a_stretched_and_resumed_run_takes_timms_rates(run, began_with_other_schedulers):
    rates = {}

    def each_step(runner, model):
        rates[runner.iter] = runner.optim_wrapper.optimizer.param_groups[0]["lr"]
        if len(rates) % 3 == 0:
            runner.train_loop.stop_training = True

    recipe = {
        "train_cfg": dict(_delete_=True, max_epochs=300, val_interval=300),
        "param_scheduler": load_config("shift_t_imagenet").param_scheduler,
        "optim_wrapper.optimizer.lr": 1e-3,
        "auto_scale_lr.base_batch_size": 4,
        "default_hooks.checkpoint": dict(by_epoch=False, interval=3),
    }
    stock = [dict(type="LinearLR", end=20), dict(type="CosineAnnealingLR", begin=20)]
    first = recipe | dict(param_scheduler=stock) if began_with_other_schedulers else recipe
    run(options=first, iters=STEPS, each_step=each_step)
    assert len(rates) == 3
    run(options=recipe, iters=STEPS, each_step=each_step, resume=True)
    steps = range(3 * began_with_other_schedulers, 6)
    expected = [timms_rate(step * 300 // STEPS) for step in steps]
    assert [rates[step] for step in steps] == pytest.approx(expected, rel=1e-12)


def test_mmengines_own_loop_takes_them_too():
    settings = load_config("shift_t_imagenet").param_scheduler[0]
    scheduler = PARAM_SCHEDULERS.build(dict(settings, optimizer=(sgd := optimizer()), end=300))
    for epoch in range(300):
        assert sgd.param_groups[0]["lr"] == pytest.approx(timms_rate(epoch), rel=1e-12)
        sgd.step()
        scheduler.step()
