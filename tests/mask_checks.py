"""Masks, boxes and a reference for the tests of mask targets."""

from types import SimpleNamespace

import numpy as np
import torch
import torch.nn.functional as F
from torchvision.ops import roi_align

from shiftvit_mm.ops.detection.mask_targets import mask_targets, pack_masks


class Bitmaps(SimpleNamespace):
    """What `pack_masks` needs of mmdet's `BitmapMasks`, which takes seconds to import."""

    def __len__(self):
        return len(self.masks)

    def to_ndarray(self):
        return self.masks


def pooled_bitmaps(bitmaps, objects, boxes, canvas, size):
    height, width = canvas
    slots = max(map(len, bitmaps)) + 1
    padded = [
        F.pad(torch.tensor(b), (0, width - b.shape[2], 0, height - b.shape[1], 0, slots - len(b)))
        for b in bitmaps
    ]
    boxes = boxes.clamp(min=0).minimum(torch.tensor([width, height] * 2))
    rois = torch.cat([objects[:, None] % (slots * len(bitmaps)), boxes], dim=1)
    return roi_align(torch.cat(padded)[:, None].float(), rois, size, 1.0, 0, True)[:, 0]


def both_targets(bitmaps, objects, boxes, canvas, size):
    """Ours and torchvision's. Each image has a slot to spare."""
    runs = pack_masks([Bitmaps(masks=each) for each in bitmaps], max(map(len, bitmaps)) + 1)
    return (
        mask_targets(runs, objects, boxes, canvas, size),
        pooled_bitmaps(bitmaps, objects, boxes, canvas, size),
    )


def assert_random_targets_agree(seed, canvas, size, count):
    """Noise, a full mask and an image without objects, under boxes of any size and direction."""
    rng = np.random.default_rng(seed)
    smaller = rng.integers(1, np.add(canvas, 1))
    bitmaps = [
        rng.random((2, *canvas)) < np.reshape([0.9, 2], (2, 1, 1)),
        np.zeros((0, 3, 3), bool)[:, : canvas[0], : canvas[1]],
        rng.random((1, *smaller)) < 0.3,
    ]
    objects = torch.tensor(rng.choice([0, 0, 0, 1, 6, 6, 3, -1], count))
    corners = rng.uniform(-0.2, 0.9, (count, 2)) * canvas[::-1]
    extents = rng.uniform(-0.1, 1.1, (count, 2)) ** 3 * canvas[::-1]
    boxes = torch.tensor(np.hstack([corners, corners + extents]), dtype=torch.float32)
    boxes[::3] = boxes[::3].round()
    ours, expected = both_targets(bitmaps, objects, boxes, canvas, size)
    torch.testing.assert_close(ours, expected, rtol=0, atol=2e-5)


def assert_halves_stay_halves():
    """An object's own box has whole corners, so that many samples fall midway between pixels."""
    bitmap = np.zeros((1, 150, 700), bool)
    bitmap[0, 20:60, 603:611] = bitmap[0, 31:140, 615:650] = True
    boxes = torch.tensor([[600.0, 20, 600 + side, 20 + side] for side in (8, 14, 24, 40, 56, 112)])
    ours, expected = both_targets([bitmap], torch.zeros(6).long(), boxes, (150, 700), (28, 28))
    assert (expected == 0.5).sum() > 50
    assert torch.equal(ours >= 0.5, expected >= 0.5)
