"""The recipes' transforms run on `meta`, where no value can be read."""

import pytest
import torch
from batched_pairs import Pair, photos
from probes import OperatorCounter

from shiftvit_mm.engine.loops.prefetch import on_device
from shiftvit_mm.engine.loops.sampler import seed_everything
from shiftvit_mm.utils.config_files import load_config

META = torch.device("meta")


def recipe(config):
    cfg = load_config(config)
    steps = [s for s in cfg.train_dataloader.dataset.pipeline[:-1] if "Load" not in s["type"]]
    options = {k: v for k, v in cfg.data_preprocessor.items() if k in ("mean", "std")}
    if cfg.model.train_cfg:
        options["batch_augments"] = cfg.model.train_cfg
    return Pair(cfg.default_scope, steps, photos((30, 200), (60, 50)), **options), len(steps)


@pytest.mark.parametrize(
    ("config", "batch_size"), [("upernet_shift_t_ade20k", 24), ("shift_t_imagenet", 256)]
)
def test_a_recipe_needs_no_wait_and_no_more_operators_for_more_images(config, batch_size):
    pair, steps = recipe(config)
    assert len(pair.ours[0].moved_steps()) == steps == 4
    preprocessor, counts = pair.ours[1].to(META), []
    for size, seed in ((batch_size, 0), (2 * batch_size, 0), (2, 1)):
        [batch] = on_device([pair.load(pair.ours, seed, [0, 1] * (size // 2))], META)
        seed_everything(seed)  # Mixup for 0, and cutmix for 1.
        with OperatorCounter() as counter:
            outputs = preprocessor(batch, True)
        assert outputs["inputs"].is_meta
        assert counter.uploads == 0
        counts.append(counter.counts)
    assert counts[0] == counts[1]
