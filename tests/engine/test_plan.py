import copy
import functools
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmengine.registry import PARAM_SCHEDULERS

from shiftvit_mm.engine.loops.sampler import StepSampler
from shiftvit_mm.engine.resolve.plan import make_plan
from shiftvit_mm.errors import UserError
from shiftvit_mm.utils.config_files import load_config

recipe = functools.cache(load_config)
COCO, ADE, IMAGENET = "mask_rcnn_shift_t_coco", "upernet_shift_t_ade20k", "shift_t_imagenet"


def learning_rates(plan):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=plan.lr)
    schedulers = [
        PARAM_SCHEDULERS.build(settings, default_args=dict(optimizer=optimizer))
        for settings in plan.schedulers
    ]
    optimizer.step()
    rates = []
    for _ in range(plan.steps):
        rates.append(optimizer.param_groups[0]["lr"])
        for scheduler in schedulers:
            scheduler.step()
    return rates


@pytest.mark.parametrize(("processes", "accumulation"), [(1, 8), (2, 4), (8, 1), (16, 1)])
def test_any_hardware_gets_the_recipes_batch_rate_and_warmup(processes, accumulation):
    plan = make_plan(recipe(ADE), 20210, processes)
    assert (plan.batch_size, plan.accumulation, plan.steps) == (16, accumulation, 160_000)
    assert (plan.lr, plan.schedulers[0]["end"]) == (6e-5, 1500)


def test_a_smaller_batch_sees_the_same_images_at_a_lower_rate():
    for request in (dict(batch_size=4), dict(auto_scale_lr=True)):
        plan = make_plan(recipe(ADE), 20210, 2, **request)
        assert (plan.batch_size, plan.steps, plan.lr) == (4, 640_000, 1.5e-5)
        assert [scheduler["end"] for scheduler in plan.schedulers] == [6000, 640_000]


def test_a_shorter_run_validates_sooner():
    assert make_plan(recipe(ADE), 20210, 1, iters=4000).val_interval == 400


def test_the_drops_follow_a_changed_length():
    rates = learning_rates(make_plan(recipe(COCO), 160, 1, epochs=24))
    assert len(rates) == 240
    expected = {0: 1e-7, 23: 1e-4, 159: 1e-4, 160: 1e-5, 219: 1e-5, 220: 1e-6}
    assert {step: rates[step] for step in expected} == pytest.approx(expected)


@given(
    name=st.sampled_from([COCO, ADE, IMAGENET]),
    images=st.integers(1, 3000),
    iters=st.integers(1, 300),
    processes=st.sampled_from([1, 2, 4]),
)
def test_a_small_run_reaches_its_rate_and_its_saved_config_repeats_it(
    name, images, iters, processes
):
    cfg = copy.deepcopy(recipe(name))
    plan = make_plan(cfg, images, processes, iters=iters)
    rates = learning_rates(plan)

    assert plan.steps == iters
    assert plan.batch_size <= max(images, 2 * processes)
    # Where the decay runs from the first step, it has taken a little by the warm-up's end.
    peak = max(rates[: iters // 4 + 1])
    assert peak == pytest.approx(max(rates))
    assert (1 if name == COCO else 0.95) - 1e-6 < peak / plan.lr < 1 + 1e-6
    plan.write_into(cfg)
    assert make_plan(cfg, images, processes) == plan


@pytest.mark.parametrize(
    ("name", "processes", "request_", "message"),
    [
        (ADE, 1, dict(batch_size=1), "batch norm, which needs two"),
        (COCO, 3, {}, "multiple of 3"),
        (COCO, 1, dict(iters=0), "--iters must be"),
        (COCO, 1, dict(iters=1, epochs=1), "not both"),
    ],
)
def test_an_impossible_request_is_explained(name, processes, request_, message):
    with pytest.raises(UserError, match=message):
        make_plan(recipe(name), 100, processes, **request_)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train_cfg.max_epoch": 3}, "no setting 'max_epoch'"),
        ({"param_scheduler": [dict(type="ReduceOnPlateauLR")]}, "ReduceOnPlateauLR"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(options, message):
    with pytest.raises(UserError, match=message):
        make_plan(load_config(recipe(COCO), options), 100, 1)


@given(images=st.integers(16, 90), first_step=st.integers(0, 9), grouped=st.booleans())
def test_the_stream_depends_on_neither_processes_nor_the_starting_step(images, first_step, grouped):
    def draws(processes, rank, start):
        plan = make_plan(recipe(COCO), images, processes, iters=10)
        ratios = np.where(np.arange(images) % 3 == 0, 1.5, 0.7) if grouped else None
        return list(StepSampler(images, plan, 5, rank, aspect_ratios=ratios, first_step=start))

    alone = draws(1, 0, 0)
    assert draws(1, 0, first_step) == alone[8 * first_step :]
    assert [draws(2, rank, 0) for rank in (0, 1)] == [alone[::2], alone[1::2]]
    first_epoch = alone[: 8 * -(-images // 16)]
    assert {index for draw in first_epoch for index in draw.indices} == set(range(images))
    assert len({draw.loading_seed for draw in alone}) == len(alone)
    if grouped:
        mixed = [d for d in first_epoch if len({index % 3 == 0 for index in d.indices}) > 1]
        assert len(mixed) <= 1


def test_repeated_augmentation_shows_a_third_of_the_photos_three_times():
    plan = make_plan(recipe(IMAGENET), 3072, 1, epochs=1)
    draws = list(StepSampler(3072, plan, 0, repeats=3))
    counts = Counter(index for draw in draws for index in draw.indices)
    assert list(counts.values()) == [3] * 1024
    assert all(len(set(draw.indices)) == 128 for draw in draws)


def planned(options, images=160, **flags):
    """The plan of a changed COCO recipe, once its saved config is seen to repeat it."""
    cfg = load_config(recipe(COCO), options)
    plan = make_plan(cfg, images, 1, **flags)
    plan.write_into(cfg)
    assert make_plan(cfg, images, 1) == plan
    return plan


def test_later_validation_intervals_and_the_hooks_epochs_follow_a_changed_length():
    plan = planned({"train_cfg": dict(val_interval=4, dynamic_intervals=[(11, 1)])}, epochs=24)
    assert list(filter(plan.validates_at, range(241))) == [80, 160, 200, 220, 240]
    assert [plan.schedule_epoch(step) for step in (0, 19, 20, 239)] == [0, 0, 1, 11]


@pytest.mark.parametrize(
    ("scheduler", "expected"),
    [
        (dict(type="ExponentialLR", gamma=0.5), {0: 1, 20: 0.5, 60: 0.125}),
        (
            dict(type="CosineRestartLR", periods=[4, 8], restart_weights=[1, 0.5], eta_min=0),
            {0: 1, 40: 0.5, 80: 0.5, 160: 0.25},
        ),
        (dict(type="OneCycleLR", eta_max=1e-3, total_steps=12), {0: 0.4, 71: 10, 239: 4e-5}),
        (dict(type="ConstantLR", by_epoch=False, factor=0.5, end=500), {0: 0.5, 22: 0.5, 24: 1}),
    ],
)
def test_other_schedulers_stretch_too(scheduler, expected):
    rates = learning_rates(planned({"param_scheduler": [scheduler]}, epochs=24))
    assert {step: rates[step] / 1e-4 for step in expected} == pytest.approx(expected)


@given(iters=st.integers(1, 30), share=st.sampled_from([0.1, 0.25, 0.5]))
def test_one_cycle_fits_any_length(iters, share):
    cycle = dict(type="OneCycleLR", eta_max=1.0, pct_start=share)
    rates = learning_rates(planned({"param_scheduler": [cycle]}, iters=iters))
    assert all(0 < rate <= 1 for rate in rates)


@pytest.mark.parametrize(("iters", "momentum"), [(2, 0.5), (1000, 0.01), (100_000, 4e-5)])
def test_an_average_forgets_the_first_weights_within_the_run(iters, momentum):
    plan = planned({"custom_hooks": [dict(type="EMAHook", momentum=4e-5)]}, iters=iters)
    assert plan.hooks[0]["momentum"] == pytest.approx(momentum)


def test_class_aware_sampling_shows_each_class_as_often():
    classes = [np.array([0]), np.arange(1, 64)]
    sampler = StepSampler(64, make_plan(recipe(COCO), 64, 1, epochs=1), 0, images_by_class=classes)
    counts = Counter(index for draw in sampler for index in draw.indices)
    assert (counts.pop(0), set(counts.values())) == (32, {1})
