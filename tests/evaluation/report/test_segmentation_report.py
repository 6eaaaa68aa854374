import pickle

import numpy as np
import pytest
from planted import cells, label_maps, segmented

from shiftvit_mm.evaluation.iou_metric import IoUMetric
from shiftvit_mm.evaluation.report.analysis import DRAWN_EXAMPLES
from shiftvit_mm.evaluation.report.intervals import jackknife_interval
from shiftvit_mm.evaluation.report.segmentation import SegmentationAnalyzer

NAMES = ["road", "car", "sign", "absent"]
# 60 pixels of road, 20 of car, 10 of sign and 10 without a label.
TRUTH = np.repeat([0, 1, 2, 255], [60, 20, 10, 10]).reshape(10, 10)


def guess(*runs):
    """Never see the sign. Each run is a start, an end and a label."""
    labels = np.where(TRUTH > 1, 0, TRUTH)
    for start, end, label in runs:
        labels.flat[start:end] = label
    return labels


def test_planted_mistakes_are_counted_exactly(tmp_path):
    guesses = [guess()] * 18 + [guess((60, 80, 0)), guess((0, 25, 1), (90, 100, 2))]

    report = segmented(tmp_path, NAMES, [(TRUTH, predicted) for predicted in guesses])

    assert cells(report) == {
        ("road", "road"): 1175,
        ("road", "car"): 25,
        ("car", "road"): 20,
        ("car", "car"): 380,
        ("sign", "road"): 200,
    }
    car = report["classes"]["car"]
    assert (car["precision"], car["recall"], car["iou"]) == (380 / 405, 0.95, 380 / 425)
    assert report["worst_images"][:2] == [
        dict(file="19.png", wrong_share=35 / 90),
        dict(file="18.png", wrong_share=30 / 90),
    ]
    # The signs are lost everywhere, which says nothing against their labels.
    assert report["confident_mistakes"] == [
        dict(file="18.png", truth="car", predicted="road", pixels=20)
    ]
    figures = [round(100 * score["value"], 2) for score in report["scores"]]
    figures += [round(100 * report["classes"][name]["iou"], 2) for name in NAMES[:3]]
    keys = ["mIoU", "aAcc", "mAcc", "IoU/road", "IoU/car", "IoU/sign"]
    assert dict(zip(keys, figures, strict=True)) == report["metrics"]


def test_a_model_that_paints_the_largest_class_everywhere_scores_the_trivial_guess(tmp_path):
    report = segmented(tmp_path, NAMES, [(TRUTH, np.zeros_like(TRUTH))])
    assert all(score["value"] == pytest.approx(score["trivial"]) for score in report["scores"])
    assert "no better than always guessing the largest class, 'road'" in report["warning"]


def test_what_is_kept_does_not_grow_with_the_pixels():
    def kept(zoom):
        analyzer = SegmentationAnalyzer([IoUMetric()])
        analyzer.dataset_meta = dict(classes=NAMES)
        for number in range(30):  # Each is worse than all before it.
            pair = [
                labels.astype(np.uint8).repeat(zoom, 0).repeat(zoom, 1)
                for labels in (TRUTH, guess((0, number, 1)))
            ]
            analyzer.process(None, [label_maps(number, *pair)])
        assert sum(bool(record.maps) for record in analyzer.results) <= 2 * (DRAWN_EXAMPLES + 1)
        return len(pickle.dumps(analyzer.results))

    assert kept(zoom=96) < 1.05 * kept(zoom=32)


def test_the_interval_holds_the_true_score_19_times_in_20():
    def holds(values):
        low, high = jackknife_interval(
            values.mean(), len(values), lambda subsets: [values[s].mean() for s in subsets]
        )
        return low < 0.5 < high

    draws = np.random.default_rng(0).random((1000, 70))
    assert 0.93 < np.mean([holds(values) for values in draws]) < 0.97
