import resource
import shutil
import signal
import weakref

import pytest
import torch

from shiftvit_mm.checkpoint.format import read_checkpoint
from shiftvit_mm.errors import UserError

EVERY_STEP = {"default_hooks.checkpoint.interval": 1}


def poison(steps):
    def set_input_scale(runner, model):
        model.data_preprocessor.std.fill_(torch.nan if runner.iter in steps else 57.0)

    return set_input_scale


def is_finite(checkpoint):
    return all(tensor.isfinite().all() for tensor in checkpoint.tensors.values())


def test_a_loss_that_stays_nan_stops_the_run_and_names_the_batch(run, tmp_path):
    with pytest.raises(UserError, match=r"since step 3 \(.*\.jpg.*Step 2 is saved"):
        run(each_step=poison(range(2, 99)), options=EVERY_STEP, iters=99)

    checkpoint = read_checkpoint(tmp_path / "run/last.pth")
    assert checkpoint.meta["step"] == 2
    assert is_finite(checkpoint)


@pytest.mark.parametrize("step", [1, 2])
def test_one_bad_batch_is_skipped_and_leaves_batch_norm_clean(step, run, capsys):
    result = run("segmentation", each_step=poison([step]), iters=3)

    shown = capsys.readouterr().err
    assert f"Skipped step {step + 1}" in shown
    assert "Batch norm sees at most 2" in shown
    assert is_finite(read_checkpoint(result.work_dir / "last.pth"))


def test_a_fault_in_validation_shows_before_the_first_step(run, monkeypatch):
    def fail(*args, **kwargs):
        raise RuntimeError("validation is broken")

    monkeypatch.setattr("mmengine.evaluator.Evaluator.process", fail)
    steps = []
    with pytest.raises(UserError, match="validation is broken"):
        run(each_step=lambda runner, model: steps.append(runner.iter))
    assert steps == []


def test_a_finished_run_lets_go_of_its_model(run):
    models = []
    run(each_step=lambda _, model: models.append(weakref.ref(model)), iters=1)
    assert [model() for model in models] == [None]


def test_running_out_of_memory_gives_the_cure(run):
    with pytest.raises(UserError, match=r"Out of memory.*train_dataloader\.batch_size"):
        run(each_step=lambda *_: torch.empty(2**60, dtype=torch.uint8))


def test_a_failed_write_leaves_the_last_checkpoint_whole(run, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_the_disk(runner, model):
        if runner.iter == 2:
            resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))

    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    try:
        with pytest.raises(UserError, match="The disk is full"):
            run(each_step=fill_the_disk, options=EVERY_STEP)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)

    assert read_checkpoint(tmp_path / "run/last.pth").meta["step"] == 2
    assert not list((tmp_path / "run").glob(".partial*"))


def spoil(paths, step):
    def overwrite(runner, model):
        if runner.iter == step:
            for path in paths:
                path.write_bytes(path.read_bytes()[:300])

    return overwrite


def test_an_image_that_breaks_during_the_run_is_named_and_passed_over(
    run, shapes, tmp_path, capsys
):
    data = shutil.copytree(shapes("classification"), tmp_path / "data")
    photo = min(data.glob("train/*/*"))
    folder = run(each_step=spoil([photo], 0), data=data, iters=6).work_dir
    assert capsys.readouterr().err.count(f"{photo} is cut short") == 1
    assert read_checkpoint(folder / "last.pth").meta["step"] == 6


@pytest.mark.parametrize("count", [7, 12])
def test_many_broken_images_stop_the_run_after_a_save(count, run, shapes, tmp_path):
    data = shutil.copytree(shapes("classification"), tmp_path / "data")
    photos = sorted(data.glob("train/*/*"))[:count]
    with pytest.raises(UserError, match=r"images cannot be read.*Step [2-5] is saved"):
        run(each_step=spoil(photos, 2), data=data, iters=9)
