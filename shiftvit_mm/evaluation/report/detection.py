"""Where a detector is wrong."""

from typing import Any, cast

import numpy as np
from hotcoco import COCOeval

from ...data.classes import palette_for
from ..coco_metric import CocoMetric, ScoredDetections
from ..coco_scores import Detections
from .analysis import Analysis, Score
from .analyzer import Analyzer, NoReportError, distinct_names
from .confusion import ratio
from .detection_examples import ERROR_NAMES, Gallery
from .intervals import jackknife_interval
from .matches import BACKGROUND_IOU, ERRORS, MATCH_IOU, RIGHT, Matches, read_matches
from .sentences import percent, quoted

# COCO's sizes: the suffix of each one's AP, and its least and greatest area.
_SIZES = {"small": ("s", 0, 32**2), "medium": ("m", 32**2, 96**2), "large": ("l", 96**2, np.inf)}
_FURTHER_SCORES = {"bbox_mAP_50": "box AP50", "segm_mAP": "mask AP"}
_CURVE_POINTS = 101


class DetectionAnalyzer(Analyzer):
    """Explains our `CocoMetric`, from the boxes that the metric itself scored last."""

    def explains(self, metric: Any) -> bool:
        return isinstance(metric, CocoMetric) and "bbox" in metric.kinds

    def analyze_records(self, records: list[None]) -> Analysis:
        scored: ScoredDetections = self.metric.scored
        names, figures = distinct_names(scored.classes), scored.figures
        if figures["bbox_mAP"] < 0:
            raise NoReportError("the validation images have no objects")
        evaluation = scored.scorer.evaluate_boxes(scored.detections)
        every_match = read_matches(scored, evaluation)
        threshold = _best_threshold(every_match.predictions, len(every_match.objects))
        matches = every_match.above(threshold["score"])
        confusion = matches.confusion(len(names))
        largest = int(confusion.support.argmax())
        # IoU thresholds x recalls x classes, and -1 for a class without objects.
        precisions = cast(dict, evaluation.eval)["precision"][:, :, : len(names), 0, 0]
        present = np.flatnonzero(confusion.support)
        columns = {"ap": scored.by_class["bbox"], "ap50": dict(enumerate(precisions[0].mean(0)))}
        if "segm" in scored.by_class:
            columns["mask_ap"] = scored.by_class["segm"]
        headings = {"ap": "box AP", "ap50": "box AP50", "mask_ap": "mask AP"}
        errors = _errors(evaluation, matches)
        gallery = Gallery(matches, scored.samples, names)
        return Analysis(
            template="detection.html",
            images=len(scored.samples),
            unit="objects",
            scores=[
                Score(
                    name="box AP",
                    value=figures["bbox_mAP"],
                    interval=_interval(evaluation, figures["bbox_mAP"], len(scored.samples)),
                    trivial=_trivial_ap(scored, matches.objects, largest),
                ),
                *(
                    Score(name=name, value=figures[key], interval=None, trivial=None)
                    for key, name in _FURTHER_SCORES.items()
                    if key in figures
                ),
            ],
            trivial_guess="always guessing the largest class, "
            f"{quoted(names[largest])}, in its usual place",
            remarks=_remarks(scored, threshold, errors),
            classes=confusion.rows(
                names,
                **{
                    key: [max(0.0, column.get(label, 0.0)) for label in range(len(names))]
                    for key, column in columns.items()
                },
            ),
            class_scores={key: headings[key] for key in columns},
            colours=self._colours(scored),
            confusion=confusion.cells(),
            worst_images=gallery.worst_images(),
            confident_mistakes=gallery.confident_mistakes(),
            details=dict(
                threshold=threshold,
                errors=errors,
                sizes=_sizes(figures, matches.objects),
                threshold_curves=_threshold_curves(every_match),
                precision_by_recall={
                    "recall": _rounded(np.array(evaluation.params.rec_thrs)),
                    "mean_50": _rounded(precisions[0][:, present].mean(1)),
                    "mean_75": _rounded(precisions[5][:, present].mean(1)),
                    "classes": {names[k]: _rounded(precisions[0, :, k]) for k in present},
                },
            ),
        )

    def _colours(self, scored: ScoredDetections) -> list[list[int]]:
        """The model's colours, as `predict` draws them: its classes may be in another order."""
        model_classes = (self.dataset_meta or {}).get("classes", ())
        by_name = dict(zip(model_classes, self.colours(len(model_classes)), strict=True))
        own = palette_for(self.metric.corpus, scored.classes)
        return [
            by_name.get(name, list(colour))
            for name, colour in zip(scored.classes, own, strict=True)
        ]


def _at_thresholds(predictions: np.ndarray, objects: int, at: np.ndarray) -> dict[str, np.ndarray]:
    """The figures of all classes together, for the boxes with at least each score."""
    scores = np.sort(predictions["score"])
    right_scores = np.sort(predictions["score"][predictions["target"] >= 0])
    kept, right = (len(part) - np.searchsorted(part, at) for part in (scores, right_scores))
    return dict(
        score=at,
        precision=ratio(right, kept),
        recall=ratio(right, objects),
        f1=ratio(2 * right, kept + objects),
    )


def _best_threshold(predictions: np.ndarray, objects: int) -> dict[str, float]:
    """The threshold with the best F1, in as few digits as keep the same boxes."""
    scores = np.unique(predictions["score"])
    figures = _at_thresholds(predictions, objects, scores if len(scores) else np.zeros(1))
    best = int(figures["f1"].argmax())
    chosen = {key: float(values[best]) for key, values in figures.items()}
    next_lower = scores[best - 1] if best else -np.inf
    shorter = (float(np.floor(chosen["score"] * 10**digits) / 10**digits) for digits in range(2, 9))
    fitting = (score for score in shorter if next_lower < score <= chosen["score"])
    return chosen | {"score": next(fitting, chosen["score"])}


def _threshold_curves(matches: Matches) -> dict[str, list[float]]:
    scores = matches.predictions["score"]
    at = np.linspace(scores.min(initial=0), scores.max(initial=0), _CURVE_POINTS)
    figures = _at_thresholds(matches.predictions, len(matches.objects), at)
    return {key: _rounded(values) for key, values in figures.items()}


def _errors(evaluation: COCOeval, matches: Matches) -> dict[str, dict[str, float]]:
    lost = evaluation.tide_errors(MATCH_IOU, BACKGROUND_IOU)["delta_ap"]
    kinds = np.r_[matches.predictions["kind"], matches.objects["kind"]]
    return {
        kind: {"count": int((kinds == kind).sum()), "ap50_lost": lost[tide_name]}
        for kind, tide_name in ERRORS.items()
    }


def _sizes(figures: dict[str, float], objects: np.ndarray) -> dict[str, dict[str, Any]]:
    sizes = {}
    for name, (suffix, least, greatest) in _SIZES.items():
        kinds = objects["kind"][(objects["area"] >= least) & (objects["area"] <= greatest)]
        if len(kinds):
            sizes[name] = dict(
                support=len(kinds),
                recall=float((kinds == RIGHT).mean()),
                ap=figures[f"bbox_mAP_{suffix}"],
            )
    return sizes


def _interval(evaluation: COCOeval, ap: float, images: int) -> list[float] | None:
    def score_subsets(subsets: list[np.ndarray]) -> list[float]:
        slices = {str(number): (subset + 1).tolist() for number, subset in enumerate(subsets)}
        results = evaluation.slice_by(slices)
        return [results[name]["AP"] for name in slices]

    return jackknife_interval(ap, images, score_subsets)


def _trivial_ap(scored: ScoredDetections, objects: np.ndarray, label: int) -> float:
    """Put one box of the class in every image, at the median of its boxes relative to the image."""
    sides = np.array([(s.width, s.height) * 2 for s in scored.samples], float)
    own = objects[objects["label"] == label]
    usual = np.median(own["box"] / sides[own["image"]], axis=0)
    guesses = {
        image: Detections(np.array([label]), np.ones(1), box[None])
        for image, box in enumerate(usual * sides)
    }
    return scored.scorer.score(guesses, "bbox").figures["bbox_mAP"]


def _remarks(
    scored: ScoredDetections, threshold: dict[str, float], errors: dict[str, dict[str, float]]
) -> list[str]:
    remarks = ["No box matches an object, at any score."]
    if threshold["f1"]:
        remarks = [
            f"A score threshold of {threshold['score']} gives the best F1: it finds "
            f"{percent(threshold['recall'])} of the objects, and {percent(threshold['precision'])} "
            "of its boxes are right."
        ]
    costliest = max(errors, key=lambda kind: errors[kind]["ap50_lost"])
    if (points := round(100 * errors[costliest]["ap50_lost"], 1)) > 0:
        remarks.append(
            f"The costliest kind of error is {ERROR_NAMES[costliest]!r}: without it, AP50 would be "
            f"{points} points higher."
        )
    foreign = sum(int((d.labels >= len(scored.classes)).sum()) for d in scored.detections.values())
    if foreign:
        remarks.append(f"Boxes of classes that the data lacks are left out ({foreign:,}).")
    return remarks


def _rounded(values: np.ndarray) -> list[float]:
    return values.round(4).tolist()
