import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mmpretrain.evaluation import Accuracy, SingleLabelMetric
from planted import cells, classified, report_on
from scipy.stats import binomtest

from shiftvit_mm.evaluation.report.confusion import Confusion

NAMES = ["cat", "dog", "fox"]


def test_planted_mistakes_are_counted_exactly(tmp_path):
    wrong = [(1, 0, 0.6), (2, 1, 0.4), (1, 0, 0.99), (1, 0, 0.45)]
    right = [(0, 0, 0.9)] * 20 + [(1, 1, 0.9)] * 2 + [(2, 2, 0.9)] * 21

    report = classified(tmp_path, NAMES, wrong + right)

    assert cells(report) == {
        ("cat", "cat"): 20,
        ("dog", "cat"): 3,
        ("dog", "dog"): 2,
        ("fox", "dog"): 1,
        ("fox", "fox"): 21,
    }
    assert report["classes"]["dog"] == dict(
        support=5, predicted=3, correct=2, precision=2 / 3, recall=0.4, f1=0.5, taken_for={"cat": 3}
    )
    assert report["weakest_classes"] == ["dog", "cat"]
    assert [example["file"][-5] for example in report["confident_mistakes"]] == ["2", "0"]
    assert [example["file"][-5] for example in report["worst_images"]] == ["2", "1", "0", "3"]
    top1 = report["scores"][0]
    assert top1["interval"] == pytest.approx(binomtest(43, 47).proportion_ci(method="wilson"))
    assert (top1["trivial"], report["warning"]) == (22 / 47, None)


@pytest.mark.parametrize(("found", "words"), [(0, "does no better than"), (1, "may be chance")])
def test_a_model_that_leans_on_the_largest_class_is_exposed(tmp_path, capsys, found, words):
    outcomes = [(1, 1, 0.9)] * 95 + [(0, 0, 0.9)] * found + [(0, 1, 0.9)] * (5 - found)
    report = classified(tmp_path, NAMES, outcomes)
    assert report["metrics"] == pytest.approx(
        {"accuracy/top1": 95 + found, "accuracy/balanced": 50 + 10 * found}
    )
    assert words in report["warning"]
    assert "always guessing the largest class, 'dog'" in capsys.readouterr().err


@settings(max_examples=6)
@given(st.integers(0, 2**32))
def test_the_figures_are_mmpretrain_s_even_where_scores_tie(tmp_path_factory, seed):
    rng, names = np.random.default_rng(seed), [f"class {label}" for label in range(12)]
    scores, truth = torch.tensor(rng.integers(1, 4, (60, 12)) / 8).float(), torch.arange(60) % 11
    samples = [dict(gt_label=t[None], pred_score=s) for t, s in zip(truth, scores, strict=True)]
    folder, metric = tmp_path_factory.mktemp("ties"), Accuracy(topk=(1, 5))

    report = report_on(folder, "classification", metric, names, samples)

    top1, balanced = (100 * score["value"] for score in report["scores"])
    assert top1 == pytest.approx(report["metrics"]["accuracy/top1"])
    predicted = scores.topk(5).indices[:, 0]
    expected = SingleLabelMetric.calculate(predicted, truth, average=None, num_classes=12)
    for key, column in zip(["precision", "recall", "f1"], expected, strict=False):
        assert [100 * row[key] for row in report["classes"].values()] == pytest.approx(column)
    assert balanced == report["metrics"]["accuracy/balanced"]
    assert balanced == pytest.approx(float(expected[1][:11].mean()))


def test_two_classes_of_one_name_keep_a_row_each(tmp_path):
    report = classified(tmp_path, ["crane", "cat", "crane"], [(0, 0, 0.9), (2, 0, 0.9)])
    recalls = {name: row["recall"] for name, row in report["classes"].items()}
    assert recalls == {"crane (0)": 1, "cat": 0, "crane (2)": 0}


@pytest.mark.parametrize("with_background", [False, True])
def test_the_matrix_of_1000_classes_shows_the_largest_confusions_and_sums_the_rest(with_background):
    small = [(label, (label + 1) % 1000, 1) for label in range(1000)]
    right = [(label, label, 40) for label in range(1000)]
    background = [(5, 1000, 70), (1000, 600, 3)] * with_background
    confusion = Confusion.from_cells([*small, *right, *background, (700, 3, 9), (20, 950, 8)], 1000)

    labels, counts = confusion.excerpt()

    assert labels[:4] == [700, 3, 20, 950]
    assert labels[24:] == [-1] + [1000] * with_background
    assert (counts[0, 1], counts[2, 3], counts[0].sum()) == (9, 8, 50)
    assert counts.sum() == 41_017 + 73 * with_background
