"""Ordinary ways of working that could lose a file or flatter a score."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import shiftvit_mm
from shiftvit_mm.apis.check_data import check_data
from shiftvit_mm.apis.predict import predict
from shiftvit_mm.cli import main
from shiftvit_mm.errors import UserError

QUICK = "quick/classifier"


def test_a_run_leaves_the_users_own_config_alone(shapes, tmp_path):
    mine = tmp_path / "config.py"
    mine.write_text(text := f"_base_ = 'shiftvit_mm::{QUICK}.py'")
    with pytest.raises(UserError, match=r"would overwrite .*config\.py"):
        shiftvit_mm.train(mine, data=shapes("classification"), work_dir=tmp_path, iters=1)
    assert mine.read_text() == text


def test_a_runs_config_resumes_in_its_own_folder(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = shutil.copytree(trained("classification"), tmp_path / "moved")
    assert shiftvit_mm.train(run / "config.py", resume=True).work_dir == run
    assert "last.pth at step 2" in (run / "train.log").read_text()


def test_testing_at_another_size_is_said(trained, shapes, quick_config, tmp_path, capsys):
    weights, data = trained("detection") / "last.pth", shapes("detection")
    shiftvit_mm.test(quick_config("detection"), weights, data=data, work_dir=tmp_path)
    assert "differs" not in capsys.readouterr().err
    shiftvit_mm.test("quick/mask_rcnn", weights, data=data, work_dir=tmp_path, overwrite=True)
    assert "(128, 128) -> (256, 256)" in capsys.readouterr().err


def test_training_images_are_not_scored_as_their_namesakes(trained, shapes, tmp_path):
    run, data = trained("detection"), shapes("detection")
    truth = json.loads((data / "annotations/instances_val.json").read_text())["annotations"]
    scores, counts = [], []
    for name, folder in (("all", data), ("val", data / "val")):
        results = predict(run / "last.pth", folder, tmp_path / name, overlays=False).results
        found = json.loads(results.read_text())
        # The right answers rank last, so each false one that is scored lowers the AP.
        results.write_text(json.dumps(found + [dict(entry, score=0.001) for entry in truth]))
        scored = shiftvit_mm.test(
            run / "config.py", data=data, predictions=results, work_dir=tmp_path / name
        )
        scores.append(scored.metrics)
        counts.append(len(found))
    assert counts[0] > counts[1]
    assert scores[0] == scores[1]
    assert 0 < scores[0]["coco/bbox_mAP_50"] < 1


def test_one_split_with_outputs_inside_and_new_images(shapes, tmp_path):
    data = shutil.copytree(shapes("classification") / "train", tmp_path / "data")
    run = shiftvit_mm.train(QUICK, data=data, work_dir=data / "run", iters=1).work_dir
    predict(run / "last.pth", data / "circle", data / "predictions")
    assert check_data(data)["classes"] == ["circle", "square", "triangle"]

    for number in range(9):
        shutil.copy(data / "circle/0000.jpg", data / f"circle/new{number}.jpg")

    # The new files are copies of a trained image, so none may join those held out.
    held_out = json.loads((run / "data.json").read_text())["held_out"]
    assert "circle/0000.jpg" not in held_out
    shiftvit_mm.test(QUICK, run / "last.pth", data=data, work_dir=tmp_path / "test")
    assert json.loads((tmp_path / "test/report.json").read_text())["images"] == len(held_out)
    shiftvit_mm.train(QUICK, data=data, work_dir=run, iters=2, batch_size=9, resume=True)
    assert json.loads((run / "data.json").read_text())["held_out"] == held_out


def test_an_output_that_cannot_be_written_is_named(trained, shapes, tmp_path, capsys):
    (tmp_path / "overlays").touch()
    arguments = [trained("classification") / "last.pth", shapes("classification") / "val"]
    assert main(["predict", *map(str, arguments), "--out", str(tmp_path), "--overwrite"]) == 1
    assert f"error: {tmp_path / 'overlays'}" in capsys.readouterr().err


def test_a_file_that_a_users_hook_leaves_open_is_written(shapes, tmp_path):
    (tmp_path / "mine.py").write_text(
        f"_base_ = 'shiftvit_mm::{QUICK}.py'\ncustom_hooks = [dict(type='Careless')]\n"
        "custom_imports = dict(imports=['shiftvit_mm.engine.optimizer', 'probes'])"
    )
    command = ["train", "mine.py", "--data", shapes("classification"), "--iters=1"]
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    subprocess.run(
        [sys.executable, "-m", "shiftvit_mm", *command], cwd=tmp_path, env=env, check=True
    )
    assert (tmp_path / "notes.txt").read_text() == "started"
