from dataclasses import FrozenInstanceError, replace

import pytest
from data_builders import TASK_NAMES

import shiftvit_mm
from shiftvit_mm.data import reading
from shiftvit_mm.engine.loops.loader import TrainLoader
from shiftvit_mm.engine.loops.step import TrainStep
from shiftvit_mm.engine.resolve.training import TrainFlags, resolve_training
from shiftvit_mm.engine.training import run_training
from shiftvit_mm.tasks import CLASSIFICATION, task_named
from shiftvit_mm.utils.config_files import load_config
from shiftvit_mm.utils.user_settings import UserSettings


@pytest.mark.parametrize("task", TASK_NAMES)
def test_nothing_edits_a_resolved_config_or_reads_the_data_again(
    task, shapes, quick_config, tmp_path, monkeypatch
):
    cfg, spec = load_config(quick_config(task)), task_named(task)
    flags = TrainFlags(data=shapes(task), work_dir=tmp_path, iters=1)
    with resolve_training(cfg, flags, spec.data, spec.training) as run:
        resolved = cfg.pretty_text
        monkeypatch.setattr(reading, "FORMATS", {})
        run.cfg.model.clear()
        with pytest.raises(FrozenInstanceError):
            run.plan = None
        run_training(run)
    assert cfg.pretty_text == (tmp_path / "config.py").read_text() == resolved


def test_the_callers_config_is_unchanged(shapes, quick_config, tmp_path):
    cfg, data = load_config(quick_config("segmentation")), shapes("segmentation")
    before = cfg.pretty_text
    run = shiftvit_mm.train(cfg, data=data, work_dir=tmp_path, iters=1, pretrained="none", seed=3)
    shiftvit_mm.test(cfg, run.work_dir / "last.pth", data=data, work_dir=tmp_path, tta=True)
    shiftvit_mm.load(run.work_dir / "last.pth", config=cfg)
    assert cfg.pretty_text == before


def test_a_task_can_replace_the_loader_and_the_step(shapes, quick_config, tmp_path):
    calls = []

    class Loader(TrainLoader):
        def __getitem__(self, micro_batch):
            calls.append("load")
            return super().__getitem__(micro_batch)

    class Step(TrainStep):
        def update(self, *arguments):
            calls.append("update")
            return super().update(*arguments)

    cfg = load_config(quick_config("classification"))
    options = {"train_dataloader.num_workers": 0}
    cfg.merge_from_dict(options)
    flags = TrainFlags(
        data=shapes("classification"), work_dir=tmp_path, iters=2, settings=UserSettings(options)
    )
    spec = replace(CLASSIFICATION.training, loader=Loader, step=Step)
    with resolve_training(cfg, flags, CLASSIFICATION.data, spec) as run:
        run_training(run)
    assert calls == ["load", "update"] * 2
