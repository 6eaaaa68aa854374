"""Training through the batched transforms, as a GPU does by default."""

import os
import signal

import pytest
from probes import assert_same_weights

from shiftvit_mm.data.batched.image_batch import ImageBatch
from shiftvit_mm.utils.config_files import load_config


def imagenet_recipe():
    cfg = load_config("shift_t_imagenet")
    steps = cfg.train_dataloader.dataset.pipeline
    steps[1]["scale"], steps[4]["erase_prob"] = 32, 0.9
    mixing = dict(cfg.model.train_cfg, _delete_=True)
    return {"train_dataloader.dataset.pipeline": steps, "model.train_cfg": mixing}


def stop(runner, model):
    if runner.iter == 1:
        os.kill(os.getpid(), signal.SIGINT)


@pytest.mark.parametrize(
    ("task", "recipe", "moved"),
    [
        ("classification", imagenet_recipe, "Resize, RandomFlip, RandAugment, RandomErasing."),
        ("segmentation", dict, "RandomResize, RandomCrop, RandomFlip."),
    ],
)
def test_a_run_resumes_exactly_with_other_workers(task, recipe, moved, run, capsys, monkeypatch):
    rendered, render = [], ImageBatch.render
    monkeypatch.setattr(ImageBatch, "render", lambda batch: rendered.append(1) or render(batch))
    options = recipe() | {"augment_on_device": True, "train_dataloader.num_workers": 0}
    unbroken = run(task, "unbroken", options=options, iters=3)
    assert len(rendered) == 3 * 2
    assert f"Augmenting on the device, in batches: {moved}" in capsys.readouterr().err
    with pytest.raises(KeyboardInterrupt):
        run(task, each_step=stop, options=options, iters=3)
    options["train_dataloader.num_workers"] = 1
    resumed = run(task, options=options, iters=3, resume=True)
    assert_same_weights(unbroken.work_dir, resumed.work_dir)
