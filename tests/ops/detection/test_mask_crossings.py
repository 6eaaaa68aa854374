"""Pasting, against masks that are resampled pixel by pixel."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from probes import OperatorCounter
from pycocotools import mask as coco_mask

from shiftvit_mm.models.detection.mask_pasting import paste_bitmaps, paste_rles
from shiftvit_mm.ops.detection import mask_crossings

SIDES, CELLS = st.integers(1, 50), st.integers(1, 9)


def resample(masks, boxes, height, width):
    """In float64, and -1 at more than a pixel from the box."""
    start, end = boxes.double()[:, None, None].chunk(2, dim=3)
    pixels = torch.stack(
        torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"), 2
    )
    grid = ((pixels + 0.5 - start) / (end - start) * 2 - 1).where(end != start, 0)
    values = F.grid_sample(masks.double()[:, None], grid, align_corners=False)[:, 0]
    return values.where(((pixels >= start.floor() - 1) & (pixels <= end.ceil())).all(3), -1)


def encode(bitmaps):
    return [coco_mask.encode(np.asfortranarray(mask, np.uint8)) for mask in bitmaps.numpy()]


def chunk_as_a_gpu(patch):
    patch.setattr(mask_crossings, "_CPU_COLUMNS", mask_crossings._GPU_COLUMNS)
    patch.setattr(mask_crossings, "_CPU_PIXELS", mask_crossings._GPU_PIXELS)


@pytest.mark.parametrize("threshold", [0, 0.1, 0.5])
@given(st.integers(0, 999), st.tuples(SIDES, SIDES), st.tuples(CELLS, CELLS), st.integers(0, 12))
def test_any_box_pastes_as_by_resampling_in_chunks_of_any_size(threshold, seed, size, cells, group):
    torch.manual_seed(seed)
    masks, limits = torch.rand(10, *cells), torch.tensor(size[::-1])
    corners, extents = (torch.rand(10, 2) * 1.4 - 0.4) * limits, torch.rand(10, 2) * limits
    extents[0, 0] = extents[1, 1] = 0
    corners[2:4] = 0.8  # Boxes that run backwards over the first pixel's centre.
    extents[2, 0] = extents[3, 1] = -0.9
    boxes = torch.cat([corners, corners + extents], dim=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mask_crossings, "_CPU_COLUMNS", 20 + group**3)
        patch.setattr(mask_crossings, "_CPU_PIXELS", group * size[0] * size[1])
        bitmaps = paste_bitmaps(masks, boxes, size, threshold)
        assert paste_rles(masks, boxes, size, threshold) == encode(bitmaps)
    values = resample(masks, boxes, *size)
    decided = ((values - threshold).abs() > 1e-5) | (threshold == 0)
    assert torch.equal(bitmaps[decided], (values >= threshold)[decided])


def test_a_pixel_that_equals_the_threshold_is_set():
    """The second mask dips so slightly that rounding puts its two crossings out of order."""
    masks = torch.tensor([[0.5, 0.5, 0.25, 1, 0, 0.5], [1, 1, 1, 1, 0.5 - 2**-25, 1]])[..., None]
    boxes = torch.tensor([[0.0, 1, 1, 7]] * 2)
    bitmaps = paste_bitmaps(masks, boxes, (8, 1), 0.5)
    assert bitmaps[..., 0].tolist() == [[0, 1, 1, 0, 1, 0, 1, 0], [0, 1, 1, 1, 1, 0, 1, 0]]
    assert paste_rles(masks, boxes, (8, 1), 0.5) == encode(bitmaps)


def test_numbers_that_overflowed_give_masks_all_the_same():
    masks = torch.ones(4, 3, 3)
    masks[0] = torch.nan
    boxes = torch.tensor([[0, 0, 8, 8], [torch.nan] * 4, [-3e38, -3e38, 3e38, torch.inf], [9] * 4])
    bitmaps = paste_bitmaps(masks, boxes, (8, 8), 0.5)
    assert bitmaps.sum((1, 2)).tolist() == [0, 1, 64, 0]
    assert paste_rles(masks, boxes, (8, 8), 0.5) == encode(bitmaps)


@pytest.mark.parametrize("paste", [paste_bitmaps, paste_rles])
def test_a_gpu_runs_the_same_operators_for_any_number_of_masks(paste, monkeypatch):
    chunk_as_a_gpu(monkeypatch)
    counts = []
    for count in (2, 100):
        masks, boxes = torch.ones(count, 28, 28), torch.tensor([[3.0, 4, 90, 70]] * count)
        with OperatorCounter() as counter:
            paste(masks, boxes, (80, 100), 0.5)
        counts.append(counter.counts)
    assert counts[0] == counts[1]
    assert (counts[1]["nonzero"], counts[1]["_local_scalar_dense"]) == (1, 1)


def test_the_memory_for_encoding_follows_the_width_of_a_box_and_not_its_area(monkeypatch):
    chunk_as_a_gpu(monkeypatch)
    masks, boxes = torch.ones(3, 28, 28), torch.tensor([[0.0, 0, 8000, 4000]] * 3)
    with OperatorCounter() as counter:
        encoded = paste_rles(masks, boxes, (4000, 8000), 0.25)
    assert counter.largest <= 3 * 8000 * 30
    assert coco_mask.area(encoded).tolist() == [8000 * 4000] * 3
