"""What the data decides, and that it stays with the model."""

import numpy as np
import pytest
import tifffile
import torch
from data_builders import (
    TASK_NAMES,
    Run,
    annotation,
    cats_and_dogs,
    classification_config,
    save_image,
    stripes,
    write_classes,
    write_coco,
    write_masks,
)
from inference import untrained
from PIL import Image

import shiftvit_mm
from shiftvit_mm.apis.check_data import check_data
from shiftvit_mm.apis.export import export
from shiftvit_mm.checkpoint.format import read_checkpoint
from shiftvit_mm.data import corpus
from shiftvit_mm.data.choices import Choices
from shiftvit_mm.data.images import UnreadableImageError
from shiftvit_mm.data.mirroring import mirrored_classes
from shiftvit_mm.errors import UserError
from shiftvit_mm.evaluation import score_predictions
from shiftvit_mm.export.graph import BackboneGraph
from shiftvit_mm.export.metadata import onnx_metadata
from shiftvit_mm.utils.config import steps_named
from shiftvit_mm.utils.config_files import load_config
from shiftvit_mm.utils.files import write_json

LEVELS = stripes(0, 51, 204, 255)


def write_tiffs(root, values, splits=("train", "val"), **options):
    for split in splits:
        for number, name in enumerate(["a/0.tif", "a/1.tif", "b/0.tif", "b/1.tif"]):
            (root / split / name).parent.mkdir(parents=True, exist_ok=True)
            shifted = np.roll(values, number + 4 * (split == "val"), axis=1)
            tifffile.imwrite(root / split / name, shifted, **options)
    return root


def said(run, words):
    return sum(words in line for line in run.data.summary.splitlines()) == 1


@pytest.mark.parametrize(("dtype", "low", "step"), [("uint16", 1050, 2), ("float32", 20, 0.125)])
def test_the_range_is_measured_on_the_training_images(tmp_path, dtype, low, step):
    write_tiffs(tmp_path, low + LEVELS.astype(dtype) * step, ["train"])
    write_tiffs(tmp_path, low + LEVELS.clip(51, 204).astype(dtype) * step, ["val"])
    run = Run(classification_config(), tmp_path)
    assert said(run, f"values from {low} to {low + 255 * step:g}")
    np.testing.assert_array_equal(run.samples("train")[0]["img"], np.dstack([LEVELS] * 3))
    assert np.unique(run.samples("val")[0]["img"]).tolist() == [51, 204]


def test_8_bit_images_among_deeper_ones_stay_as_they_are(tmp_path):
    write_tiffs(tmp_path, 1000 + LEVELS.astype(np.uint16))
    save_image(tmp_path / "train/b/last.png", LEVELS // 2)
    first, *_, last = Run(classification_config(), tmp_path).samples("train")
    assert (first["img"].max(), last["img"].max()) == (255, 127)


@pytest.mark.parametrize("count", [4, 6])
def test_more_than_three_bands_need_a_choice(tmp_path, count):
    values = np.random.default_rng(0).integers(0, 256, (32, 48, count), np.uint8)
    extra = ["unassalpha"] + ["unspecified"] * (count - 4)
    write_tiffs(tmp_path / "d", values, photometric="rgb", extrasamples=extra)
    with pytest.raises(UserError, match=rf"0\.tif has {count} bands.*--bands"):
        check_data(tmp_path / "d")
    with pytest.raises(UserError, match="reads bands 1 2 7"):
        check_data(tmp_path / "d", bands=[1, 2, 7])
    with pytest.raises(UserError, match="three band numbers, counted from 1"):
        check_data(tmp_path / "d", bands=[0, 1, 2])
    assert "Bands 4, 1 and 2" in str(check_data(tmp_path / "d", bands=[4, 1, 2])["notes"])
    cfg = classification_config()
    cfg.bands = [4, 1, 2]
    image = Run(cfg, tmp_path / "d").samples("train")[0]["img"]
    np.testing.assert_array_equal(image, values[..., [1, 0, 3]])


def test_bands_are_picked_from_plain_photos_too(tmp_path):
    for number, name in enumerate(["a/0.png", "a/1.png", "b/0.png", "b/1.png"]):
        save_image(tmp_path / name, np.dstack([LEVELS, LEVELS // 2, LEVELS // 3 + number]))
    cfg = classification_config()
    cfg.bands = [2, 2, 2]
    assert (Run(cfg, tmp_path).samples("train")[0]["img"] == LEVELS[..., None] // 2).all()


def test_gifs_are_a_class_and_a_strip_is_named(tmp_path):
    write_classes(tmp_path, "ab")
    for number in range(2):
        save_image(tmp_path / f"c/{number}.gif", LEVELS + number)
    save_image(tmp_path / "a/strip.png", np.zeros((4, 3000), np.uint8))
    report = check_data(tmp_path)
    assert (report["classes"], sum(report["images"].values())) == (["a", "b", "c"], 6)
    assert report["dropped"][0]["examples"] == [f"{tmp_path}/a/strip.png (3000x4)"]


@pytest.fixture
def damaged(tmp_path):
    for split in ("train", "val"):
        write_classes(tmp_path / split, "ab")
        path = save_image(tmp_path / split / "b/damaged.png")
        path.write_bytes(path.read_bytes()[:800] + bytes(1600) + path.read_bytes()[2400:])
    return tmp_path


def test_damage_in_the_middle_is_named_in_training_and_dropped_from_validation(damaged):
    run = Run(classification_config(), damaged)
    assert run.count("dropped", "cannot be read") == 1
    assert not any("damaged.png" in sample["img_path"] for sample in run.samples("val"))
    with pytest.raises(UnreadableImageError) as caught:
        run.samples("train")
    assert caught.value.path == f"{damaged}/train/b/damaged.png"


def test_a_validation_split_too_large_to_decode_survives_damage(damaged, monkeypatch):
    monkeypatch.setattr(corpus, "_MOST_PIXELS_DECODED", 0)
    with pytest.warns(UserWarning, match=r"damaged\.png .* scored as a blank"):
        assert (Run(classification_config(), damaged).samples("val")[-1]["img"] == 128).all()


def test_the_model_keeps_its_bands_and_range_wherever_it_goes(tmp_path):
    levels = np.dstack([LEVELS, LEVELS[:, ::-1], LEVELS // 3, LEVELS, 255 - LEVELS])
    values, work_dir = 1000 + levels.astype(np.uint16), tmp_path / "run"
    data = write_tiffs(tmp_path / "data", values, planarconfig="contig")
    options = dict(work_dir=work_dir, batch_size=4, amp=False)
    shiftvit_mm.train("quick/classifier", data=data, bands=[5, 3, 1], iters=1, **options)
    # Brighter images join, so that a second measurement would show.
    brighter = write_tiffs(
        tmp_path / "more", 1050 + levels.astype(np.uint16) * 2, planarconfig="contig"
    )
    for path in brighter.rglob("*.tif*"):
        path.rename(data / path.relative_to(brighter).with_stem(f"more{path.stem}"))
    shiftvit_mm.train(
        "quick/classifier", data=data, bands=[5, 3, 1], iters=2, resume=True, **options
    )

    meta = read_checkpoint(work_dir / "last.pth").meta
    assert (meta["step"], meta["dataset_meta"]["choices"]["intensity_range"]) == (2, (1000, 1255))
    from_config = Run(load_config(work_dir / "config.py"), None)
    tested = Run(load_config("quick/classifier"), data, training=False, **meta["dataset_meta"])
    for run in from_config, tested:
        assert [sample["inputs"].min() for sample in run.samples("test")] == [0, 0, 50, 50] * 2
    model = shiftvit_mm.load(export(work_dir / "last.pth", tmp_path / "a.safetensors").path)
    np.testing.assert_array_equal(model(values).image, levels[..., [4, 2, 0]])
    assert model(data / "val/a/more0.tif").image.min() == 50
    stated = onnx_metadata(model, BackboneGraph(model.model))["preprocessing"]
    assert (stated["bands"], stated["intensity_range"]) == ((5, 3, 1), (1000, 1255))
    for other, message in [(levels, "8-bit pixels"), (values[..., :3], "bands 5 3 1 of 5")]:
        with pytest.raises(UserError, match=message):
            model(other)


def test_data_of_another_depth_than_the_checkpoints_is_not_scored(tmp_path):
    deep = write_tiffs(tmp_path / "deep", 1000 + LEVELS.astype(np.uint16))
    with pytest.raises(UserError, match=r"from 1000 to 1255, but .* 8-bit"):
        Run(classification_config(), deep, training=False, classes=["a", "b"])
    choices = dict(intensity_range=[1000, 1255], pixel_types=["integer"])
    with pytest.raises(UserError, match=r"0\.jpg has 8-bit pixels"):
        photos = write_classes(tmp_path / "photos/val", "ab")
        Run(classification_config(), photos, training=False, choices=choices)


@pytest.mark.parametrize(
    "choices",
    [
        "bands",
        dict(bands=[1, 2, -1]),
        dict(bands="123"),
        dict(intensity_range=[5, 5]),
        dict(intensity_range=[0, float("nan")]),
        dict(intensity_range=[0, 10**400]),
        dict(pixel_types=[["uint8"]]),
        dict(max_detections=10**9),
        dict(flip="no"),
        dict(colour=1),
    ],
)
def test_a_checkpoints_choices_are_not_trusted(choices):
    with pytest.raises(UserError, match="The checkpoint"):
        Choices.from_meta(dict(dataset_meta=dict(choices=choices)))


@pytest.mark.parametrize(
    ("names", "are_mirrored"),
    [
        ("turn_left,stop,turn_right", True),
        ("LeftHand,RightHand", True),
        ("leftarm,rightarm", True),
        ("Kidney (L),Kidney (R)", True),
        ("lungL,lungR", True),
        ("clockwise,counter-clockwise", True),
        ("左転,右転", True),
        ("left_hand,right_foot", False),
        ("bright,light,lane,rane", False),
        ("left_1,left_2", False),
    ],
)
def test_classes_that_differ_by_side(names, are_mirrored):
    assert bool(mirrored_classes(names.split(","))) == are_mirrored


def sided_data(root, task):
    if task == "classification":
        return write_classes(root, ["turn_left", "turn_right"])
    if task == "segmentation":
        return write_masks(root, [stripes(0, 1, 2)], ["background", "left eye", "right eye"])
    content = cats_and_dogs() | dict(categories=[dict(id=1, name="L"), dict(id=2, name="R")])
    return write_coco(root, train=content, val=content)


def flip_chances(part):
    return [step["prob"] for step in steps_named("RandomFlip", part)]


@pytest.mark.parametrize("task", TASK_NAMES)
def test_sided_classes_are_not_mirrored_unless_asked(task, tmp_path):
    run = Run(untrained.config(task), sided_data(tmp_path, task))
    assert said(run, "never mirrored: it would swap")
    assert flip_chances(run.cfg.train_dataloader) == [0]
    assert flip_chances(run.cfg.get("tta_pipeline")) == [0] * (task == "segmentation")
    assert not any(sample["data_samples"].flip for sample in run.samples("train"))
    asked = Run(untrained.config(task, dict(flip=True)), tmp_path)
    assert flip_chances(asked.cfg.train_dataloader) == [0.5]


def test_flips_are_removed_added_or_refused_as_asked(tmp_path):
    write_classes(tmp_path, "ab")
    cfg = untrained.config("classification", dict(flip=False))
    assert flip_chances(Run(cfg, tmp_path).cfg.train_dataloader) == [0]
    cfg = untrained.config("classification", dict(flip=True))
    del cfg.train_dataloader.dataset.pipeline[3]
    assert Run(cfg, tmp_path).cfg.train_dataloader.dataset.pipeline[-2]["type"] == "RandomFlip"
    cfg = classification_config()
    cfg.flip = True
    with pytest.raises(UserError, match="Add a RandomFlip"):
        Run(cfg, tmp_path)


@pytest.mark.parametrize("config", ["quick/classifier", "shift_t_imagenet"])
def test_a_classifier_sees_the_edge_of_own_images(tmp_path, config):
    chipped = np.zeros((72, 128), np.uint8)
    chipped[:, :8] = 255
    for number, name in enumerate(["a/0.png", "a/1.png", "b/0.png", "b/1.png"]):
        save_image(tmp_path / name, chipped | number)
    run = Run(load_config(config), tmp_path)
    assert said(run, "sees the whole image")
    assert all((sample["inputs"][..., 0] == 255).all() for sample in run.samples("val"))
    assert "Crop" not in str(run.cfg.train_dataloader.dataset.pipeline)
    older = Run(load_config(config), tmp_path, training=False, classes=["a", "b"])
    assert older.samples("test")[0]["inputs"].max() < 9


def test_imagenet_and_square_images_keep_their_training_crops(tmp_path):
    stock = load_config("shift_t_imagenet")
    run = Run(load_config(stock), write_classes(tmp_path / "a", ["n01440764", "n03028079"]))
    for loader in ("train_dataloader", "val_dataloader"):
        assert run.cfg[loader].dataset.pipeline == stock[loader].dataset.pipeline
    for number, name in enumerate(["a/0.png", "a/1.png", "b/0.png", "b/1.png"]):
        save_image(tmp_path / "b" / name, Image.new("L", (32, 32), number))
    run = Run(untrained.config("classification"), tmp_path / "b")
    assert steps_named("RandomCrop", run.cfg.train_dataloader)[0]["padding"] == 4


def test_a_resumed_run_that_cropped_goes_on_cropping(tmp_path):
    stock = untrained.config("classification")
    run = Run(load_config(stock), write_classes(tmp_path / "d", ["left", "right"]))
    checkpoint = read_checkpoint(untrained.save(stock, tmp_path / "a.pth"))
    assert not run.data.is_as_resumed(run.cfg, checkpoint)
    run = Run(load_config(stock), tmp_path / "d", choices={})
    for loader in ("train_dataloader", "val_dataloader"):
        assert run.cfg[loader].dataset.pipeline == stock[loader].dataset.pipeline
    assert "whole image" not in str(run.data.report["notes"])


def test_both_limits_on_detections_follow_crowded_images(tmp_path):
    content = cats_and_dogs(1)
    corners = [(2 * x, 2 * y) for x in range(20) for y in range(15)]
    content["annotations"] = [annotation(n, 1, 1, *at, 2, 2) for n, at in enumerate(corners)]
    save_image(tmp_path / "d/val/1.jpg", LEVELS)
    run = Run(untrained.config("detection"), write_coco(tmp_path / "d", train=content, val=content))
    assert said(run, "limit on detections is 500")
    assert said(run, "metric scores up to 500")
    limits = run.cfg.model.test_cfg
    assert (limits.rcnn.max_per_img, limits.rpn.max_per_img) == (500, 1000)
    write_json(tmp_path / "r.json", [dict(entry, score=0.9) for entry in content["annotations"]])
    scores = score_predictions(run.data.bind(run.cfg.test_evaluator), tmp_path / "r.json")
    assert scores["coco/bbox_mAP"] == scores["coco/segm_mAP"] == scores["coco/bbox_AR_500"] == 1

    stored = untrained.content(untrained.config("detection"))
    stored["meta"]["dataset_meta"]["choices"] = run.dataset("train").metainfo["choices"]
    torch.save(stored, tmp_path / "a.pth")
    model = shiftvit_mm.load(tmp_path / "a.pth")
    assert len(model(untrained.photo())) > 100
    assert onnx_metadata(model, BackboneGraph(model.model))["max_detections"] == 500


@pytest.mark.parametrize(("name", "category_id"), [("cats", 1), ("cats", 99), ("Cat", 99)])
def test_a_misspelt_class_in_a_results_file_is_refused(tmp_path, name, category_id):
    content = cats_and_dogs()
    run = Run(
        untrained.config("detection"), write_coco(tmp_path / "d", val=content), training=False
    )
    entries = [dict(entry, score=0.9) for entry in content["annotations"]]
    slip = dict(entries[0], category_name=name, category_id=category_id)
    write_json(tmp_path / "r.json", [*entries, slip])
    with pytest.raises(UserError, match=f"'{name}' is spelt 'cat'"):
        score_predictions(run.data.bind(run.cfg.test_evaluator), tmp_path / "r.json")
