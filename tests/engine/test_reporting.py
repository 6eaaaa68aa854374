import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from data_builders import HEIGHT, TASK_NAMES, WIDTH, cats_and_dogs, write_coco

import shiftvit_mm
from shiftvit_mm.checkpoint.format import read_checkpoint
from shiftvit_mm.cli import main
from shiftvit_mm.engine import reporting
from shiftvit_mm.engine.work_dir.train_state import TrainState
from shiftvit_mm.evaluation.report import files
from shiftvit_mm.evaluation.report.classification import ClassificationAnalyzer


def read(folder, name="report.json"):
    return json.loads((folder / name).read_text())


@pytest.mark.parametrize("task", TASK_NAMES)
def test_train_and_test_report_alike_on_the_best_weights(task, trained, tmp_path, capsys):
    folder = trained(task)
    arguments = [folder / "config.py", folder / "best.pth", "--work-dir", tmp_path]

    main(["test", *map(str, arguments)])

    of_training, of_test = read(folder), read(tmp_path)
    assert of_training["metrics"] == read(folder, "metrics.json")
    assert of_training | {"step": None} == of_test
    assert of_test["images"] == 5
    *_, weakest, last = capsys.readouterr().out.splitlines()
    assert f"'{of_test['weakest_classes'][0]}'" in weakest
    assert last.endswith(str(tmp_path / "report.html"))
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert "Training loss" in page
    assert "data:image/jpeg" in page


def test_the_report_follows_best_weights_from_before_a_resume(run, shapes, tmp_path, monkeypatch):
    data = shutil.copytree(shapes("classification"), tmp_path / "data")
    first = run(data=data, iters=1)
    assert list(first.main_metrics) == ["accuracy/top1", "accuracy/balanced"]
    expected = read(first.work_dir)
    # Only the first weights' scores rank high.
    monkeypatch.setattr(TrainState, "_score", lambda self, _: -len(self.history.validation))

    folder = run(data=data, iters=2, resume=True).work_dir

    assert read(folder, "history.json")["validation"][-1]["step"] == 2
    assert read(folder) == expected

    next((data / "val").glob("*/*")).unlink()  # This has best.pth scored again.
    run(data=data, iters=2, resume=True)

    report, best = read(folder), read_checkpoint(folder / "best.pth").meta
    assert (report["step"], report["images"], report["metrics"]) == (1, 4, best["metrics"])


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (ClassificationAnalyzer, "record"),
        (files, "render_page"),
    ],
)
def test_a_fault_in_the_report_costs_one_line(run, monkeypatch, capsys, owner, name):
    monkeypatch.setattr(owner, name, lambda *arguments: 1 / 0)

    result = run(iters=1)

    assert "No report was written: ZeroDivisionError: division by zero." in capsys.readouterr().err
    assert result.report is None
    assert read(result.work_dir, "metrics.json") == result.metrics
    assert (result.work_dir / "best.pth").exists()


def test_a_metric_of_the_config_s_own_leaves_no_report_not_even_an_old_one(
    trained, tmp_path, capsys
):
    folder = trained("classification")
    arguments = dict(config=folder / "config.py", checkpoint=folder / "best.pth", work_dir=tmp_path)
    assert shiftvit_mm.test(**arguments).report.page.exists()

    own = {"test_evaluator": dict(_delete_=True, type="SingleLabelMetric")}
    result = shiftvit_mm.test(**arguments, overwrite=True, cfg_options=own)

    assert "No report was written: the config scores with a metric of" in capsys.readouterr().err
    assert all(key.startswith("single-label/") for key in result.metrics)
    assert not list(tmp_path.glob("report.*"))


def test_a_results_file_gets_a_report_without_its_images(shapes, quick_config, tmp_path):
    labels = shutil.copytree(shapes("detection") / "annotations", tmp_path / "data/annotations")
    objects = read(labels, "instances_val.json")["annotations"]
    (tmp_path / "found.json").write_text(json.dumps([o | {"score": 0.9} for o in objects[1:]]))

    result = shiftvit_mm.test(
        quick_config("detection"),
        data=labels.parent,
        predictions=tmp_path / "found.json",
        work_dir=tmp_path / "out",
    )

    report = read(result.work_dir)
    assert [example["errors"] for example in report["worst_images"]] == [{"missed": 1}]
    assert report["scores"][2]["value"] == result.metrics["coco/segm_mAP"]
    assert "no image to show" in result.report.page.read_text(encoding="utf-8")


def test_a_results_file_s_floating_point_images_are_drawn(quick_config, tmp_path):
    content = cats_and_dogs(images=1)
    content["images"][0]["file_name"] = "1.tif"
    (tmp_path / "data/val").mkdir(parents=True)
    tifffile.imwrite(tmp_path / "data/val/1.tif", np.random.default_rng(0).random((HEIGHT, WIDTH)))
    (tmp_path / "found.json").write_text(json.dumps([content["annotations"][0] | {"score": 0.9}]))

    result = shiftvit_mm.test(
        quick_config("detection"),
        data=write_coco(tmp_path / "data", val=content),
        predictions=tmp_path / "found.json",
        work_dir=tmp_path / "out",
    )

    assert "data:image/jpeg" in result.report.page.read_text(encoding="utf-8")


def test_the_secrets_in_a_checkpoint_s_url_stay_out_of_the_report(tmp_path, monkeypatch):
    monkeypatch.setattr(reporting, "write_report", lambda *_, subject, metrics: subject)
    run, analyzer = SimpleNamespace(work_dir=tmp_path, data=None), SimpleNamespace(analyze=dict)
    url = "https://me:secret@example.com/a/best.pth?signature=secret"
    assert reporting.report_test(run, analyzer, {}, url) == "https://example.com/a/best.pth"
