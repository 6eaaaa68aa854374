"""The COCO metric of a checked dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from mmengine.evaluator import BaseMetric
from mmengine.logging import MMLogger

from ..data.classes import match_labels
from ..data.corpus import Sample
from ..data.detection_limit import detection_limit
from ..data.formats.coco import DetectionCorpus
from ..data.reading import read_corpus
from ..data.source import Source
from ..data.text import printable
from ..registry import METRICS
from .coco_scores import CocoScorer, Detections, encode_masks


@dataclass
class _Result:
    """Not a tuple, in which mmengine would visit every mask in search of tensors."""

    image_id: int | str
    found: Detections


@dataclass(frozen=True)
class ScoredDetections:
    """What a `CocoMetric` scored, less the masks, and with what outcome.

    `detections` are keyed by position in `samples`, and `by_class` by "bbox" or "segm".
    """

    scorer: CocoScorer
    classes: list[str]
    samples: list[Sample]
    detections: dict[int, Detections]
    figures: dict[str, float]
    by_class: dict[str, dict[int, float]]


@METRICS.register_module()
class CocoMetric(BaseMetric):
    """Box and mask AP, unrounded, against the very objects that the loader reads.

    Masks are encoded as they arrive, so memory follows their outlines and not their pixels.

    Args:
        source: Where the dataset lies, as in its dataset entry.
        metric: "bbox", "segm" or both.
        classwise: Whether to return each class's AP too.
        prefix: Replaces "coco" at the start of each key.
        corpus: The dataset, if it has been read already.
    """

    default_prefix = "coco"
    scored: ScoredDetections  # The last that it scored, for the report.

    def __init__(
        self,
        source: Mapping[str, Any],
        metric: Sequence[str] = ("bbox",),
        classwise: bool = False,
        prefix: str | None = None,
        corpus: DetectionCorpus | None = None,
    ) -> None:
        super().__init__(prefix=prefix)
        self.corpus = corpus or cast(
            DetectionCorpus, read_corpus(Source.from_config(source, "coco"))
        )
        self.kinds, self.classwise = list(metric), classwise

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            predicted = sample["pred_instances"]
            boxes = _array(predicted["bboxes"])
            boxes[:, 2:] -= boxes[:, :2]
            masks = predicted.get("masks") if "segm" in self.kinds else None
            if masks is not None and not isinstance(masks, list):
                masks = encode_masks(masks.detach().bool().cpu().numpy())
            found = Detections(
                labels=_array(predicted["labels"]).astype(np.int64),
                scores=_array(predicted["scores"]),
                boxes=boxes,
                masks=masks,
                mask_scores=_array(predicted["mask_scores"])
                if "mask_scores" in predicted
                else None,
            )
            self.results.append(_Result(sample["img_id"], found))

    def compute_metrics(self, results: list[_Result]) -> dict[str, float]:
        classes = (self.dataset_meta or {}).get("classes", self.corpus.classes)
        # Classes that only the model has follow the data's. They have no objects, and no AP.
        labels = np.full(len(classes), len(self.corpus.classes))
        for own, label in enumerate(match_labels(self.corpus, classes)):
            if label >= 0:
                labels[label] = own
        by_id = {r.image_id: r.found._replace(labels=labels[r.found.labels]) for r in results}
        samples = [sample for sample in self.corpus.splits["val"] if sample.image_id in by_id]
        has_masks = all(found.masks is not None for found in by_id.values())
        kinds = [kind for kind in self.kinds if kind == "bbox" or has_masks]
        return self.score(samples, {n: by_id[s.image_id] for n, s in enumerate(samples)}, kinds)

    def score(
        self, samples: list[Sample], detections: dict[int, Detections], kinds: Sequence[str]
    ) -> dict[str, float]:
        classes, limit = self.corpus.classes, detection_limit(self.corpus, "val")
        scorer = CocoScorer(
            samples, len(classes) + 1, needs_masks="segm" in self.kinds, limit=limit
        )
        metrics: dict[str, float] = {}
        scores = {kind: scorer.score(detections, kind) for kind in kinds}
        for kind, (figures, by_class) in scores.items():
            metrics |= figures
            named = {f"{kind}_AP/{classes[label]}": ap for label, ap in sorted(by_class.items())}
            lines = "".join(f"\n  {ap:.3f}  {printable(key)}" for key, ap in named.items())
            MMLogger.get_current_instance().info(f"AP by class:{lines}")
            if self.classwise:
                metrics |= named
        boxes = {position: found._replace(masks=None) for position, found in detections.items()}
        class_aps = {kind: score.by_class for kind, score in scores.items()}
        self.scored = ScoredDetections(scorer, classes, samples, boxes, metrics, class_aps)
        return metrics


def _array(tensor: Any) -> np.ndarray:
    return tensor.detach().cpu().double().numpy().copy()
