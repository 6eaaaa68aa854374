import json
from dataclasses import replace
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
from hotcoco import mask as rle
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import shiftvit_mm
from shiftvit_mm.apis.export import export
from shiftvit_mm.data import prepare_data
from shiftvit_mm.data.choices import Choices
from shiftvit_mm.data.detection import TILES
from shiftvit_mm.data.formats.coco_objects import as_rle
from shiftvit_mm.data.tile_crops import CropLabelMap, CropObjects
from shiftvit_mm.data.tiles import decide_tiles
from shiftvit_mm.errors import UserError
from shiftvit_mm.evaluation.coco_metric import CocoMetric
from shiftvit_mm.export.metadata import onnx_metadata
from shiftvit_mm.tasks import task_of
from shiftvit_mm.utils.config_files import load_config

DETECTOR = "quick/mask_rcnn_shapes"


def squares(folder, side, *, size=(400, 260), count=3, as_masks=False):
    """Two images in each split, with bright squares in a row."""
    boxes = [(20 + n % 30 * (side + 8), 100 + n // 30 * 12, side, side) for n in range(count)]
    mask = np.zeros(size[::-1], np.uint8)
    for box in boxes:
        cv2.rectangle(mask, box, 1, -1)
    for split, ids in dict(train=(1, 2), val=(3, 4)).items():
        for kind, shade in [("images", 200), ("masks", 1)][: 1 + as_masks]:
            (folder / kind / split).mkdir(parents=True)
            for n in ids:
                pixels = mask * shade + n * (shade > 1)
                Image.fromarray(pixels).save(folder / kind / split / f"{n}.png")
        images = [dict(id=n, file_name=f"{n}.png", width=size[0], height=size[1]) for n in ids]
        objects = [dict(image_id=n, category_id=1, bbox=box) for n in ids for box in boxes]
        content = dict(
            images=images,
            annotations=[dict(entry, id=n) for n, entry in enumerate(objects, 1)],
            categories=[dict(id=1, name="cell")],
        )
        if not as_masks:
            (folder / "annotations").mkdir(exist_ok=True)
            (folder / "annotations" / f"instances_{split}.json").write_text(json.dumps(content))
    return folder


def prepared(name, folder, **settings):
    cfg = load_config(name, settings)
    return cfg, prepare_data(cfg, task_of(cfg).data, folder, training=True)


@pytest.mark.parametrize(
    ("side", "asked", "tile", "scale"),
    [
        (10, None, True, 1),
        (10, False, False, 0.32),
        (80, None, False, 0.32),
        (80, True, True, 0.64),
    ],
)
def test_tiles_turn_on_where_objects_would_vanish(side, asked, tile, scale, tmp_path):
    cfg, data = prepared(DETECTOR, squares(tmp_path, side), tile=asked)
    assert (data.choices.tile, data.choices.training_scale) == (tile, scale)
    assert data.summary.count("cut into tiles") == tile
    assert cfg.train_dataloader.dataset.get("tile_side") == (128 / scale if tile else None)


def test_the_image_size_decides_whether_objects_vanish(tmp_path):
    folder = squares(tmp_path, 10)
    assert not prepared(DETECTOR, folder, image_size=400)[1].choices.tile
    assert prepared(DETECTOR, folder, image_size=64)[0].train_dataloader.dataset.tile_side == 64


def test_a_public_dataset_keeps_its_recipe(tmp_path):
    cfg, data = prepared(DETECTOR, squares(tmp_path, 10))
    assert "tile" not in decide_tiles(TILES, replace(data.corpus, standard="COCO"), cfg, None)


def test_the_limit_on_detections_is_that_of_a_tile(tmp_path):
    folder = squares(tmp_path, 4, count=120)
    assert prepared(DETECTOR, folder)[1].choices.max_detections == 100
    assert prepared(DETECTOR, folder, tile=False)[1].choices.max_detections == 200


def test_a_classifier_refuses_tiles(shapes, trained):
    with pytest.raises(UserError, match="detectors and segmentors"):
        prepared("quick/classifier", shapes("classification"), tile=True)
    with pytest.raises(UserError, match="detectors and segmentors"):
        shiftvit_mm.load(trained("classification") / "last.pth", tile=True)


@pytest.mark.parametrize("scale", [0, -1, 17, float("nan"), "1", True])
def test_a_checkpoints_scale_is_checked(scale):
    with pytest.raises(UserError, match="training_scale"):
        Choices.from_dict(dict(training_scale=scale))


@given(st.integers(0, 2**16), st.booleans())
def test_a_crop_labels_just_what_it_shows(seed, is_encoded):
    np.random.seed(seed)
    image, instances = np.zeros((50, 200, 3), np.uint8), []
    for label, x in enumerate(range(0, 200, 34), 1):
        outline = [[x, 10, x + 28, 10, x, 40]]
        mask = as_rle(outline, 200, 50)
        image[rle.decode(mask) > 0] = label
        labels = dict(bbox=[x, 10, x + 28, 40], mask=mask if is_encoded else outline)
        instances.append(dict(labels, bbox_label=label, ignore_flag=0))
    crop = CropObjects(64)(dict(img=image, instances=instances))
    assert crop["img"].shape == (64, 64, 3)
    shown = {label for label in range(1, 7) if (crop["img"][..., 0] == label).sum() > 2}
    assert shown <= {part["bbox_label"] for part in crop["instances"]}
    for part in crop["instances"]:
        visible = (crop["img"][..., 0] == part["bbox_label"]).astype(np.uint8)
        x, y, width, height = cv2.boundingRect(visible)
        assert (rle.decode(as_rle(part["mask"], 64, 64)) != visible).sum() <= 2
        assert part["bbox"] == pytest.approx([x, y, x + width, y + height], abs=2)


def test_most_crops_hold_an_object_and_some_none():
    np.random.seed(0)
    image, labels = np.zeros((600, 600, 3), np.uint8), np.zeros((600, 600), np.uint8)
    labels[300:308, 100:108] = 1
    item = dict(bbox=[100, 300, 108, 308], mask=[], ignore_flag=0)
    objects = [CropObjects(32)(dict(img=image, instances=[item]))["instances"] for _ in range(60)]
    maps = [CropLabelMap(32)(dict(img=image, gt_seg_map=labels))["gt_seg_map"] for _ in range(60)]
    assert 36 < sum(map(len, objects)) < 56
    assert 36 < sum(map(np.any, maps)) < 56


def test_a_crop_zooms_out_for_a_large_object():
    np.random.seed(0)
    item = dict(bbox=[100, 100, 160, 160], mask=[], ignore_flag=0)
    loaded = dict(img=np.zeros((600, 600, 3), np.uint8), instances=[item])
    assert {len(CropObjects(32)(dict(loaded))["img"]) for _ in range(20)} == {32, 128}


def test_a_tiled_detector_scores_what_it_predicts(tmp_path, monkeypatch):
    scored, process = [], CocoMetric.process

    def watch(metric, batch, samples):
        scored.extend(sample["pred_instances"] for sample in samples)
        process(metric, batch, samples)

    monkeypatch.setattr(CocoMetric, "process", watch)
    data = squares(tmp_path / "data", 10, size=(260, 128))
    options = {"model.test_cfg.rcnn.score_thr": 0.0, "model.test_cfg.rpn.max_per_img": 5}
    run = shiftvit_mm.train(
        DETECTOR, data=data, work_dir=tmp_path / "run", iters=1, amp=False, cfg_options=options
    )
    weights = export(run.work_dir / "last.pth", tmp_path / "model.safetensors").path
    model = shiftvit_mm.load(weights)
    found = model(data / "images/val/4.png")
    assert len(found) > 5  # The most that one tile gives.
    assert np.array_equal(found.boxes, scored[-1]["bboxes"])
    assert np.array_equal(found.scores, scored[-1]["scores"])
    tiles = onnx_metadata(model, Mock())["preprocessing"]["tiles"]
    assert tiles == dict(side=128, scale=1, overlap=0.25)


def test_a_model_trained_without_tiles_sees_them_at_its_own_scale(trained):
    last = trained("segmentation") / "last.pth"
    whole, tiled = (shiftvit_mm.load(last, image_size=90, tile=tile) for tile in (None, True))
    assert (whole.tiler, tiled.tiler.side, tiled.tiler.scale) == (None, 90, 1)


def test_a_tiled_segmentor_scores_what_it_predicts(tmp_path):
    data = squares(tmp_path / "data", 4, size=(520, 150), as_masks=True)
    run = shiftvit_mm.train(
        "quick/upernet", data=data, work_dir=tmp_path / "run", iters=1, batch_size=2, amp=False
    )
    model = shiftvit_mm.load(run.work_dir / "last.pth")
    labels = np.array([result.labels for result in model.stream(data / "images/val")])
    accuracy = (labels == np.array(Image.open(data / "masks/val/3.png"))).mean()
    assert model.choices.tile
    assert run.metrics["aAcc"] == pytest.approx(100 * accuracy, abs=0.006)
    with pytest.raises(UserError, match="trained in tiles"):
        shiftvit_mm.train(run.work_dir / "config.py", resume=True, tile=False)
    with pytest.raises(UserError, match="--tta does not work in tiles"):
        shiftvit_mm.test(
            "quick/upernet", run.work_dir / "last.pth", data=data, tta=True, work_dir=tmp_path / "t"
        )
