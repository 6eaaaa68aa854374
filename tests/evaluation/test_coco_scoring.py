import json
import pickle

import numpy as np
import pytest
import torch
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
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from shiftvit_mm.errors import UserError
from shiftvit_mm.evaluation import score_predictions
from shiftvit_mm.evaluation.coco_scores import FIGURES, encode_masks

SIDE = 256


def random_object(rng, number, image_id, category_id, box):
    x, y, width, height = map(float, box)
    entry = annotation(number, image_id, category_id, x, y, width, height)
    del entry["segmentation"][0][:2]
    return entry | dict(area=width * height / 2, iscrowd=int(rng.random() < 0.1))


def random_case(seed):
    """Triangles of all three sizes, some of them crowds, and noisy guesses with tied scores."""
    rng = np.random.default_rng(seed)
    objects, guesses = [], []
    for number in range(1, 40):
        box = np.r_[rng.integers(0, 60, 2), rng.integers(4, 190, 2)]
        image_id, category_id = int(rng.integers(1, 5)), int(rng.choice([3, 7]))
        objects.append(random_object(rng, number, image_id, category_id, box))
        for _ in range(rng.integers(4)):
            near = np.round(box * rng.uniform(0.85, 1.15, 4))
            wrong = int(rng.integers(1, 6)), int(rng.choice([3, 7, 8]))
            guess = random_object(
                rng, 0, *(wrong if rng.random() < 0.2 else (image_id, category_id)), near
            )
            mask = coco_masks.frPyObjects(guess["segmentation"], SIDE, SIDE)[0]
            guess.update(
                score=rng.integers(16) / 16,
                segmentation=mask | dict(counts=mask["counts"].decode()),
            )
            guesses.append({k: v for k, v in guess.items() if k not in ("id", "area", "iscrowd")})
    images = [dict(id=i, file_name=f"{i}.png", width=SIDE, height=SIDE) for i in range(1, 6)]
    categories = [dict(id=7, name="a"), dict(id=8, name="c"), dict(id=3, name="b")]
    return dict(images=images, categories=categories, annotations=objects), guesses


def pycocotools_scores(annotation_file, guesses):
    truth, scores = COCO(annotation_file), {}
    for kind, unused in (("bbox", "segmentation"), ("segm", "bbox")):
        results = truth.loadRes([{k: v for k, v in g.items() if k != unused} for g in guesses])
        evaluation = COCOeval(truth, results, kind)
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
        scores |= {f"coco/{kind}_{n}": x for n, x in zip(FIGURES, evaluation.stats, strict=True)}
    return scores


def score_file(run, folder, entries):
    (folder / "results.txt").write_text(json.dumps(entries))
    return score_predictions(run.data.bind(run.cfg.test_evaluator), folder / "results.txt")


@settings(max_examples=6)
@given(st.integers(0, 2**32), st.booleans())
def test_the_metric_and_a_results_file_both_equal_pycocotools(tmp_path_factory, seed, encoded):
    root, (content, guesses) = tmp_path_factory.mktemp("coco"), random_case(seed)
    for image in content["images"]:
        save_image(root / "val" / image["file_name"], np.zeros((SIDE, SIDE), np.uint8))
    run = Run(detection_config(), write_coco(root, val=content), training=False)
    ids = run.dataset("val").metainfo["category_ids"]

    def predict(sample):
        own = [guess for guess in guesses if guess["image_id"] == sample["img_id"]]
        boxes = torch.tensor([guess["bbox"] for guess in own]).reshape(-1, 4)
        masks = [guess["segmentation"] for guess in own]
        pixels = np.array(list(map(rasterise, masks)), bool).reshape(-1, SIDE, SIDE)
        predicted = dict(
            bboxes=torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], 1),
            labels=torch.tensor([ids.index(guess["category_id"]) for guess in own]),
            scores=torch.tensor([guess["score"] for guess in own]),
            masks=masks if encoded else torch.from_numpy(pixels),
        )
        return dict(img_id=sample["img_id"], pred_instances=predicted)

    expected = pycocotools_scores(root / "annotations/instances_val.json", guesses)
    assert 0 < expected["coco/segm_mAP"] < expected["coco/bbox_mAP"] < 1
    assert run.score(predict) == pytest.approx(expected, abs=1e-12)
    assert score_file(run, root, guesses) == pytest.approx(expected, abs=1e-12)


@given(st.integers(1, 70), st.integers(1, 70), st.sampled_from([0, 0.02, 0.5, 1]))
def test_masks_are_encoded_as_pycocotools_does(height, width, density):
    masks = np.random.default_rng(0).random((3, height, width)) < density
    expected = coco_masks.encode(np.asfortranarray(masks.transpose(1, 2, 0), np.uint8))
    assert encode_masks(masks) == expected


@pytest.fixture
def run(tmp_path):
    return Run(detection_config(), write_coco(tmp_path, val=cats_and_dogs()), training=False)


@pytest.fixture
def truth():
    return [entry | dict(score=1) for entry in cats_and_dogs()["annotations"]]


def test_what_the_metric_keeps_does_not_grow_with_pixels(run):
    evaluator, sizes = run.evaluator(), []
    for margin in (0, 2000):
        result = perfect_objects(run.samples("val")[0])
        predicted = result["pred_instances"]
        predicted["masks"] = torch.nn.functional.pad(predicted["masks"], (0, margin, 0, margin))
        evaluator.process([result])
        sizes.append(len(pickle.dumps(evaluator.metrics[0].results.pop())))
    assert sizes[1] < sizes[0] + 50


def test_images_repeated_to_fill_the_last_process_count_once(run):
    results = [perfect_objects(sample) for sample in run.samples("val")]
    assert run.evaluator().offline_evaluate(results + results[:1])["coco/segm_mAP"] == 1.0


def test_no_detections_score_zero_and_nothing_is_printed(tmp_path, run, capfd):
    scores = score_file(run, tmp_path, [])
    assert (scores["coco/bbox_mAP"], scores["coco/segm_mAP"]) == (0, 0)
    assert "Average Precision" not in capfd.readouterr().out


@pytest.mark.parametrize(("absent", "has_masks"), [("segmentation", False), ("bbox", True)])
def test_boxes_alone_and_masks_alone_are_scored(tmp_path, run, truth, absent, has_masks):
    scores = score_file(run, tmp_path, [{k: v for k, v in e.items() if k != absent} for e in truth])
    assert (scores["coco/bbox_mAP"], scores.get("coco/segm_mAP")) == (1, 1 if has_masks else None)


def test_file_and_class_names_count_before_ids(tmp_path, run, truth):
    for entry in truth:
        name = ["cat", "dog"][entry["category_id"] - 1]
        entry.update(file_name=f"{entry['image_id']}.jpg", image_id=1, category_name=name)
        entry["category_id"] = 1
    assert score_file(run, tmp_path, truth)["coco/segm_mAP"] == 1


def test_only_the_held_out_images_of_a_lone_split_are_scored(tmp_path, truth):
    run = Run(detection_config(), write_coco(tmp_path, train=cats_and_dogs()), training=False)
    assert score_file(run, tmp_path, truth)["coco/bbox_mAP"] == 1


def test_a_results_file_is_scored_without_the_images(tmp_path, truth):
    (tmp_path / "val.json").write_text(json.dumps(cats_and_dogs()))
    run = Run(detection_config(), tmp_path, training=False, needs_images=False)
    assert score_file(run, tmp_path, truth)["coco/segm_mAP"] == 1
    with pytest.raises(UserError, match="no images"):
        Run(detection_config(), tmp_path, training=False)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (dict(image_id=9), "no image id 9"),
        (dict(file_name="other.jpg"), "0 validation images are called 'other.jpg'"),
        (dict(category_id=0), "category id 0"),
        (dict(category_name="Cat"), "spelt 'cat'"),
        (dict(score=float("nan")), "finite score"),
        (dict(segmentation=dict(size=[WIDTH, HEIGHT], counts="0")), "another size"),
    ],
)
def test_an_entry_that_does_not_fit_the_data_is_refused(tmp_path, run, truth, change, message):
    truth[1].update(change)
    with pytest.raises(UserError, match=f"Entry 2 .*{message}"):
        score_file(run, tmp_path, truth)
