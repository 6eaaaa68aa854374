"""A run knows its data by content: for resuming, for its best score, and for `test`."""

import json
import shutil

import numpy as np
import pytest
from data_builders import TASK_NAMES
from PIL import Image

import shiftvit_mm
from shiftvit_mm.checkpoint.format import read_checkpoint
from shiftvit_mm.engine.resolve import resuming
from shiftvit_mm.errors import UserError
from shiftvit_mm.utils.config_files import load_config


@pytest.fixture
def data(shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(shapes("classification"), tmp_path / "data")


@pytest.fixture
def one_split(data):
    for path in data.glob("val/*/*"):
        path.rename(data / "train" / path.parent.name / f"v{path.name}")
    return shutil.move(data / "train", data.with_name("photos"))


def swap(first, second):
    content = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(content)


def other_fold(data, folder):
    if folder != data:
        shutil.copytree(data, folder)
    swap(min(folder.glob("train/circle/*")), min(folder.glob("val/circle/*")))
    return folder


def held_out(folder):
    return json.loads((folder / "data.json").read_text())["held_out"]


def test_each_fold_gets_its_own_run_and_a_moved_one_finds_it(run, data, tmp_path):
    folds = [data, other_fold(data, tmp_path / "fold1")]
    resume = dict(work_dir=None, resume=True, iters=1)
    folders = [run(data=fold, **resume).work_dir for fold in folds]
    assert [folder.name for folder in folders] == ["quick_classifier", "quick_classifier-2"]

    assert run(data=data.rename("moved"), **resume).work_dir == folders[0]
    with pytest.raises(UserError, match="trained on 1 of these validation images"):
        run(data=folds[1], **resume | dict(work_dir=folders[0]))


def test_a_fold_written_over_the_last_one_gets_its_own_run(run, data):
    first = run(data=data, work_dir=None, resume=True, iters=1).work_dir
    assert run(data=other_fold(data, data), work_dir=None, resume=True, iters=1).work_dir != first


def test_other_images_of_the_same_classes_do_not_resume_a_run(run, data):
    run(data=data, iters=1)
    for path in data.rglob("*.jpg"):
        Image.open(path).rotate(90).save(path)
    with pytest.raises(UserError, match="only 0 of these 17 images"):
        run(data=data, resume=True)


def test_edits_are_listed_and_the_best_is_scored_again(run, data, capsys):
    folder = run(data=data, iters=2).work_dir
    for name, other in ("circle", "square"), ("square", "triangle"), ("triangle", "circle"):
        for path in data.glob(f"val/{name}/0*"):
            path.rename(data / "val" / other / f"was_{path.name}")
    photo, gone = sorted(data.glob("train/circle/*"))[:2]
    Image.open(photo).rotate(90).save(photo)
    gone.unlink()
    best = shiftvit_mm.test(folder / "config.py", folder / "best.pth", data=data)
    assert best.metrics != read_checkpoint(folder / "best.pth").meta["metrics"]

    def stop(runner, model):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(data=data, resume=True, each_step=stop)

    shown = capsys.readouterr().err
    assert f"1 train image(s) edited, such as {photo}" in shown
    assert "1 train image(s) removed" in shown
    assert "5 val image(s) relabelled" in shown
    assert read_checkpoint(folder / "best.pth").meta["metrics"] == best.metrics
    (data / "train/square").rename(data / "train/box")
    (data / "val/square").rename(data / "val/box")
    with pytest.raises(UserError, match="other classes"):
        run(data=data, resume=True)


@pytest.mark.parametrize("task", TASK_NAMES[:2])
def test_an_edited_label_is_noticed_and_a_move_is_not(task, run, trained, shapes, tmp_path, capsys):
    shutil.copytree(trained(task), tmp_path / "run")
    data = shutil.copytree(shapes(task), tmp_path / "moved")
    if mask := min(data.glob("masks/train/*"), default=None):
        Image.fromarray(np.roll(Image.open(mask), 3)).save(mask)
    else:
        file = data / "annotations/instances_train.json"
        content = json.loads(file.read_text())
        content["annotations"][0]["bbox"][0] += 1
        file.write_text(json.dumps(content))
    shiftvit_mm.train(load_config(tmp_path / "run/config.py"), data=data, resume=True)
    changes = [line for line in capsys.readouterr().err.splitlines() if "image(s)" in line]
    assert [line.partition(",")[0] for line in changes] == ["  1 train image(s) relabelled"]


def test_a_run_keeps_its_held_out_list(run, one_split):
    folder = run(data=one_split, iters=1).work_dir
    before = held_out(folder)
    (one_split / before[0]).unlink()
    for path in sorted(one_split.glob("square/*")):
        path.rename(path.with_stem(f"renamed{path.stem}"))
    expected = [name.replace("square/", "square/renamed") for name in before[1:]]

    resumed = run(data=one_split, iters=2, resume=True)

    assert held_out(folder) == expected
    scored = shiftvit_mm.test(folder / "config.py", folder / "last.pth", data=one_split)
    assert scored.metrics == resumed.metrics


def test_trained_images_are_never_called_held_out(trained, data, capsys):
    config, weights = (trained("classification") / name for name in ("config.py", "last.pth"))
    capsys.readouterr()
    shiftvit_mm.test(config, weights, data=data / "train")
    shown = capsys.readouterr().err
    assert "12 x images that are trained on" in shown
    assert "held out" not in shown

    shutil.copy(min(data.glob("train/circle/*")), data / "val/circle/renamed.jpg")
    shiftvit_mm.test(config, weights, data=data)
    assert "Dropped in val: 1 x images that are trained on" in capsys.readouterr().err


def test_a_configs_own_dataset_class_has_a_fingerprint_too(data, tmp_path):
    cfg = load_config("quick/classifier")
    for split in "train", "val":
        loader = cfg[f"{split}_dataloader"]
        own = dict(type="CustomDataset", data_root=str(data / split), extensions=[".jpg"])
        loader.dataset = own | dict(pipeline=loader.dataset.pipeline)
    shiftvit_mm.train(cfg, work_dir=tmp_path / "run", iters=1)
    other_fold(data, data)
    with pytest.raises(UserError, match="trained on 1 of these"):
        shiftvit_mm.train(cfg, work_dir=tmp_path / "run", iters=1, resume=True)


def test_folds_of_a_library_s_wrapper_each_get_their_own_run(data):
    cfg = load_config("quick/classifier")
    for split in "train", "val":
        loader = cfg[f"{split}_dataloader"]
        images = dict(type="CustomDataset", data_root=str(data / "train"))
        images["pipeline"] = loader.dataset.pipeline
        loader.dataset = dict(type="KFoldDataset", dataset=images, seed=0, test_mode=split == "val")
    folders = set()
    for fold in 0, 1:
        options = {f"{split}_dataloader.dataset.fold": fold for split in ("train", "val")}
        folders.add(shiftvit_mm.train(cfg, iters=1, resume=True, cfg_options=options).work_dir)
    assert len(folders) == 2


def test_initial_weights_that_met_the_validation_images_say_so(run, trained, data, capsys):
    weights = trained("classification") / "last.pth"
    run(data=other_fold(data, data), pretrained=weights, iters=1)
    assert "were trained on 1 of the validation images" in capsys.readouterr().err


def test_processes_on_different_data_are_stopped(run, monkeypatch):
    monkeypatch.setattr(resuming, "all_gather_object", lambda mine: [mine, ("other", "data")])
    with pytest.raises(UserError, match="found different data"):
        run()
