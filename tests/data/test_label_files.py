"""YOLO, labelme and Pascal VOC, which have one label file for each image."""

import base64
import io
import os
import shutil

import numpy as np
import pytest
from data_builders import Run, detection_config, perfect_objects, segmentation_config
from label_builders import (
    BOLT,
    NUT,
    SCENE,
    WITH_OBJECTS,
    Thing,
    boxes_of,
    label_map,
    labelme_file,
    photo,
    text,
    voc_file,
    write_coco,
    write_darknet,
    write_labelme,
    write_ultralytics,
    write_voc,
    yolo_rows,
)
from PIL import Image

from shiftvit_mm.apis.check_data import check_data
from shiftvit_mm.errors import UserError
from shiftvit_mm.evaluation.results_file import score_predictions


def run_on(root):
    return Run(detection_config(), root)


def with_shapes(root, *shapes):
    text(write_labelme(root) / "val/val0.json", labelme_file(shapes))
    return root


@pytest.mark.parametrize("write", WITH_OBJECTS)
def test_each_format_is_learnt_and_scored_and_takes_predict_s_results(tmp_path, write):
    run = run_on(write(tmp_path / "data"))
    has_masks = write not in (write_darknet, write_voc)
    assert bool(run.cfg.model.roi_head.mask_head) == has_masks
    assert not run.samples("train")[0]["gt_ignore_flags"].any()
    scores = run.score(perfect_objects)
    assert (scores["coco/bbox_mAP"], scores.get("coco/segm_mAP")) == (1, 1 if has_masks else None)
    assert "Classes: " in run.data.summary
    assert "'nut'" in run.data.summary
    entries = [
        dict(file_name=f"{stem}.jpg", category_name=t.name, bbox=t[1:], score=1)
        for stem, things in SCENE["val"].items()
        for t in things
    ]
    results = text(tmp_path / "results.json", entries)
    assert score_predictions(run.cfg.test_evaluator, results)["coco/bbox_mAP"] == 1


def test_label_studio_s_yolo_has_one_split_and_a_photo_without_a_file_is_a_negative(tmp_path):
    for number in range(10):
        photo(tmp_path / f"images/{number}.jpg")
        text(tmp_path / f"labels/{number + 1}.txt", yolo_rows([NUT, BOLT], outlines=False))
    text(tmp_path / "classes.txt", "nut\nbolt\n")
    text(tmp_path / "notes.json", dict(categories=[dict(id=0, name="nut")]))
    run = run_on(tmp_path)
    expected = {str(number): [BOLT, NUT] for number in range(1, 10)}
    assert boxes_of(run, "train") | boxes_of(run, "val") == expected | {"0": []}
    assert (run.data.classes, run.count("dropped", "without an image")) == (["nut", "bolt"], 1)


@pytest.mark.parametrize(
    ("row", "setting"),
    [
        ("0 .5 .25 .75 .5 .5 .75 .25 .5", ""),  # An oriented box.
        ("0 .5 .5 .5 .5 .1 .1 .9 .9", "kpt_shape: [2, 2]"),
        ("0 .5 .5 .5 .5 .1 .1 2 .9 .9 1", ""),
        ("0.0 5e-1 5e-1 5e-1 5e-1", ""),
    ],
)
def test_yolo_s_other_rows_give_their_boxes(tmp_path, row, setting):
    text(write_darknet(tmp_path) / "obj_val_data/val0.txt", row)
    text(tmp_path / "data.yaml", f"names: [nut, bolt]\n{setting}")
    assert boxes_of(run_on(tmp_path), "val")["val0"] == [Thing("nut", 12, 8, 24, 16)]


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ("2 .5 .5 .1 .1", "not listed"),
        ("0 24 16 10 10", "not in fractions"),
        ("0 .5 .5 .1 .1 .9", "5 numbers"),
        ("0 0,1 0,1 0,2 0,2", "not a row of numbers"),
        ("0 .5 .5 nan .1", "not in fractions"),
    ],
)
def test_a_yolo_row_that_cannot_be_read_is_named(tmp_path, row, fault):
    text(write_ultralytics(tmp_path) / "labels/val/val0.txt", row)
    with pytest.raises(UserError, match=rf"val0\.txt, the line .*{fault}"):
        check_data(tmp_path)


def test_a_box_among_yolo_outlines_is_learnt(tmp_path):
    text(write_ultralytics(tmp_path) / "labels/train/train0.txt", yolo_rows([NUT], outlines=False))
    sample = run_on(tmp_path).samples("train")[0]
    assert sample["gt_ignore_flags"].tolist() == [False]
    np.testing.assert_array_equal(sample["gt_masks"].masks[0], label_map([NUT]))


def test_the_yaml_decides_the_splits(tmp_path):
    write_ultralytics(tmp_path)
    text(tmp_path / "data.yaml", "train: [images/val]\nval: images/train\nnames: [nut, bolt]")
    assert check_data(tmp_path)["images"] == dict(train=2, val=3)
    text(tmp_path / "data.yaml", "train: images\nval: images\nnames: [nut, bolt]")
    assert len(check_data(tmp_path)["held_out"]) == 1


def test_validation_images_without_any_labels_are_refused(tmp_path):
    shutil.rmtree(write_ultralytics(tmp_path) / "labels/val")
    with pytest.raises(UserError, match=r"val0\.jpg, have no \.txt files"):
        check_data(tmp_path)


def test_an_emptied_list_of_validation_images_is_refused(tmp_path):
    text(write_darknet(tmp_path) / "val.txt", "")
    with pytest.raises(UserError, match=r"val\.txt is empty"):
        check_data(tmp_path)


def test_a_listed_name_that_fits_two_images_is_refused(tmp_path):
    photo(write_voc(tmp_path) / "JPEGImages/old/val0.jpg")
    with pytest.raises(UserError, match=r"'val0' in .*val\.txt could be"):
        check_data(tmp_path)


def test_a_yaml_runs_nothing_and_expands_nothing(tmp_path):
    root, mark = write_ultralytics(tmp_path / "data"), tmp_path / "ran"
    lines = ["names: [nut, bolt]", f"download: bash -c 'touch {mark}'", "a0: &a0 {x: y}"]
    lines.append(f"run: !!python/object/apply:os.mkdir ['{mark}']")
    lines += [f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}, *a{n}]}}" for n in range(40)]
    text(root / "data.yaml", "\n".join([*lines, "train: [*a40]"]))
    assert (check_data(root)["classes"], mark.exists()) == (["nut", "bolt"], False)
    text(root / "data.yaml", "\n".join([*lines[1:], "names: [*a40, *a40]"]))
    with pytest.raises(UserError, match="must be a list of names"):
        check_data(root)


@pytest.mark.parametrize("entity", ['"nut"', 'SYSTEM "name.txt"'])
def test_xml_entities_are_refused(tmp_path, entity):
    content = f"<!DOCTYPE a [<!ENTITY e {entity}>]>" + voc_file([NUT]).replace("nut", "&e;")
    text(write_voc(tmp_path) / "Annotations/val0.xml", content)
    with pytest.raises(UserError, match=r"val0\.xml declares XML entities"):
        check_data(tmp_path)


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (write_ultralytics, "labels/val/val0.txt"),
        (write_ultralytics, "data.yaml"),
        (write_darknet, "obj.names"),
        (write_labelme, "val/val0.json"),
        (write_voc, "Annotations/val0.xml"),
    ],
)
def test_an_oversized_file_is_refused_unread(tmp_path, write, name):
    os.truncate(write(tmp_path) / name, 2**30)
    with pytest.raises(UserError, match=f"{name} is larger than"):
        check_data(tmp_path)


def test_labelme_s_shapes(tmp_path):
    patch = io.BytesIO()
    Image.new("1", (3, 2), 1).save(patch, "PNG")
    painted = dict(shape_type="mask", mask=base64.b64encode(patch.getvalue()).decode())
    with_shapes(
        tmp_path,
        dict(label="box", shape_type="rectangle", points=[[38, 24], [28, 8]]),
        dict(label="disc", shape_type="circle", points=[[10, 10], [13, 14]]),
        dict(label="pair", group_id=0, points=NUT.points),
        dict(label="pair", group_id=0, points=BOLT.points),
        dict(label="spot", points=[[5, 6], [7, 7]], **painted),
        dict(label="tip", shape_type="point", points=[[1, 1]]),
    )
    run = run_on(tmp_path)
    assert boxes_of(run, "val")["val0"] == [
        ("box", 28, 8, 10, 16),
        ("disc", 5, 5, 10, 10),
        ("pair", 4, 6, 34, 18),
        ("spot", 5, 6, 3, 2),
    ]
    assert run.count("dropped", "without an area") == 1
    assert run.score(perfect_objects)["coco/segm_mAP"] == 1


def test_labelme_s_holes_and_ignored_regions_are_painted(tmp_path):
    hole = Thing("_background_", 6, 8, 2, 2)
    things = [hole, NUT, BOLT._replace(name="__ignore__")]
    with_shapes(tmp_path, *(dict(label=t.name, points=t.points) for t in things))
    run = Run(segmentation_config(), tmp_path)
    expected = np.uint8([0, 0, 2, 255])[label_map(things, [t.name for t in things])]
    assert run.data.classes == ["background", "bolt", "nut"]
    np.testing.assert_array_equal(run.samples("val")[0]["gt_seg_map"], expected)


def test_boxes_are_not_painted(tmp_path):
    with pytest.raises(UserError, match="too few outlines"):
        Run(segmentation_config(), write_voc(tmp_path))


def test_a_renamed_file_finds_its_image_and_an_unlabelled_image_is_left_out(tmp_path):
    (write_labelme(tmp_path) / "val/val0.json").rename(tmp_path / "val/other.json")
    photo(tmp_path / "val/later.jpg")
    run = run_on(tmp_path)
    assert boxes_of(run, "val").keys() == {"val0", "val1"}
    assert run.count("dropped", "without a label file") == 1


def test_voc_s_difficult_turned_and_outlined_objects(tmp_path):
    turned = (
        "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
    )
    outline = "<polygon><x1>1</x1><y1>2</y1><x2>9</x2><y2>2</y2><x3>5</x3><y3>7</y3></polygon>"
    files = dict(train0=turned, train1=outline, train2="<difficult>1</difficult>")
    write_voc(tmp_path)
    for stem, extra in files.items():
        text(tmp_path / f"Annotations/{stem}.xml", voc_file([NUT], extra))
    photo(tmp_path / "AnnotationsVisualization/train0.jpg")
    run = run_on(tmp_path)
    boxes = boxes_of(run, "train")
    assert boxes["train0"] + boxes["train1"] == [("nut", 5, 5, 10, 12), ("nut", 1, 2, 8, 5)]
    assert run.samples("train")[2]["gt_ignore_flags"].tolist() == [True]
    assert (run.data.report["counts"]["train"], run.count("noted", "unused images")) == ([0, 2], 1)


def test_a_folder_with_two_formats_is_read_in_one_and_says_so(tmp_path):
    report = check_data(write_coco(write_labelme(tmp_path)))
    assert (report["layout"], report["images"]) == ("COCO JSON", dict(train=3, val=2))
    assert "not the labelme labels" in report["notes"][0]
