"""Merging and blending, with planted answers in place of a model's."""

from itertools import pairwise

import cv2
import numpy as np
import pytest
import torch
from hotcoco import mask as rle
from hypothesis import given
from hypothesis import strategies as st
from mmengine.structures import BaseDataElement, InstanceData, PixelData

from shiftvit_mm.errors import UserError
from shiftvit_mm.models.tiling.grid import Grid, with_coarser
from shiftvit_mm.models.tiling.label_maps import blend_label_maps
from shiftvit_mm.models.tiling.objects import merge_objects
from shiftvit_mm.models.tiling.tiler import Tiler

SIDE = 64


def box_of(mask):
    x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
    return [x, y, x + width, y + height]


def merged(ids, *, scale=1, with_masks=True, blind_when_coarse=False, mislabels_parts=False):
    """Merge a detector's answers that sees just the visible part of each numbered object."""
    finest = Grid.shrunk(ids.shape[::-1], scale, SIDE)

    def predict_tiles(grid):
        copy = cv2.resize(ids, grid.size, interpolation=cv2.INTER_NEAREST_EXACT)
        for cell in grid:
            left, top, right, bottom = grid.window(cell)
            tile = copy[top:bottom, left:right] * (grid is finest or not blind_when_coarse)
            seen = np.unique(tile[tile > 0])
            masks = tile == seen[:, None, None]
            is_part = masks.sum(axis=(1, 2)) < np.bincount(copy.ravel())[seen] / 2
            found = InstanceData(
                bboxes=torch.tensor(list(map(box_of, masks))).reshape(-1, 4).float(),
                labels=torch.tensor(seen % 2 + 2 * is_part * mislabels_parts),
                scores=torch.tensor(0.9 + 0.05 * is_part),
            )
            if with_masks:
                found.masks = torch.tensor(masks)
            yield cell, BaseDataElement(pred_instances=found)

    return merge_objects(finest, predict_tiles)["pred_instances"]


def assert_found_once(found, ids, *, slack=0, least_iou=1):
    objects = np.unique(ids[ids > 0])
    assert len(found) == len(objects)
    for number in objects:
        truth = ids == number
        errors = np.abs(found.bboxes.numpy() - box_of(truth)).max(axis=1)
        best = errors.argmin()
        assert errors[best] <= slack
        assert found.labels[best] == number % 2
        if "masks" in found:
            mask = rle.decode(found.masks[best]) > 0
            assert (mask & truth).sum() / (mask | truth).sum() >= least_iou


@given(st.integers(1, 3000), st.integers(8, 200))
def test_tiles_cover_an_image_and_overlap(length, side):
    grid = Grid.shrunk((length, 5), 1, side)
    windows = [grid.window(cell) for cell in grid]
    assert (windows[0][0], windows[-1][2]) == (0, length)
    assert all(one[2] - other[0] >= side / 4 for one, other in pairwise(windows))
    assert len(with_coarser(grid)[-1]) == 1


@given(*[st.integers(0, SIDE)] * 4, st.integers(0, 99), st.booleans())
def test_each_object_is_found_once_wherever_the_seams_fall(left, top, right, bottom, seed, masks):
    ids = np.zeros((136, 136), np.uint8)
    for index, radius in enumerate(np.random.default_rng(seed).integers(2, 16, 16).tolist()):
        cv2.circle(ids, (17 + index % 4 * 34, 17 + index // 4 * 34), radius, index + 1, -1)
    ids = np.pad(ids, [(top, bottom), (left, right)])
    assert_found_once(merged(ids, with_masks=masks), ids)


def test_touching_and_nested_objects_stay_apart():
    ids = np.zeros((64, 112), np.uint8)
    ids[5:25, 30:56], ids[5:25, 56:80], ids[30:60, 41:71], ids[40:50, 52:60] = 1, 3, 5, 7
    assert_found_once(merged(ids), ids)


def test_a_mislabelled_part_joins_its_object():
    ids = np.zeros((64, 112), np.uint8)
    ids[10:40, 30:62] = 1  # The second tile sees 14 of its 32 columns.
    assert_found_once(merged(ids, mislabels_parts=True), ids)


def test_the_parts_of_a_long_slanted_object_are_joined():
    ids = cv2.line(np.zeros((200, 260), np.uint8), (8, 20), (250, 180), 1, 5)
    assert_found_once(merged(ids, blind_when_coarse=True), ids)


@pytest.mark.parametrize("scale", [1, 0.5])
def test_an_object_larger_than_a_tile_is_found_beside_small_ones(scale):
    ids = cv2.circle(np.zeros((400, 500), np.uint8), (230, 210), 150, 1, -1)
    ids[20:40, 30:50], ids[200:220, 220:240] = 2, 3
    assert_found_once(merged(ids, scale=scale), ids, slack=3, least_iou=0.95)


def merged_boxes(answers):
    """`answers` has rows of a box, a label and a score for some tiles, by their grid and left."""
    finest = Grid.shrunk((256, 64), 1, SIDE)

    def predict_tiles(grid):
        for cell in grid:
            key = "fine" if grid is finest else "coarse", grid.window(cell)[0]
            rows = torch.tensor(answers.get(key, [])).reshape(-1, 6)
            found = InstanceData(bboxes=rows[:, :4], labels=rows[:, 4].long(), scores=rows[:, 5])
            yield cell, BaseDataElement(pred_instances=found)

    return merge_objects(finest, predict_tiles)["pred_instances"].bboxes.tolist()


def test_both_guesses_at_a_part_yield_to_the_whole():
    guesses = [[51, 9, 64, 30, 0, 0.6], [51, 9, 64, 30, 1, 0.5]]
    whole = [[3, 9, 30, 30, 0, 0.9]]
    assert merged_boxes({("fine", 0): guesses, ("fine", 48): whole}) == [[51, 9, 78, 30]]


def test_a_crowd_that_looks_like_one_object_when_shrunk_is_not_one():
    crowd = {("fine", 0): [[10, 10, 20, 20, 0, 0.9], [25, 10, 35, 20, 0, 0.9]]}
    assert len(merged_boxes(crowd | {("coarse", 0): [[1, 1, 25, 12, 1, 0.7]]})) == 2
    assert len(merged_boxes(crowd | {("coarse", 0): [[1, 1, 25, 12, 1, 0.95]]})) == 3


def test_a_stray_piece_of_a_large_object_is_not_reported():
    answers = {("fine", 0): [[20, 10, 64, 20, 1, 0.6]], ("coarse", 0): [[1, 1, 25, 12, 1, 0.7]]}
    assert merged_boxes(answers) == [[4, 4, 100, 48]]


def test_an_empty_image_has_no_objects():
    assert merged(np.zeros((100, 100), np.uint8)).masks == []


def blended(truth, classes, *, scale=1):
    """Blend a segmentor's answers that is right, but for a confident error along its edges."""

    def predict_tiles(grid):
        copy = cv2.resize(truth, grid.size, interpolation=cv2.INTER_NEAREST_EXACT)
        for cell in grid:
            left, top, right, bottom = grid.window(cell)
            is_inner = np.zeros(copy.shape, bool)
            is_inner[
                top + 3 * (top > 0) : bottom - 3 * (bottom < len(copy)),
                left + 3 * (left > 0) : right - 3 * (right < len(copy.T)),
            ] = True
            labels = ((copy + ~is_inner) % classes)[top:bottom, left:right]
            logits = torch.eye(classes)[labels.astype(int)].permute(2, 0, 1)
            certainty = torch.tensor(np.where(is_inner, 5, 20)[top:bottom, left:right])
            yield cell, BaseDataElement(seg_logits=PixelData(data=logits * certainty))

    grid = Grid.shrunk(truth.shape[::-1], scale, SIDE)
    return blend_label_maps(grid, predict_tiles)["pred_sem_seg"].data[0].numpy()


@given(st.integers(1, 170), st.integers(1, 170), st.sampled_from([2, 7]))
def test_a_label_map_has_no_seams_wherever_they_fall(height, width, classes):
    truth = np.random.default_rng(0).integers(classes, size=(height, width), dtype=np.uint16)
    assert np.array_equal(blended(truth, classes), truth)


def test_a_label_map_has_the_images_size_and_any_number_of_classes():
    truth = np.random.default_rng(0).integers(300, size=(20, 70), dtype=np.uint16)
    truth = truth.repeat(2, axis=0).repeat(2, axis=1)
    assert np.array_equal(blended(truth, 300, scale=0.5), truth)


def test_too_many_tiles_are_refused():
    with pytest.raises(UserError, match="past the limit of 40,000"):
        Tiler(merge_objects, 16, 1, [], {}).grid(5000, 5000)
