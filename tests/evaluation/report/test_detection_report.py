import json
from pathlib import Path

import numpy as np
import pytest
from hotcoco import COCO as FastCOCO
from hotcoco import COCOeval as FastCOCOeval
from hypothesis import given, settings
from hypothesis import strategies as st
from planted import cells, detected
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from shiftvit_mm.evaluation.report.matches import ERRORS

CAT, DOG = 0, 1
NAMES = ["cat", "dog", "fox"]
LEFT, RIGHT, EMPTY = (10, 10, 40, 40), (100, 10, 100, 100), (10, 200, 30, 30)
BESIDE_LEFT = (30, 10, 40, 40)  # An IoU of a third.
# The boxes near an image's cat, and the number of such images.
PLANTED = {
    "right": ([(CAT, 0.9, LEFT)], 7),
    "class": ([(DOG, 0.8, LEFT)], 1),
    "place": ([(CAT, 0.8, BESIDE_LEFT)], 2),
    "class_and_place": ([(CAT, 0.9, LEFT), (DOG, 0.8, BESIDE_LEFT)], 3),
    "duplicate": ([(CAT, 0.9, LEFT), (CAT, 0.8, LEFT)], 4),
    "background": ([(CAT, 0.9, LEFT), (CAT, 0.95, EMPTY)], 5),
    "missed": ([], 6),
}


def test_planted_mistakes_are_counted_exactly(tmp_path):
    kinds = [kind for kind, (_, count) in PLANTED.items() for _ in range(count)]
    objects, boxes = [(0, DOG, EMPTY)], [(0, DOG, 0.99, EMPTY)]  # A crowd, which counts nowhere.
    for image, kind in enumerate(kinds):
        objects += [(image, CAT, LEFT), (image, DOG, RIGHT)]
        boxes += [(image, *box) for box in PLANTED[kind][0]]
        boxes += [(image, DOG, 0.654, RIGHT), (image, CAT, 0.2, (200, 200, 20, 20))]

    report = detected(tmp_path, NAMES, objects, boxes, len(kinds), crowds=[0])

    counts = {kind: error["count"] for kind, error in report["errors"].items()}
    assert counts == {kind: count for kind, (_, count) in PLANTED.items() if kind != "right"}
    assert report["threshold"] == dict(score=0.65, precision=47 / 62, recall=47 / 56, f1=94 / 118)
    assert cells(report) == {
        ("cat", "cat"): 19,
        ("cat", "dog"): 1,
        ("cat", None): 2 + 6,
        ("dog", "dog"): 28,
        (None, "cat"): 2 + 4 + 5,
        (None, "dog"): 3,
    }
    cat, dog, fox = report["classes"].values()
    assert (cat["support"], cat["precision"], cat["recall"]) == (28, 19 / 30, 19 / 28)
    assert (dog["support"], dog["precision"], dog["recall"]) == (28, 28 / 32, 1)
    assert (fox["support"], fox["precision"], fox["recall"]) == (0, 0, 0)
    sizes = {name: (size["support"], size["recall"]) for name, size in report["sizes"].items()}
    assert sizes == {"medium": (28, 19 / 28), "large": (28, 1)}
    assert report["weakest_classes"] == ["cat"]

    def kinds_of(examples):
        return [kinds[int(Path(example["file"]).stem)] for example in examples]

    worst = report["worst_images"]
    assert [example["errors"] for example in worst] == [{kind: 1} for kind in kinds_of(worst)]
    assert len(worst) == 21
    assert set(kinds_of(worst[:9])) == {"class", "place", "missed"}
    assert kinds_of(report["confident_mistakes"]) == ["background"] * 5 + ["class"]
    low, high = report["scores"][0]["interval"]
    assert low < report["metrics"]["coco/bbox_mAP"] == report["scores"][0]["value"] < high


@settings(max_examples=5)
@given(st.integers(0, 2**32))
def test_the_figures_are_those_of_pycocotools_and_of_tide(tmp_path_factory, seed):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("random")
    objects = [
        (int(rng.integers(4)), label % 3, rng.uniform(8, 120, 4).tolist()) for label in range(30)
    ]
    boxes = [
        (
            image,
            int(rng.integers(3)) if rng.random() < 0.3 else label,
            rng.integers(1, 32) / 32,
            (box * rng.uniform(0.7, 1.3, 4)).tolist(),
        )
        for image, label, box in objects
        for _ in range(rng.integers(4))
    ]
    report = detected(folder, NAMES, objects, boxes, images=5)

    def evaluated(dataset, evaluator, least_score):
        entries = json.loads((folder / "results.txt").read_text())
        truth = dataset(str(folder / "annotations/instances_val.json"))
        kept = truth.loadRes([entry for entry in entries if entry["score"] >= least_score])
        evaluation = evaluator(truth, kept, "bbox")
        evaluation.evaluate(), evaluation.accumulate()
        return evaluation

    threshold = report["threshold"]["score"]
    precisions = evaluated(COCO, COCOeval, 0).eval["precision"][:, :, :, 0, -1]
    recalls = evaluated(COCO, COCOeval, threshold).eval["recall"][0, :, 0, -1]
    for label, name in enumerate(NAMES):
        row, own = report["classes"][name], precisions[:, :, label]
        assert [row["ap"], row["ap50"]] == pytest.approx([own.mean(), own[0].mean()], abs=1e-12)
        assert row["recall"] == pytest.approx(recalls[label], abs=1e-12)
        assert report["precision_by_recall"]["classes"][name] == pytest.approx(own[0], abs=1e-4)
    counts = evaluated(FastCOCO, FastCOCOeval, threshold).tide_errors()["counts"]
    lost = evaluated(FastCOCO, FastCOCOeval, 0).tide_errors()["delta_ap"]
    assert report["errors"] == {
        kind: dict(count=counts[name], ap50_lost=pytest.approx(lost[name], abs=1e-12))
        for kind, name in ERRORS.items()
    }
    assert max(report["threshold_curves"]["f1"]) <= report["threshold"]["f1"] + 1e-4


@pytest.mark.parametrize("boxes", [[], [(image, CAT, 0.5, LEFT) for image in range(3)]])
def test_a_detector_that_ignores_the_images_is_called_no_better(tmp_path, boxes, capsys):
    objects = [(0, CAT, LEFT), (1, CAT, LEFT), (2, DOG, RIGHT)]
    report = detected(tmp_path, NAMES, objects, boxes, images=3)
    assert report["scores"][0]["trivial"] == pytest.approx(0.5)
    assert not report["beats_trivial_guess"]
    assert "no better than always guessing the largest class, 'cat'" in capsys.readouterr().err
