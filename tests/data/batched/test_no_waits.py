"""A recipe's whole step, transforms included, runs on `meta`, where no value can be read."""

from unittest.mock import patch

import pytest
import torch
from batched_pairs import Photos, photos
from mmengine.optim import build_optim_wrapper
from probes import OperatorCounter

from shiftvit_mm.data.batched import augment_on_device
from shiftvit_mm.engine.loops.loader import TrainLoader
from shiftvit_mm.engine.loops.prefetch import on_device
from shiftvit_mm.engine.loops.sampler import MicroBatch
from shiftvit_mm.engine.loops.step import TrainStep
from shiftvit_mm.engine.resolve.plan import make_plan
from shiftvit_mm.models.build import build_model, library_scope
from shiftvit_mm.utils.config_files import load_config

META = torch.device("meta")
MIXUP_SEED, CUTMIX_SEED = 0, 1


# At these sizes every kind of edit is drawn. A smaller batch runs fewer.
@pytest.mark.parametrize(
    ("config", "quick", "batch_size"),
    [("upernet_shift_t_ade20k", "upernet", 16), ("shift_t_imagenet", "classifier", 256)],
)
def test_a_step_needs_no_wait_and_no_more_operators_for_more_images(config, quick, batch_size):
    recipe = load_config(config)
    cfg = load_config(f"quick/{quick}", {"model.backbone.arch.depths": (1, 1, 1, 1)})
    cfg.model.train_cfg, cfg.augment_on_device = recipe.model.train_cfg, True
    steps = [step for step in recipe.train_pipeline if not step["type"].startswith("Load")]
    with library_scope(cfg):
        dataset = Photos(photos((30, 200), (60, 50)), steps, cfg.default_scope)
        model = build_model(cfg)
        augment_on_device(model, cfg, META)
        step = TrainStep(model.to(META), build_optim_wrapper(model, cfg.optim_wrapper), 1, None)
    plan = make_plan(cfg, len(dataset), 1)
    loader = TrainLoader(
        dataset, cfg.train_dataloader, plan, 0, META, False, model.data_preprocessor
    )
    assert len(loader.moved_steps()) == len(steps) - 1

    def count(images, seed):
        batches = list(on_device([loader[MicroBatch([0, 1] * (images // 2), 0, seed)]], META))
        with OperatorCounter() as counter, patch("torch.optim.adam._device_dtype_check_for_fused"):
            step.update(step.accumulate(batches))
        return counter

    count(batch_size, CUTMIX_SEED)  # The optimizer makes its state, and the heads their caches.
    few, many = count(batch_size, MIXUP_SEED), count(2 * batch_size, MIXUP_SEED)
    assert few.counts == many.counts
    assert many.uploads == count(batch_size, CUTMIX_SEED).uploads == 0
