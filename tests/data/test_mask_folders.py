import numpy as np
import pytest
from data_builders import (
    Run,
    mask_prediction,
    save_image,
    segmentation_config,
    stripes,
    write_masks,
)
from PIL import Image

from shiftvit_mm.apis.check_data import check_data
from shiftvit_mm.errors import UserError

NAMES = ["ground", "cat", "dog"]
BLACK, RED, BLUE = (0, 0, 0), (255, 0, 0), (0, 0, 255)
VOC_COLOURS = (BLACK, (128, 0, 0), (0, 128, 0))


def run_on(root, masks, listed=None, **options):
    return Run(segmentation_config(), write_masks(root, masks, listed), **options)


def with_palette(indices, colours):
    image = Image.fromarray(stripes(*indices))
    image.putpalette([channel for colour in colours for channel in colour])
    return image


def assert_labels(run, *labels):
    for sample in run.samples("val"):
        np.testing.assert_array_equal(sample["gt_seg_map"], stripes(*labels))


@pytest.mark.parametrize("classes", [None, ["crack"], ["wall", "crack"]])
def test_masks_of_0_and_255_are_two_classes(tmp_path, classes):
    run = run_on(tmp_path, [stripes(0, 255)], classes)
    assert len(run.data.classes) == run.cfg.model.auxiliary_head.num_classes == 2
    assert run.score(mask_prediction)["mIoU"] == 100
    assert run.score(lambda sample: mask_prediction(sample, 0))["mIoU"] == 25


@pytest.mark.parametrize("classes", [None, NAMES])
def test_class_0_is_kept_and_255_is_unlabelled(tmp_path, classes):
    run = run_on(tmp_path, [stripes(0, 1, 2, 255)], classes)
    assert len(run.data.classes) == 3
    assert_labels(run, 0, 1, 2, 255)


def test_only_ade20k_drops_label_0_and_any_part_keeps_its_classes(tmp_path):
    write_masks(tmp_path, [stripes(0, 1, 150)], stem="ADE_val_{:08}")
    run = Run(segmentation_config(), tmp_path)
    assert (len(run.data.classes), run.data.classes[0]) == (150, "wall")
    assert_labels(run, 255, 0, 149)


@pytest.mark.parametrize(
    ("masks", "classes"),
    [
        ([with_palette((0, 1, 2), (RED, BLUE, BLACK))], NAMES),
        ([stripes(0, 1, 2, dtype=np.uint16)], NAMES),
        ([stripes(0, 1000, 4000, dtype=np.uint16)], None),
        ([stripes(0, 128, 255)], None),
        ([stripes(3, 128, 255)], ["3 ground", "128 cat", "255 dog"]),
        ([stripes((0, 0, 0), (1, 1, 1), (2, 2, 2))], NAMES),
        ([stripes(*VOC_COLOURS)], NAMES),
        ([stripes(BLACK, BLUE, RED)], None),
        ([stripes(BLACK, RED, BLUE)], ["ground 0 0 0", "cat 255 0 0", "dog 0,0,255"]),
        (
            [stripes((0, 0, 0, 255), (*RED, 255), (*BLUE, 255))],
            ["0 0 0 a", "255 0 0 b", "0 0 255 c"],
        ),
        (
            [stripes(BLACK, RED, BLUE)],
            ["# label:color_rgb", "a:0,0,0::", "b:255,0,0::", "c:0,0,255::"],
        ),
        ([with_palette((0, 1, 2), VOC_COLOURS), with_palette((2, 1, 0), VOC_COLOURS[::-1])], NAMES),
    ],
)
def test_palette_colour_and_16_bit_masks_are_read(tmp_path, masks, classes):
    run = run_on(tmp_path, masks, classes)
    assert len(run.data.classes) == 3
    assert_labels(run, 0, 1, 2)


@pytest.mark.parametrize(
    ("mask", "culprit"),
    [
        (stripes(0, 3), "the label 3"),
        (stripes(0, 257, dtype=np.uint16), "the label 257"),
        (stripes(BLACK, (1, 2, 3)), r"the colour \(1, 2, 3\)"),
    ],
)
def test_an_unknown_label_or_colour_is_refused_with_its_file(tmp_path, mask, culprit):
    with pytest.raises(UserError, match=rf"train/1\.png has {culprit}"):
        run_on(tmp_path, [stripes(0), mask], NAMES)


def test_255_that_may_be_a_class_is_reported_or_refused(tmp_path):
    mixed = run_on(tmp_path / "mixed", [stripes(0, 1), stripes(0, 255)])
    assert mixed.count("noted", "only 0 and 255") == 2
    with pytest.raises(UserError, match="no class but 'ground'"):
        run_on(tmp_path / "empty", [stripes(0, 255)], NAMES)


def test_smoothed_and_jpeg_masks_are_refused(tmp_path):
    ramp = np.arange(32 * 48).reshape(32, 48).astype(np.uint8)
    with pytest.raises(UserError, match="256 different values"):
        run_on(tmp_path / "smooth", [ramp])
    save_image(tmp_path / "images/a.jpg")
    save_image(tmp_path / "masks/a.jpg", stripes(0, 255))
    with pytest.raises(UserError, match="is a JPEG"):
        check_data(tmp_path)


def test_files_are_paired_in_any_spelling_and_the_unpaired_are_listed(tmp_path):
    pairs = {"a.jpg": "a.png", "b.JPG": "b.JPG.png", "c.png": "c.PNG", "d.bmp": "d_mask.png"}
    for label, (image, mask) in enumerate({**pairs, "lone.jpg": "spare.png"}.items()):
        save_image(tmp_path / "val/image" / image)
        save_image(tmp_path / "val/label" / mask, stripes(label))
    run = Run(segmentation_config(), tmp_path, training=False)
    assert [sample["gt_seg_map"][0, 0] for sample in run.samples("test")] == [0, 1, 2, 3]
    examples = [found["examples"] for found in run.data.report["dropped"]]
    assert examples == [[f"{tmp_path}/val/image/lone.jpg"], [f"{tmp_path}/val/label/spare.png"]]


def test_one_mask_for_two_images_is_refused(tmp_path):
    save_image(write_masks(tmp_path, [stripes(0, 1)]) / "images/train/0.png")
    with pytest.raises(UserError, match=r"could be the mask of 0\.jpg or of 0\.png"):
        check_data(tmp_path)


def test_voc_is_split_by_its_lists(tmp_path):
    root = tmp_path / "VOCdevkit/VOC2012"
    names = [f"2008_00000{number}" for number in range(4)]
    for name in names:
        save_image(root / f"JPEGImages/{name}.jpg")
        save_image(root / f"SegmentationClass/{name}.png", with_palette((0, 2), VOC_COLOURS))
    (lists := root / "ImageSets/Segmentation").mkdir(parents=True)
    for split, listed in dict(train=names[:2], val=names[2:3], trainval=names[:3]).items():
        (lists / f"{split}.txt").write_text("\r\n".join(listed))
    report = check_data(tmp_path)
    assert (report["images"], len(report["classes"])) == (dict(train=2, val=1), 21)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_class_list_saved_by_windows_gives_the_same_classes(tmp_path, encoding):
    write_masks(tmp_path, [stripes(0, 1, 2)])
    (tmp_path / "classes.txt").write_bytes("ground \r\nchat noir\r\nélan\r\n\r\n".encode(encoding))
    assert check_data(tmp_path)["classes"] == ["ground", "chat noir", "élan"]


def test_a_checkpoint_s_classes_are_matched_by_name_or_name_bare_labels(tmp_path):
    named = run_on(tmp_path / "a", [stripes(0, 1, 2)], NAMES, training=False, classes=NAMES[::-1])
    assert_labels(named, 2, 1, 0)
    assert_labels(run_on(tmp_path / "b", [stripes(0, 2)], training=False, classes=NAMES), 0, 2)
    with pytest.raises(UserError, match="model lacks: '3'"):
        run_on(tmp_path / "c", [stripes(0, 3)], training=False, classes=NAMES)


def test_a_lone_validation_split_is_scored_whole_unless_it_was_trained_on(tmp_path):
    write_masks(tmp_path, [stripes(0, 1)] * 5, splits=["validation"])
    trained = Run(segmentation_config(), tmp_path)
    held_out = [trained.data.corpus.held_out_digest]  # As format 1 recorded it.
    sizes = [
        len(Run(segmentation_config(), tmp_path, training=False, held_out=mark).dataset("test"))
        for mark in (None, ["another folder's"], held_out)
    ]
    assert (len(trained.dataset("train")), sizes) == (4, [5, 5, 1])


def test_classwise_gives_each_class_its_iou(tmp_path):
    cfg = segmentation_config()
    cfg.val_evaluator.classwise = True
    scores = Run(cfg, write_masks(tmp_path, [stripes(0, 1, 2)], NAMES)).score(mask_prediction)
    assert [score for key, score in scores.items() if key.endswith("/cat")] == [100]
