"""Merge the tiles' detections, so that each object is reported once and whole."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from hotcoco import mask as rle
from mmengine.structures import InstanceData

from ...errors import UserError
from ...utils.rle import Rle, encode_region
from .grid import Cell, Grid, with_coarser
from .tiler import PredictTiles

# A box that ends within this share of a tile's side from a seam may be cut by it.
_SEAM_MARGIN = 0.03
# Two views are of one object from this IoU, within the area that both of their tiles see.
_SAME_OBJECT = 0.5
# A view shapes its object only with this share of the best view's score.
_CREDIBLE = 0.5


@dataclass(frozen=True, eq=False)
class _View:
    """What one tile saw of an object. `window` and `box` are in the image, `mask` in the tile."""

    tile: tuple[int, Cell]
    window: np.ndarray
    box: np.ndarray
    label: int
    score: float
    mask: Rle | None
    is_cut: bool

    @property
    def level(self) -> int:
        """Its grid's number, from the finest."""
        return self.tile[0]

    @property
    def step(self) -> float:
        """The image's pixels for each of the mask's."""
        assert self.mask
        return (self.window[2] - self.window[0]) / self.mask["size"][1]

    def draw(self, region: Sequence[int], step: float = 1) -> np.ndarray:
        """Return the mask over a region of the image, at every `step` pixels, by column."""
        assert self.mask
        left, top, right, bottom = region
        size = math.ceil((bottom - top) / step), math.ceil((right - left) / step)
        to_tile = np.divide(self.mask["size"], (self.window[2:] - self.window[:2])[::-1])
        first = (np.array([top, left]) + step / 2 - self.window[1::-1]) * to_tile - 0.5
        matrix = np.c_[np.diag(to_tile * step), first]
        columns = np.ascontiguousarray(rle.decode(self.mask).T) * np.uint8(255)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(columns, matrix, size, flags=flags) > 127


class _Object(NamedTuple):
    """`finest_level` is that of the finest grid in which it was credibly seen."""

    parts: list[_View]
    score: float
    finest_level: int


def merge_objects(finest: Grid, predict_tiles: PredictTiles) -> dict[str, Any]:
    """Return `pred_instances` for the whole image, with any masks as COCO's RLE."""
    grids = with_coarser(finest)
    views: dict[tuple[int, Cell], list[_View]] = {}
    has_masks = False
    for level, grid in enumerate(grids):
        for cell, sample in predict_tiles(grid):
            if "pred_instances" not in sample:
                raise UserError("This model gives no objects that tiles can merge. Pass --no-tile.")
            has_masks |= "masks" in sample.pred_instances
            views[level, cell] = _views(grids, level, cell, sample.pred_instances)
    objects = _one_scale_each(sorted(map(_object, _group(grids, views)), key=lambda o: -o.score))
    boxes = np.array([_union(each.parts) for each in objects], np.float32).reshape(-1, 4)
    found = InstanceData(
        bboxes=torch.from_numpy(boxes),
        scores=torch.tensor([each.score for each in objects], dtype=torch.float32),
        labels=torch.tensor([each.parts[0].label for each in objects], dtype=torch.int64),
    )
    if has_masks:
        found.masks = [_joined_mask(each.parts, *finest.image_size) for each in objects]
    return dict(pred_instances=found)


def _views(grids: Sequence[Grid], level: int, cell: Cell, instances: Any) -> list[_View]:
    """Return a tile's detections, less those that another tile sees better."""
    grid, masks = grids[level], instances.get("masks")
    if masks is not None and not isinstance(masks, list):
        masks = [rle.encode(np.asfortranarray(mask, np.uint8)) for mask in masks.cpu().numpy()]
    boxes = instances.bboxes.double().cpu().numpy() if "bboxes" in instances else np.zeros((0, 4))
    if masks and not boxes.any():  # Heads such as SOLO's predict masks alone.
        boxes = np.array([rle.to_bbox(mask) for mask in masks], float)
        boxes[:, 2:] += boxes[:, :2]
    window = np.array(grid.window(cell))
    boxes = _clip(boxes + np.tile(window[:2], 2), window)
    margin, is_cut = _SEAM_MARGIN * grid.side, np.zeros(len(boxes), bool)
    is_kept = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    for axis, (starts, index) in enumerate([(grid.lefts, cell[1]), (grid.tops, cell[0])]):
        low, high = boxes[:, axis], boxes[:, axis + 2]
        if index > 0:
            at_seam = low < window[axis] + margin
            is_cut |= at_seam
            is_kept &= ~(at_seam & (high < starts[index - 1] + grid.side - 2 * margin))
        if index + 1 < len(starts):
            at_seam = high > window[axis + 2] - margin
            is_cut |= at_seam
            is_kept &= ~(at_seam & (low > starts[index + 1] + 2 * margin))
    boxes, window = boxes * grid.zoom, window * grid.zoom
    if level:
        finer = grids[level - 1]
        extents = ((boxes[:, 2:] - boxes[:, :2]) / finer.zoom[:2]).max(axis=1)
        is_kept &= extents > finer.side
    labels, scores = instances.labels.tolist(), instances.scores.tolist()
    return [
        _View((level, cell), window, boxes[n], labels[n], scores[n], masks and masks[n], is_cut[n])
        for n in np.flatnonzero(is_kept)
    ]


def _group(grids: Sequence[Grid], views: Mapping[Any, list[_View]]) -> list[list[_View]]:
    """Join the surest matches first. Two detections of one tile are never one object."""
    matches = [
        match
        for tile, own in views.items()
        if own
        for level, grid in enumerate(grids[tile[0] :], tile[0])
        for cell in grid.cells_under(own[0].window)
        if (level, cell) > tile and views[level, cell]
        for match in _matches(own, views[level, cell])
    ]
    seen_whole = {
        part
        for _, *pair in matches
        for part, other in (pair, pair[::-1])
        if part.is_cut and not other.is_cut and part.level == other.level
        if part.score <= other.score
    }
    groups = {v: {v.tile: v} for own in views.values() for v in own if v not in seen_whole}
    for _, first, second in sorted(matches, key=lambda match: -match[0]):
        # A doubtful view may join an object, but never ties two together.
        if not all(v in groups and _is_credible(v, groups[v].values()) for v in (first, second)):
            continue
        smaller, larger = sorted((groups[first], groups[second]), key=len)
        if larger.keys().isdisjoint(smaller):
            larger.update(smaller)
            groups.update(dict.fromkeys(smaller.values(), larger))
    return [list(group.values()) for group in {id(g): g for g in groups.values()}.values()]


def _matches(own: list[_View], other: list[_View]) -> Iterator[tuple[float, _View, _View]]:
    """Yield the pairs of two tiles' views that agree, and how surely. A part may be mislabelled."""
    shared = _clip(own[0].window, other[0].window)
    ours, theirs = (_clip(np.array([view.box for view in side]), shared) for side in (own, other))
    both = _area(_clip(ours[:, None], theirs[None]))
    for row, column in zip(*np.nonzero(both), strict=True):
        first, second, common = own[row], other[column], both[row, column]
        iou = common / (_area(ours[row]) + _area(theirs[column]) - common)
        # The boxes of a slanted object's parts differ even where its pixels are the same.
        if iou < _SAME_OBJECT and first.mask and (first.is_cut or second.is_cut):
            iou = _mask_iou(first, second, _clip(_union([first, second]), shared))
        if iou >= _SAME_OBJECT:
            sureness = iou * min(first.score, second.score) * (1 + (first.label == second.label))
            yield sureness, first, second


def _mask_iou(first: _View, coarser: _View, box: np.ndarray) -> float:
    ours, theirs = (view.draw(_pixels_of(box), coarser.step) for view in (first, coarser))
    return (ours & theirs).sum() / max(1, (ours | theirs).sum())


def _object(group: list[_View]) -> _Object:
    """One whole view makes the object, and failing that, all of its parts."""
    credible = [view for view in group if _is_credible(view, group)]
    if whole := [view for view in credible if not view.is_cut]:
        parts = [min(whole, key=lambda view: (view.level, -view.score))]
    else:
        parts = sorted(credible, key=lambda view: -view.score * _area(view.box))
    alike = [view for view in credible if view.label == parts[0].label]
    return _Object(parts, max(v.score for v in alike), min(v.level for v in alike))


def _is_credible(view: _View, group: Iterable[_View]) -> bool:
    return all(view is other or view.score >= _CREDIBLE * other.score for other in group)


def _one_scale_each(objects: list[_Object]) -> list[_Object]:
    """Settle between a large object and what finer tiles found inside it.

    Shrunk, a crowd of objects can look like one. Close up, a piece of one can look like another.
    """
    boxes = np.array([_union(each.parts) for each in objects]).reshape(-1, 4)
    levels = np.array([each.parts[0].level for each in objects])
    is_kept, areas = np.ones(len(objects), bool), _area(boxes)
    for index in np.flatnonzero(levels):
        large = objects[index]
        is_inside = (levels < levels[index]) & (_area(_clip(boxes, boxes[index])) > areas / 2)
        inside = np.flatnonzero(is_inside & is_kept)
        surer = sum(objects[n].score > large.score for n in inside)
        if surer > 1 and large.finest_level == levels[index]:
            is_kept[index] = False
        elif is_kept[index]:
            is_kept[[n for n in inside if _is_piece(objects[n], large)]] = False
    return list(compress(objects, is_kept))


def _is_piece(small: _Object, large: _Object) -> bool:
    """Two objects of one class do not share their pixels, though they may their boxes."""
    piece, whole = small.parts[0], large.parts[0]
    if piece.label != whole.label or small.score > large.score:
        return False
    if not piece.mask:
        return piece.is_cut
    own, other = (view.draw(_pixels_of(piece.box), piece.step) for view in (piece, whole))
    return bool((own & other).sum() > _SAME_OBJECT * own.sum())


def _joined_mask(parts: list[_View], width: int, height: int) -> Rle:
    left, top, right, bottom = region = _pixels_of(_union(parts), width, height)
    columns = parts[0].draw(region)
    for part in parts[1:]:
        x, y, x_end, y_end = own = _pixels_of(part.box, right, bottom)
        columns[x - left : x_end - left, y - top : y_end - top] |= part.draw(own)
    return encode_region(columns, left, top, height, width)


def _pixels_of(box: np.ndarray, width: float = math.inf, height: float = math.inf) -> list[int]:
    return [*map(math.floor, box[:2]), *map(math.ceil, np.minimum(box[2:], (width, height)))]


def _union(views: Sequence[_View]) -> np.ndarray:
    boxes = np.array([view.box for view in views])
    return np.concatenate([boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)])


def _clip(boxes: np.ndarray, frames: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum(boxes, frames[..., [0, 1, 0, 1]]), frames[..., [2, 3, 2, 3]])


def _area(boxes: np.ndarray) -> Any:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])
