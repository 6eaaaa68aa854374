import json
import pickle
from itertools import permutations

import pytest
from data_builders import (
    TASK_NAMES,
    Run,
    cats_and_dogs,
    classification_config,
    detection_config,
    segmentation_config,
    stripes,
    write_classes,
    write_coco,
    write_masks,
)
from mmengine import Config
from mmengine.registry import DATASETS
from PIL import Image

from shiftvit_mm.apis.check_data import check_data
from shiftvit_mm.cli import main
from shiftvit_mm.errors import UserError
from shiftvit_mm.models.build import library_scope

CONFIGS = dict(
    zip(TASK_NAMES, (detection_config, segmentation_config, classification_config), strict=True)
)


def contents(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.parametrize("task", TASK_NAMES)
def test_a_dumped_config_works_again_and_the_folder_is_untouched(
    tmp_path, shapes, quick_config, task
):
    before = contents(shapes(task))
    first = Run(Config.fromfile(quick_config(task)), shapes(task))
    first.cfg.dump(tmp_path / "config.py")
    again = Run(Config.fromfile(tmp_path / "config.py"), None)
    assert again.data == first.data
    assert again.cfg.to_dict() == first.cfg.to_dict()
    assert json.loads(json.dumps(again.data.report))["images"] == dict(train=12, val=5)
    assert contents(shapes(task)) == before


@pytest.mark.parametrize("task", TASK_NAMES)
def test_a_dataset_builds_without_preparing_and_survives_pickling(shapes, task):
    run = Run(CONFIGS[task](), shapes(task))
    with library_scope(run.cfg):
        dataset = DATASETS.build(run.cfg.train_dataloader.dataset)
    copy = pickle.loads(pickle.dumps(dataset.get_subset([3, 1])))
    assert (len(dataset), len(copy)) == (12, 2)
    assert copy[1]["img_path"] == dataset.get_data_info(1)["img_path"]
    assert copy.aspect_ratios.tolist() == [copy[i]["width"] / copy[i]["height"] for i in (0, 1)]


def test_every_head_gets_the_classes_except_the_proposal_head(tmp_path):
    model = Run(detection_config(), write_coco(tmp_path, train=cats_and_dogs())).cfg.model
    heads = [*model.roi_head.bbox_head, model.roi_head.mask_head, model.rpn_head]
    assert [head.num_classes for head in heads] == [2, 2, 2, 2, 1]


def test_a_dataset_wrapper_stays(tmp_path):
    cfg = detection_config()
    cfg.train_dataloader = dict(
        dataset=dict(type="RepeatDataset", times=4, dataset=cfg.train_dataloader.dataset)
    )
    write_coco(tmp_path, train=cats_and_dogs(), val=cats_and_dogs())
    assert len(Run(cfg, tmp_path).dataset("train")) == 12


@pytest.mark.parametrize("task", TASK_NAMES)
def test_a_missing_dataset_is_explained(tmp_path, monkeypatch, quick_config, task):
    monkeypatch.chdir(tmp_path)
    cfg = Config.fromfile(quick_config(task))
    for folder in (None, tmp_path, tmp_path / "absent"):
        with pytest.raises(UserError, match=rf"(?s)Expected for\n  {task}: .*make demo"):
            Run(cfg, folder)


def test_a_config_s_own_data_is_checked_and_keeps_its_settings(tmp_path):
    write_masks(tmp_path, [stripes(0, 1)] * 3)
    prefix = dict(img_path="images/val", seg_map_path="masks/val")
    own = dict(data_root=str(tmp_path), data_prefix=prefix, metainfo=dict(classes=["sea", "land"]))
    run = Run(segmentation_config(**own, indices=2), None)
    assert (run.data.classes, len(run.dataset("train"))) == (["sea", "land"], 2)
    assert run.count("noted", "trained on too") == 3


def test_a_dataset_with_settings_of_its_own_is_left_alone(tmp_path):
    write_classes(tmp_path, ["ant", "bee"])
    cfg = classification_config(type="CustomDataset", data_root=str(tmp_path), extensions=[".jpg"])
    run = Run(cfg, None)
    assert (run.data.classes, cfg.model.head.num_classes) == (["ant", "bee"], 2)
    assert cfg.train_dataloader.dataset.type == "CustomDataset"
    with pytest.raises(UserError, match="same order"):
        Run(cfg, None, training=False, classes=["bee", "ant"])


@pytest.mark.parametrize(
    ("data", "config"),
    # Outlines are painted into label maps.
    [pair for pair in permutations(TASK_NAMES, 2) if pair != ("detection", "segmentation")],
)
def test_data_for_another_task_is_refused(shapes, data, config):
    with pytest.raises(UserError, match=f"holds {data} data, but {config} data is needed"):
        Run(CONFIGS[config](), shapes(data))


def test_data_for_two_tasks_is_settled_by_the_task(tmp_path):
    write_coco(write_masks(tmp_path, [stripes(0, 1)]), train=cats_and_dogs())
    with pytest.raises(UserError, match="--task detection or --task segmentation"):
        check_data(tmp_path)
    assert check_data(tmp_path, task="segmentation")["classes"] == ["0", "1"]


@pytest.mark.parametrize("task", TASK_NAMES)
def test_the_command_prints_json_alone_and_draws_a_sheet(tmp_path, capsys, shapes, task):
    sheet = tmp_path / "sheet.jpg"
    assert main(["check_data", str(shapes(task)), "--json", "--sheet", str(sheet)]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["task"], report["images"]) == (task, dict(train=12, val=5))
    with Image.open(sheet) as image:
        assert image.getcolors(1000) is None


def test_names_stay_text_in_the_report_and_the_sheet(tmp_path, capsys):
    content = cats_and_dogs()
    content["categories"] = [dict(id=1, name="$\\oops$"), dict(id=2, name="../\x1b[2Jdog")]
    folder = str(write_coco(tmp_path / "data", train=content))
    assert main(["check_data", folder, "--sheet", str(tmp_path / "sheet.jpg")]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["$\\oops$", "2", "1"] in rows
    assert ["../\\x1b[2Jdog", "2", "1"] in rows
    assert main(["check_data", folder, "--sheet", f"{folder}/train/1.jpg"]) == 1
