"""Where a segmentor is wrong."""

import io
import zlib
from bisect import insort
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image

from .analysis import DRAWN_EXAMPLES, LISTED_EXAMPLES, Analysis, Drawing, Example, Panel, Score
from .analyzer import Analyzer, NoReportError, distinct_names
from .confusion import Confusion, ratio
from .intervals import jackknife_interval
from .pictures import data_uri
from .sentences import percent, quoted

_MAP_SIDE = 320
_TINT_ALPHA = 165
_WRONG_COLOUR = [230, 30, 60]
# The two galleries, by the title of their third panel.
_WORST, _RENAMED = "Wrong pixels", "The region"
# A region counts as renamed if this share of a class's pixels in an image went to one other class.
_WHOLE = 0.8
_SMALLEST_REGION = 0.001
_KNOWN_RECALL = 0.5


@dataclass(slots=True)
class _Record:
    """`cells` are the image's own confusion, and `renamed` is one of them. `shares` of its labelled
    pixels rank it in each gallery, and `maps` are kept for each gallery that may draw it."""

    file: str | None
    size: tuple[int, int]
    cells: np.ndarray
    renamed: list[int]
    shares: dict[str, float]
    maps: dict[str, bytes]


class SegmentationAnalyzer(Analyzer):
    """Explains mmseg's `IoUMetric`. Only the images that may be drawn keep their label maps."""

    def __init__(self, metrics: Sequence[Any]) -> None:
        super().__init__(metrics)
        self._shortlists: dict[tuple[str, int], list[_Record]] = defaultdict(list)

    def explains(self, metric: Any) -> bool:
        from mmseg.evaluation import IoUMetric

        is_plain = isinstance(metric, IoUMetric) and "mIoU" in metric.metrics
        return is_plain and not metric.format_only and metric.nan_to_num is None

    def summarize(self, sample: dict[str, Any]) -> dict[str, torch.Tensor]:
        # Its module imports mmseg, which only this task needs.
        from ..iou_metric import pixel_confusion

        predicted = sample["pred_sem_seg"]["data"][0]
        truth = sample["gt_sem_seg"]["data"][0].to(predicted.device)
        classes, ignored = len(self.dataset_meta["classes"]), self.metric.ignore_index
        counts = pixel_confusion(predicted, truth, classes, ignored)
        return dict(counts=counts, truth=truth.short(), predicted=predicted.short())

    def record(self, sample: dict[str, Any]) -> _Record:
        counts, truth, predicted = sample["counts"].numpy(), sample["truth"], sample["predicted"]
        filled = counts.nonzero()
        cells, labelled = np.column_stack([*filled, counts[filled]]), max(1, int(counts.sum()))
        wrong = cells[cells[:, 0] != cells[:, 1]]
        whole = wrong[wrong[:, 2] >= _WHOLE * counts.sum(1)[wrong[:, 0]]]
        renamed = max(whole.tolist(), key=lambda cell: cell[2], default=[0, 0, 0])
        shares = {_WORST: int(wrong[:, 2].sum()) / labelled, _RENAMED: renamed[2] / labelled}
        record = _Record(sample.get("img_path"), truth.shape[::-1], cells, renamed, shares, {})
        if not self.results:
            self._shortlists.clear()
        # Which classes' regions are worth showing is known only at the end, so each has a list.
        places = [place for place in [(_WORST, 0), (_RENAMED, renamed[0])] if shares[place[0]]]
        if galleries := [place[0] for place in places if self._enter(record, place)]:
            record.maps = dict.fromkeys(galleries, _pack(truth, predicted))
        return record

    def _enter(self, record: _Record, place: tuple[str, int]) -> bool:
        """Whether `record` gets onto a shortlist of this process. One that drops off is freed."""
        gallery, shortlist = place[0], self._shortlists[place]
        insort(shortlist, record, key=lambda rival: -rival.shares[gallery])
        # One more than is drawn, since the last image may be the sampler's padding.
        if len(shortlist) <= DRAWN_EXAMPLES + 1:
            return True
        dropped = shortlist.pop()
        dropped.maps.pop(gallery, None)
        return dropped is not record

    def analyze_records(self, records: list[_Record]) -> Analysis:
        names = distinct_names(self.dataset_meta["classes"])
        colours = self.colours(len(names))

        def confusion_of(positions: Any) -> Confusion:
            return Confusion.from_cells(
                np.concatenate([records[position].cells for position in positions]), len(names)
            )

        confusion = confusion_of(range(len(records)))
        support = confusion.support
        if not support.any():
            raise NoReportError("no validation pixel is labelled")
        mean_iou, largest_share = _mean_iou(confusion), float(support.max() / support.sum())
        interval = jackknife_interval(
            mean_iou, len(records), lambda subsets: [_mean_iou(confusion_of(s)) for s in subsets]
        )
        regions = [record for record in records if _is_doubtful(record, confusion)]
        return Analysis(
            template="segmentation.html",
            images=len(records),
            unit="pixels",
            scores=[
                Score(
                    name="mIoU",
                    value=mean_iou,
                    interval=interval,
                    trivial=largest_share / int(np.count_nonzero(support)),
                ),
                Score(
                    name="pixel accuracy",
                    value=confusion.accuracy,
                    interval=None,
                    trivial=largest_share,
                ),
                confusion.balanced_score(),
            ],
            trivial_guess=f"always guessing the largest class, {quoted(names[support.argmax()])}",
            remarks=[],
            classes=confusion.rows(names, iou=ratio(confusion.correct, _union(confusion))),
            class_scores={"iou": "IoU"},
            colours=colours,
            confusion=confusion.cells(),
            worst_images=[
                Example(
                    file=record.file,
                    caption=f"{percent(record.shares[_WORST])} of the labelled pixels are wrong",
                    facts={"wrong_share": record.shares[_WORST]},
                    drawing=self._draw(record, _WORST, colours) if rank < DRAWN_EXAMPLES else None,
                )
                for rank, record in enumerate(_ranked(records, _WORST))
            ],
            confident_mistakes=[
                Example(
                    file=record.file,
                    caption=f"Labelled {quoted(names[truth])}, predicted {quoted(names[predicted])}"
                    f", over {percent(record.shares[_RENAMED])} of the labelled pixels",
                    facts=dict(truth=names[truth], predicted=names[predicted], pixels=pixels),
                    drawing=self._draw(record, _RENAMED, colours)
                    if rank < DRAWN_EXAMPLES
                    else None,
                )
                for rank, record in enumerate(_ranked(regions, _RENAMED))
                for truth, predicted, pixels in [record.renamed]
            ],
            details={},
        )

    def _draw(self, record: _Record, gallery: str, colours: list[list[int]]) -> Drawing:
        truth, predicted = maps = _unpack(record.maps[gallery])
        truth[truth == self.metric.ignore_index] = -1
        if gallery == _RENAMED:
            marked = (truth == record.renamed[0]) & (predicted == record.renamed[1])
        else:
            marked = (truth != predicted) & (truth >= 0)
        areas = np.bincount(maps[maps >= 0])
        return Drawing(
            view=[0, 0, *record.size],
            panels=[
                Panel(title="Truth", overlay=_overlay(truth, colours)),
                Panel(title="Prediction", overlay=_overlay(predicted, colours)),
                Panel(title=gallery, overlay=_overlay(np.where(marked, 0, -1), [_WRONG_COLOUR])),
            ],
            legend=[label for label in np.argsort(-areas).tolist() if areas[label]],
        )


def _ranked(records: list[_Record], gallery: str) -> list[_Record]:
    """Ties keep their order, as on the shortlists."""
    candidates = [record for record in records if record.shares[gallery]]
    return sorted(candidates, key=lambda record: -record.shares[gallery])[:LISTED_EXAMPLES]


def _is_doubtful(record: _Record, confusion: Confusion) -> bool:
    """A renamed region casts doubt on its label only if the model knows the class elsewhere."""
    label, _, pixels = record.renamed
    recall = ratio(confusion.correct[label], confusion.support[label] - pixels)
    return bool(record.shares[_RENAMED] >= _SMALLEST_REGION and recall >= _KNOWN_RECALL)


def _union(confusion: Confusion) -> np.ndarray:
    return confusion.support + confusion.predictions - confusion.correct


def _mean_iou(confusion: Confusion) -> float:
    union = _union(confusion)
    return float(ratio(confusion.correct, union)[union > 0].mean()) if union.any() else -1


def _pack(truth: torch.Tensor, predicted: torch.Tensor) -> bytes:
    """Shrink both label maps to a fixed size, and compress them."""
    scale = min(1, _MAP_SIDE / max(truth.shape))
    counts = [max(1, round(side * scale)) for side in truth.shape]
    rows, columns = (
        ((torch.arange(count) + 0.5) * (side / count)).long()
        for side, count in zip(truth.shape, counts, strict=True)
    )
    maps = torch.stack([labels[rows[:, None], columns] for labels in (truth, predicted)])
    np.save(content := io.BytesIO(), maps.numpy())
    return zlib.compress(content.getvalue(), level=1)


def _unpack(packed: bytes) -> np.ndarray:
    return np.load(io.BytesIO(zlib.decompress(packed)))


def _overlay(labels: np.ndarray, colours: list[list[int]]) -> str:
    """Tint each label but -1. A palette holds the image's own labels, of the data's many."""
    present, indices = np.unique(labels, return_inverse=True)
    tints = np.array([*([*colour, _TINT_ALPHA] for colour in colours), [0] * 4], np.uint8)
    image = Image.fromarray(np.minimum(indices, 255).astype(np.uint8))
    image.putpalette(tints[present[:256]].tobytes(), "RGBA")
    image.save(content := io.BytesIO(), "PNG")
    return data_uri("png", content.getvalue())
