"""How many objects a detector reports in one image, and the metric scores."""

from collections import Counter
from math import ceil
from typing import Any

from .corpus import Corpus

COCO_LIMIT = 100
HIGHEST_LIMIT = 5000
_ROOM_FOR_MISTAKES = 1.5


def detection_limit(corpus: Corpus, *splits: str) -> int:
    """COCO's 100, unless an image of these splits has more objects."""
    return _limit_for(max(corpus.splits[split].most_labels for split in splits), corpus)


def limit_per_tile(corpus: Corpus, side: int) -> int:
    """The same for the fullest of the squares of this side that divide each image."""
    most = 0
    for split in corpus.splits.values():
        for sample in split if split.most_labels > COCO_LIMIT else ():
            cells = Counter((box[0] // side, box[1] // side) for _, box, *_ in sample.target)
            most = max([most, *cells.values()])
    return min(_limit_for(most, corpus), HIGHEST_LIMIT)


def _limit_for(most: int, corpus: Corpus) -> int:
    if corpus.standard == "COCO" or most <= COCO_LIMIT:
        return COCO_LIMIT
    return ceil(most * _ROOM_FOR_MISTAKES / 100) * 100


def raise_limits(model: dict[str, Any], limit: int) -> None:
    """Let a detector's config report `limit` objects, from enough proposals."""
    test, train = (model.get(key) or {} for key in ("test_cfg", "train_cfg"))
    final = test.get("rcnn") or test
    # DETR finds one object for each query. A limit under COCO's is somebody's own choice.
    if "num_queries" in model or final.get("max_per_img", 0) < COCO_LIMIT:
        return
    proposals = [(test.get("rpn"), 2 * limit), (train.get("rpn_proposal"), 2 * limit)]
    for stage, count in [(final, limit), *proposals]:
        for key, least in dict(max_per_img=count, nms_pre=2 * count).items():
            if stage and stage.get(key, -1) > 0:
                stage[key] = max(stage[key], least)
