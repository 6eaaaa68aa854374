import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from data_builders import (
    HEIGHT,
    WIDTH,
    Run,
    annotation,
    cats_and_dogs,
    detection_config,
    perfect_objects,
    rasterise,
    save_image,
    write_coco,
)
from pycocotools import mask as coco_masks

from shiftvit_mm.apis.check_data import check_data
from shiftvit_mm.errors import UserError


def run_on(root, train=None, val=None, **options):
    write_coco(root, train=train or cats_and_dogs(), val=val or train or cats_and_dogs())
    return Run(detection_config(), root, **options)


def assert_perfect(run):
    scores = run.score(perfect_objects)
    assert (scores["coco/bbox_mAP"], scores["coco/segm_mAP"]) == (1.0, 1.0)


def names_left_to_right(run, split):
    objects = sorted(run.samples(split)[0]["instances"], key=lambda item: item["bbox"])
    return [run.data.classes[item["bbox_label"]] for item in objects]


def test_categories_numbered_differently_in_validation_are_matched_by_name(tmp_path):
    val = cats_and_dogs()
    val["categories"] = [dict(id=1, name="dog"), dict(id=2, name="cat")]
    for entry in val["annotations"]:
        entry["category_id"] = 3 - entry["category_id"]
    run = run_on(tmp_path, val=val)
    assert names_left_to_right(run, "train") == names_left_to_right(run, "val") == ["cat", "dog"]
    assert run.dataset("train").metainfo["category_ids"] == [1, 2]
    assert run.dataset("val").metainfo["category_ids"] == [2, 1]
    assert_perfect(run)


def test_a_config_may_state_the_classes_in_another_order(tmp_path):
    write_coco(tmp_path, train=cats_and_dogs(), val=cats_and_dogs())
    run = Run(detection_config(metainfo=dict(classes=("dog", "cat"))), tmp_path)
    assert run.data.classes == ["dog", "cat"]
    assert names_left_to_right(run, "val") == ["cat", "dog"]
    assert_perfect(run)


def test_a_stated_class_list_that_differs_is_refused(tmp_path):
    write_coco(tmp_path, train=cats_and_dogs(), val=cats_and_dogs())
    with pytest.raises(UserError, match=r"config: 'Cat'\n.*data: 'cat'"):
        Run(detection_config(metainfo=dict(classes=("Cat", "dog"))), tmp_path)


def test_each_class_has_its_own_box_and_mask_ap(tmp_path):
    content = cats_and_dogs()
    content["categories"].reverse()
    run = run_on(tmp_path, content)
    run.cfg.val_evaluator.classwise = True

    def without_dog_masks(sample):
        result = perfect_objects(sample)
        predicted = result["pred_instances"]
        predicted["masks"][predicted["labels"] == run.data.classes.index("dog")] = False
        return result

    scores = run.score(without_dog_masks)
    by_class = [scores[f"coco/{k}_AP/{name}"] for k in ("bbox", "segm") for name in ("cat", "dog")]
    assert by_class == pytest.approx([1, 1, 1, 0])


def test_ids_may_start_at_zero(tmp_path):
    content = cats_and_dogs()
    for entry in content["images"] + content["categories"]:
        entry["id"] -= 1
    for number, entry in enumerate(content["annotations"]):
        entry.update(
            id=number, image_id=entry["image_id"] - 1, category_id=entry["category_id"] - 1
        )
    assert_perfect(run_on(tmp_path, content))


@pytest.mark.parametrize(
    ("box", "reason"),
    [
        ([5, 5, 0, 9], "zero or negative"),
        ([500, 5, 9, 9], "outside"),
        ([5, 5, float("nan"), 9], "four numbers"),
        ([5, 5, 9], "four numbers"),
    ],
)
def test_an_unusable_box_is_dropped_from_training_and_scoring(tmp_path, box, reason):
    content = cats_and_dogs()
    content["annotations"][0]["bbox"] = box
    run = run_on(tmp_path, cats_and_dogs(), content)
    assert run.count("dropped", reason) == 1
    assert sum(len(sample["instances"]) for sample in run.samples("val")) == 5
    assert_perfect(run)


def test_a_box_that_does_not_fit_its_mask_is_reported(tmp_path):
    content = cats_and_dogs()
    content["annotations"][0]["bbox"] = [20, 20, 12, 10]
    assert run_on(tmp_path, cats_and_dogs(), content).count("noted", "do not fit") == 1


def test_an_unused_parent_with_a_used_name_is_one_class(tmp_path):
    content = cats_and_dogs()
    content["categories"] = [
        dict(id=0, name="dog", supercategory="none"),
        dict(id=1, name="cat", supercategory="dog"),
        dict(id=2, name="dog", supercategory="dog"),
    ]
    run = run_on(tmp_path, content)
    assert run.data.classes == ["cat", "dog"]
    assert run.dataset("train").metainfo["category_ids"] == [1, 2]
    assert_perfect(run)


def test_unused_parents_and_backgrounds_go_but_other_unused_classes_stay(tmp_path):
    content = cats_and_dogs()
    content["categories"][0]["supercategory"] = "pets"
    content["categories"] += [
        dict(id=5 + i, name=n) for i, n in enumerate(["pets", "_background_", "eel"])
    ]
    assert run_on(tmp_path, content).data.classes == ["cat", "dog", "eel"]


def test_missing_fields_are_derived_and_both_forms_of_rle_are_read(tmp_path):
    content = cats_and_dogs()
    first, second, third = content["annotations"][:3]
    expected = [rasterise(entry["segmentation"]) for entry in (first, second)]
    packed = coco_masks.encode(np.asfortranarray(expected[0], np.uint8))
    first["segmentation"] = dict(size=packed["size"], counts=packed["counts"].decode())
    flat = expected[1].T.ravel()
    edges = np.r_[0, np.flatnonzero(np.diff(flat)) + 1, flat.size]
    second["segmentation"] = dict(size=[HEIGHT, WIDTH], counts=np.diff(edges).tolist())
    third["segmentation"].append([1, 1, 4, 4])
    for entry in content["annotations"]:
        del entry["area"], entry["iscrowd"]
    del second["bbox"], content["images"][0]["width"]
    run = run_on(tmp_path, content)
    sample = run.samples("train")[0]
    np.testing.assert_array_equal(sample["gt_masks"].masks, expected)
    assert sample["gt_bboxes"][1].tolist() == [29, 3, 41, 13]
    assert (run.count("repaired", "area"), run.count("dropped", "three points")) == (12, 2)
    assert_perfect(run)


@pytest.mark.parametrize(
    "mask",
    [[[1, 1, 4, 4]], [[0, 0, 1e12, 0, 5, 5]], [["a"] * 6], dict(size=[2, 2], counts=[1, 3]), "x"],
)
def test_an_object_with_an_unusable_mask_is_ignored_in_training_and_scoring(tmp_path, mask):
    content = cats_and_dogs()
    content["annotations"][0]["segmentation"] = mask
    run = run_on(tmp_path, content)
    assert run.samples("train")[0]["gt_ignore_flags"].tolist() == [True, False]
    assert run.count("noted", "without a mask") == 2
    assert_perfect(run)


def test_boxes_without_masks_train_boxes_only(tmp_path):
    content = cats_and_dogs()
    for entry in content["annotations"]:
        entry["segmentation"] = []
    run = run_on(tmp_path, content)
    assert run.cfg.model.roi_head.mask_head is None
    assert "boxes only" in run.data.summary
    assert not run.samples("train")[0]["gt_ignore_flags"].any()
    scores = run.score(perfect_objects)
    assert scores["coco/bbox_mAP"] == 1.0
    assert "coco/segm_mAP" not in scores


def test_images_without_objects_stay_as_negatives(tmp_path):
    content = cats_and_dogs()
    del content["annotations"][:2]
    run = run_on(tmp_path, content)
    assert [len(sample["gt_bboxes"]) for sample in run.samples("train")] == [0, 2, 2]
    assert_perfect(run)


def coco_part():
    content = cats_and_dogs()
    content["categories"] = [dict(id=17, name="cat"), dict(id=18, name="dog")]
    for image in content["images"]:
        image["file_name"] = f"{image['id']:012}.jpg"
    for entry in content["annotations"]:
        entry["category_id"] += 16
    return content


def test_a_part_of_coco_keeps_its_classes_and_its_filter(tmp_path):
    content = coco_part()
    del content["annotations"][:2]
    run = run_on(tmp_path, content)
    assert (len(run.data.classes), len(run.dataset("train"))) == (80, 2)
    assert "leaves out 1 empty" in run.data.summary
    assert run.dataset("train").metainfo["category_ids"][10:12] == [11, 13]


def test_a_part_of_coco_may_be_stated_by_the_classes_that_it_uses(tmp_path):
    write_coco(tmp_path, train=coco_part())
    assert_perfect(Run(detection_config(metainfo=dict(classes=["dog", "cat"])), tmp_path))
    with pytest.raises(UserError, match="only in the data: 'dog'"):
        Run(detection_config(metainfo=dict(classes=["cat"])), tmp_path)


def test_coco_loads_as_it_does_in_mmdet(tmp_path):
    content = coco_part()
    content["annotations"][1]["iscrowd"] = 1
    content["annotations"].append(annotation(99, 2, 18, 5, 5, width=0.5))
    content["annotations"].append(annotation(98, 3, 18, 40, 20, width=30))
    settings = dict(
        data_root=str(write_coco(tmp_path, train=content)),
        ann_file="annotations/instances_train.json",
        data_prefix=dict(img="train"),
    )
    ours = Run(detection_config(**settings), None)
    assert ours.data.report["counts"]["val"][15:17] == [3, 4]
    assert ours.count("noted", "crowds") == 2  # The one file serves both splits.
    samples = ours.samples("train")
    ours.cfg = detection_config(**settings)
    for sample, stock in zip(samples, ours.samples("train"), strict=True):
        for key in ("img", "gt_bboxes", "gt_ignore_flags"):
            np.testing.assert_array_equal(sample[key], stock[key])
        np.testing.assert_array_equal(sample["gt_masks"].masks, stock["gt_masks"].masks)
        # mmdet numbers only the categories that the file lists.
        np.testing.assert_array_equal(sample["gt_bboxes_labels"], stock["gt_bboxes_labels"] + 15)


@pytest.mark.parametrize(
    ("file", "images", "name"),
    [
        ("result.json", "images", "images\\{}"),
        ("result.json", "images", "/data/upload/3/{}"),
        ("annotations/instances_default.json", "images/default", "{}"),
        ("annotations.json", "JPEGImages", "JPEGImages/{}"),
        ("train/_annotations.coco.json", "train", "{}"),
    ],
)
def test_exports_of_one_split_are_found_and_a_part_is_held_out(tmp_path, file, images, name):
    content = cats_and_dogs(10)
    for image in content["images"]:
        save_image(tmp_path / images / image["file_name"])
        image["file_name"] = name.format(image["file_name"])
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text(json.dumps(content))
    run = Run(detection_config(), tmp_path)
    train, val = ({s["img_path"] for s in run.samples(split)} for split in ("train", "val"))
    assert (len(train), len(val), len(train | val)) == (8, 2, 10)
    assert {str(tmp_path / name) for name in run.data.report["held_out"]} == val
    assert_perfect(run)
    tested = Run(detection_config(), tmp_path, training=False)
    assert {sample["img_path"] for sample in tested.samples("test")} == val


def test_a_missing_image_is_not_replaced_by_its_namesake_in_another_split(tmp_path):
    write_coco(tmp_path, train=cats_and_dogs(), val=cats_and_dogs())
    (tmp_path / "val/2.jpg").unlink()
    run = Run(detection_config(), tmp_path)
    paths = [sample["img_path"] for sample in run.samples("val")]
    assert paths == [str(tmp_path / "val/1.jpg"), str(tmp_path / "val/3.jpg")]
    assert run.count("dropped", "missing") == 1


def test_a_split_without_images_does_not_borrow_another_s(tmp_path):
    val = cats_and_dogs()
    del val["annotations"][0]
    shutil.rmtree(write_coco(tmp_path, train=cats_and_dogs(), val=val) / "val")
    with pytest.raises(UserError, match="one way for training and another for validation"):
        check_data(tmp_path)


def test_namesakes_are_settled_by_an_images_folder_or_refused(tmp_path):
    (tmp_path / "result.json").write_text(json.dumps(cats_and_dogs()))
    for name in (f"{folder}/{number}.jpg" for folder in ("drawn", "photos") for number in "123"):
        save_image(tmp_path / name)
    with pytest.raises(UserError, match=r"could be drawn/1\.jpg or photos/1\.jpg"):
        check_data(tmp_path)
    (tmp_path / "photos").rename(tmp_path / "images")
    assert check_data(tmp_path)["held_out"][0].startswith("images/")


def test_the_annotated_size_decides_the_exif_rotation(tmp_path):
    pixels = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    pixels[:16, :16] = 255
    save_image(tmp_path / "train/1.jpg", np.rot90(pixels).copy(), orientation=6)
    save_image(tmp_path / "train/2.jpg", pixels, orientation=6)
    save_image(tmp_path / "train/3.jpg", np.rot90(pixels, 2).copy(), orientation=3)
    save_image(tmp_path / "train/4.jpg", pixels[:20])
    run = run_on(tmp_path, cats_and_dogs(4))
    for sample in run.samples("train"):
        np.testing.assert_allclose(sample["img"], pixels, atol=8)
    assert run.count("repaired", "turned upright") == 2
    assert run.count("repaired", "read as stored") == run.count("dropped", "another size") == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_by_windows_gives_the_same_report(tmp_path, encoding):
    content = cats_and_dogs()
    content["categories"][0]["name"] = "猫"
    clean = check_data(write_coco(tmp_path, train=content, val=content))
    text = json.dumps(content, ensure_ascii=False, indent=1).replace("\n", "\r\n")
    (tmp_path / "annotations/instances_val.json").write_bytes(text.encode(encoding))
    assert check_data(tmp_path) == clean


def test_names_outside_ascii_are_read_under_an_ascii_locale(tmp_path):
    content = cats_and_dogs()
    content["categories"][0]["name"], content["images"][0]["file_name"] = "猫", "é.jpg"
    write_coco(tmp_path, train=content, val=content)
    ascii_locale = dict(LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    command = [sys.executable, "-m", "shiftvit_mm", "check_data", str(tmp_path), "--json"]
    done = subprocess.run(command, env=os.environ | ascii_locale, capture_output=True, check=True)
    report = json.loads(done.stdout)
    assert (report["classes"], report["images"]) == (["dog", "猫"], dict(train=3, val=3))


def test_a_checkpoint_s_classes_are_matched_by_name_or_refused(tmp_path):
    run = run_on(tmp_path, training=False, classes=["eel", "dog", "cat"])
    assert run.cfg.model.roi_head.mask_head.num_classes == 3
    assert names_left_to_right(run, "val") == ["cat", "dog"]
    assert_perfect(run)
    with pytest.raises(UserError, match="model lacks: 'dog'"):
        run_on(tmp_path, training=False, classes=["cat", "Dog"])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda c: c["annotations"][0].update(category_id=0), "category id '0'"),
        (lambda c: c["images"][0].update(id=2), "to both '1.jpg' and '2.jpg'"),
        (lambda c: c["categories"][0].pop("name"), "lacks 'name'"),
        (lambda c: c.update(annotations=[3]), "malformed"),
        (lambda c: c.update(annotations=[]), "no usable object"),
    ],
)
def test_a_file_that_cannot_be_repaired_is_refused(tmp_path, damage, message):
    damage(content := cats_and_dogs())
    with pytest.raises(UserError, match=message):
        run_on(tmp_path, content)


def test_a_cut_file_and_two_files_for_one_split_are_refused(tmp_path):
    write_coco(tmp_path, train=cats_and_dogs())
    file = tmp_path / "annotations/instances_train.json"
    file.write_text(file.read_text()[:-20])
    with pytest.raises(UserError, match=r"instances_train\.json is not valid JSON"):
        check_data(tmp_path)
    shutil.copy(file, tmp_path / "train_old.json")
    with pytest.raises(UserError, match="several COCO files for the train split"):
        check_data(tmp_path)
