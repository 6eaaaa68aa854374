"""Which folders are splits, classes and masks, and which labels are a public dataset's."""

import cv2
import numpy as np
import pytest
from data_builders import Run, classification_config, save_image, segmentation_config
from label_builders import BOLT, NUT, label_map, photo, text, write_roboflow_csv

from shiftvit_mm.apis.check_data import check_data
from shiftvit_mm.errors import UserError

THREE_CLASSES = label_map([NUT, BOLT])
SYNSETS = {"n01440764": 0, "n03028079": 497}


def photos(root, *folders, count=2):
    for folder in folders:
        for number in range(count):
            photo(root / folder / f"{number}.jpg")
    return root


def pairs(root, mask, image="images/{}.jpg", name="masks/{}.png"):
    for number in range(3):
        photo(root / image.format(number))
        save_image(root / name.format(number), mask)
    return root


def maps_of(root):
    run = Run(segmentation_config(), root)
    return run.data.classes, run.samples("val")[0]["gt_seg_map"]


@pytest.mark.parametrize(
    ("pattern", "splits"),
    [
        ("{split}/{name}", ("training_set", "test_set")),
        ("{split}/{name}", ("TrainData", "Eval")),
        ("{split}/{name}", ("pets_train", "pets_test")),
        ("{split}/{split}/{name}", ("seg_train", "seg_test")),
        ("{name}/{split}", ("train", "val")),
    ],
)
def test_split_names_never_become_classes(tmp_path, pattern, splits):
    photos(tmp_path, *(pattern.format(split=s, name=n) for s in splits for n in ("cats", "dogs")))
    report = check_data(tmp_path)
    assert report["classes"] == ["cats", "dogs"]
    assert (report["counts"], report["held_out"]) == (dict(train=[2, 2], val=[2, 2]), [])


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["lernen/cats", "lernen/dogs", "prüfen/cats", "prüfen/dogs"], "two ways"),
        (["train", "val", "extra"], "No labelled images"),
        (["images", "overlays"], "No labelled images"),
        (["train/a", "train/b", "val"], "val/ have no labels"),
    ],
)
def test_folders_that_may_not_be_classes_are_refused(tmp_path, folders, message):
    with pytest.raises(UserError, match=message):
        check_data(photos(tmp_path, *folders))


def test_mask_may_be_a_class_of_photos(tmp_path):
    assert check_data(photos(tmp_path, "mask", "no_mask"))["classes"] == ["mask", "no_mask"]


@pytest.mark.parametrize(
    ("name", "content", "title"),
    [
        ("annotations.xml", "<annotations><version>1.1</version></annotations>", "CVAT XML"),
        ("tasks.json", [dict(annotations=[dict(result=[dict(from_name="a")])])], "Label Studio"),
        ("via.json", dict(a=dict(regions=[dict(shape_attributes={})])), "VIA"),
        ("a/0.txt", "1 2 3 4 5 6 7 8 plane 0", "DOTA"),
        ("a/0.txt", "Car 0.00 0 -1.5 5 7 61 20 1.6 1.6 3.6 -0.6 1.7 46.7 -1.5", "KITTI"),
        ("train.tfrecord", "", "TFRecord"),
        ("pan.json", dict(annotations=[dict(file_name="0.png", segments_info=[])]), "panoptic"),
        ("a/all.json", [dict(image="0.jpg", annotations=[dict(coordinates={})])], "CreateML"),
        ("a/_annotations.csv", "filename,class,xmin,ymin\n0.jpg,a,1,1", "CSV of boxes"),
        ("labels.csv", "path,grade\na/0.jpg,3", "a table of images"),
        ("train.txt", "a/0.jpg 3", "a list of images"),
        ("grades.json", {"a/0.jpg": 3, "b/0.jpg": 1}, "a list of images"),
        ("a/0.json", dict(grade=3), "unknown format"),
    ],
)
def test_labels_that_are_not_read_are_named(tmp_path, name, content, title):
    text(photos(tmp_path, "a", "b") / name, content)
    with pytest.raises(UserError, match=f"{name} .*{title}"):
        check_data(tmp_path)


def test_roboflow_s_csv_counts_images_without_a_class_and_refuses_several(tmp_path):
    table = write_roboflow_csv(tmp_path) / "val/_classes.csv"
    text(table, "filename, nut, bolt, Unlabeled\nval0.jpg, 0, 1, 0\nval1.jpg, 0, 0, 1")
    report = check_data(tmp_path)
    assert (report["counts"]["val"], report["dropped"][0]["count"]) == ([1, 0], 1)
    text(table, "filename, nut, bolt\nval0.jpg, 1, 1")
    with pytest.raises(UserError, match=r"'val0\.jpg' the classes 'nut', 'bolt'"):
        check_data(tmp_path)
    text(table, "")
    with pytest.raises(UserError, match=r"first line of .*val/_classes\.csv"):
        check_data(tmp_path)


@pytest.mark.parametrize(
    ("images", "given", "name", "row"),
    [
        ("", "", "meta/val.txt", "{stem}.JPEG {label}"),
        ("", "", "LOC_val_solution.csv", "{stem},{synset} 1 2 3 4"),
        ("ILSVRC/Data/CLS-LOC", "", "LOC_val_solution.csv", "{stem},{synset} 1 2 3 4"),
        ("ILSVRC/Data/CLS-LOC", "ILSVRC/Data/CLS-LOC", "LOC_val_solution.csv", "{stem},{synset}"),
    ],
)
def test_imagenet_as_it_is_shipped(tmp_path, images, given, name, row):
    rows = ["ImageId,PredictionString"] * name.endswith(".csv")
    for number, (synset, label) in enumerate(SYNSETS.items()):
        photo(tmp_path / images / f"train/{synset}/{synset}_1.JPEG")
        stem = photo(tmp_path / images / f"val/ILSVRC2012_val_{number:08}.JPEG").stem
        rows.append(row.format(stem=stem, synset=synset, label=label))
    text(tmp_path / name, "\n".join(rows))
    run = Run(classification_config(), tmp_path / given)
    for split in ("train", "val"):
        assert [sample["gt_label"] for sample in run.samples(split)] == [0, 497]


@pytest.mark.parametrize("name", ["ILSVRC2012_val_{:08}", "n03028079_{}", "n0144353{}/a"])
def test_imagenet_s_photos_numbered_anew_keep_the_user_s_classes(tmp_path, name):
    names = [f"{name.format(number + 5)}.JPEG" for number in range(3)]
    for split in ("train", "val"):
        for each in names:
            photo(tmp_path / split / each)
        text(tmp_path / f"meta/{split}.txt", "".join(f"{e} {n}\n" for n, e in enumerate(names)))
    assert len(check_data(tmp_path)["classes"]) == 3


@pytest.mark.parametrize("stem", ["ADE_train_{:08}", "2008_{:06}"])
def test_own_masks_on_public_photos_keep_the_user_s_classes(tmp_path, stem):
    root = pairs(tmp_path, THREE_CLASSES, f"images/{stem}.jpg", f"annotations/{stem}.png")
    np.testing.assert_equal(maps_of(root), (["0", "1", "2"], THREE_CLASSES))


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("photos/{}.jpg", "ground_truth/{}.png"),
        ("images/{}.jpg", "gt/{}_gt.png"),
        ("train_images/{}.jpg", "train_masks/{}.png"),
        ("train/{}.jpg", "trainannot/{}.png"),
        ("{}.jpg", "{}_mask.png"),
    ],
)
def test_masks_are_found_under_other_names(tmp_path, image, mask):
    np.testing.assert_equal(maps_of(pairs(tmp_path, THREE_CLASSES, image, mask))[1], THREE_CLASSES)


@pytest.mark.parametrize(
    ("kind", "codes"), [("labelIds", [0, 7, 26]), ("labelTrainIds", [255, 0, 13])]
)
def test_cityscapes_has_its_19_training_classes(tmp_path, kind, codes):
    for split in ("train", "val", "test"):
        image = f"leftImg8bit/{split}/ulm/ulm_{{}}_leftImg8bit.png"
        for ending, values in {kind: codes, "instanceIds": [1, 2, 3]}.items():
            mask = f"gtFine/{split}/ulm/ulm_{{}}_gtFine_{ending}.png"
            pairs(tmp_path, np.uint8(values)[THREE_CLASSES], image, mask)
    classes, labels = maps_of(tmp_path)
    assert (len(classes), classes[0], classes[13]) == (19, "road", "car")
    np.testing.assert_array_equal(labels, np.uint8([255, 0, 13])[THREE_CLASSES])


@pytest.mark.parametrize("listed", [None, "wall\ncrack"])
@pytest.mark.parametrize("blur", [0, 1, 2])
def test_smoothed_masks_are_two_classes(tmp_path, blur, listed):
    disc = cv2.circle(np.zeros((64, 96), np.uint8), (41, 32), 19, 255, -1)
    mask = cv2.resize(disc, (48, 32), interpolation=cv2.INTER_AREA)
    mask = cv2.GaussianBlur(mask, (0, 0), blur) if blur else mask
    if listed:
        text(tmp_path / "classes.txt", listed)
    classes, labels = maps_of(pairs(tmp_path, mask))
    assert classes == (listed or "background foreground").split()
    np.testing.assert_array_equal(labels, mask > 127)


def test_thin_classes_are_not_taken_for_smoothing(tmp_path):
    mask = 255 * label_map([NUT])
    mask[20], mask[24] = 85, 170
    assert len(maps_of(pairs(tmp_path, mask))[0]) == 4


def test_smoothed_masks_of_more_classes_are_refused(tmp_path):
    mask = cv2.blur(np.uint8([0, 128, 255])[THREE_CLASSES], (2, 2))
    with pytest.raises(UserError, match="smoothed edges between more than two"):
        check_data(pairs(tmp_path, mask))
