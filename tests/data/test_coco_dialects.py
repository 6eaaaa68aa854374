import json

import numpy as np
import pytest
from data_builders import HEIGHT, WIDTH, Run, detection_config, perfect_objects
from label_builders import BOLT, NUT, SCENE, Style, boxes_of, label_map, text, write_coco
from pycocotools import mask as coco_masks

from shiftvit_mm.apis.check_data import check_data
from shiftvit_mm.errors import UserError


def run_edited(root, edit):
    for path in (write_coco(root) / "annotations").iterdir():
        content = json.loads(path.read_text())
        content["annotations"] = [entry | edit(entry) for entry in content["annotations"]]
        text(path, content)
    return Run(detection_config(), root)


def paint_nuts(entry):
    if entry["category_id"]:
        return {}
    mask = coco_masks.encode(np.asfortranarray(label_map([NUT])))
    return dict(iscrowd=1, segmentation=dict(mask, counts=mask["counts"].decode()))


def only_bolts(sample):
    instances = [item for item in sample["instances"] if item["bbox_label"] == 0]
    return perfect_objects(sample | dict(instances=instances))


def test_cvat_s_painted_masks_are_objects(tmp_path):
    run = run_edited(tmp_path, lambda e: dict(paint_nuts(e), attributes=dict(occluded=False)))
    assert not run.samples("train")[0]["gt_ignore_flags"].any()
    assert run.score(only_bolts)["coco/bbox_mAP"] == pytest.approx(0.5)


def test_other_crowds_stay_crowds_and_are_counted_apart(tmp_path):
    run = run_edited(tmp_path, paint_nuts)
    assert run.score(only_bolts)["coco/bbox_mAP"] == 1
    assert (run.data.report["counts"]["val"], run.count("noted", "crowds")) == ([2, 0], 5)


def test_cvat_s_turned_boxes_are_outlines_and_its_upright_ones_stay(tmp_path):
    def turn_bolts(entry):
        return dict(segmentation=[], attributes=dict(rotation=90.0 * entry["category_id"]))

    run, turned = run_edited(tmp_path, turn_bolts), BOLT._replace(x=25, y=11, width=16, height=10)
    assert boxes_of(run, "val")["val0"] == [turned, NUT]
    masks = run.samples("train")[0]["gt_masks"].masks
    np.testing.assert_array_equal(masks, [label_map([turned]) > 0, label_map([NUT])])


@pytest.mark.parametrize("outlines", ["none", "fractions", "pixels"])
def test_fractional_boxes_are_scaled(tmp_path, outlines):
    def shrink(values):
        return (np.reshape(values, (-1, 2)) / (WIDTH, HEIGHT)).ravel().tolist()

    def edit(entry):
        pixels = entry["segmentation"]
        forms = dict(none=[], fractions=[shrink(pixels)], pixels=pixels)
        return dict(bbox=shrink(entry["bbox"]), segmentation=forms[outlines])

    run = run_edited(tmp_path, edit)
    assert (boxes_of(run, "val")["val0"], run.count("repaired", "fractions")) == ([BOLT, NUT], 10)
    assert run.score(perfect_objects).get("coco/segm_mAP", 1) == 1


@pytest.mark.parametrize(
    ("edit", "convention"),
    [
        (dict(bbox=[28, 8, 38, 24], segmentation=[]), "x1, y1, x2, y2"),
        (dict(bbox=[10, 10, 14, 14], segmentation=[[10, 10, 14, 10, 14, 14]]), "x1, y1, x2, y2"),
        (dict(bbox=[10, 10, 14, 14], segmentation=[], area=16), "x1, y1, x2, y2"),
        (dict(bbox=[0.75, 0.5, 0.4, 0.9], segmentation=[]), "cx, cy, width, height"),
    ],
)
def test_boxes_of_another_convention_are_refused(tmp_path, edit, convention):
    with pytest.raises(UserError, match=convention):
        run_edited(tmp_path, lambda entry: edit)


def test_a_class_of_boxes_alone_is_learnt_beside_a_class_of_outlines(tmp_path):
    run = run_edited(tmp_path, lambda e: dict(segmentation=[]) if e["category_id"] else {})
    assert not run.samples("train")[0]["gt_ignore_flags"].any()


def test_keypoint_files_give_their_boxes_unless_there_are_instance_files(tmp_path):
    folder = write_coco(tmp_path) / "annotations"
    for split in SCENE:
        text(folder / f"person_keypoints_{split}.json", (folder / f"{split}.json").read_text())
    assert check_data(tmp_path)["locations"]["val"]["labels"] == str(folder / "val.json")
    for split in SCENE:
        (folder / f"{split}.json").unlink()
    assert check_data(tmp_path)["counts"] == dict(train=[3, 3], val=[2, 2])


def test_eval_is_validation(tmp_path):
    assert check_data(write_coco(tmp_path, style=Style(val="eval")))["images"]["val"] == 2


@pytest.mark.parametrize("content", ["", "{}", "[]", "version 1\nsize 70"])
def test_an_emptied_file_is_named(tmp_path, content):
    text(write_coco(tmp_path) / "annotations/train.json", content)
    with pytest.raises(UserError, match=r"train\.json is (empty|not)"):
        check_data(tmp_path)


def test_own_labels_on_coco_s_photos_keep_their_classes(tmp_path):
    things = [NUT._replace(name="cat"), BOLT._replace(name="dog")]
    content = write_coco(
        tmp_path, dict(train={f"{n:012}": things for n in range(5)}), ["cat", "dog"]
    )
    assert check_data(content)["classes"] == ["cat", "dog"]
