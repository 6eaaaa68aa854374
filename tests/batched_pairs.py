"""Load the same samples through the library's transforms and through the batched ones."""

import functools
from copy import deepcopy

import cv2
import matplotlib.cbook
import numpy as np
import torch
from mmengine import Config
from mmengine.dataset import BaseDataset
from mmengine.registry import MODELS

from shiftvit_mm.data.batched import augment_on_device
from shiftvit_mm.engine.loops.loader import TrainLoader
from shiftvit_mm.engine.loops.sampler import MicroBatch, seed_everything
from shiftvit_mm.engine.resolve.plan import Plan
from shiftvit_mm.models.build import library_scope

CPU = torch.device("cpu")
CLASSES = 5
_LIBRARIES = {
    "mmseg": ("PackSegInputs", dict(type="SegDataPreProcessor", size_divisor=1)),
    "mmpretrain": ("PackInputs", dict(type="ClsDataPreprocessor", num_classes=CLASSES)),
}


@functools.cache
def photos(*sizes):
    """Parts of the portrait that comes with matplotlib, of these heights and widths."""
    portrait = cv2.imread(matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
    return [
        cv2.resize(portrait[20 * (n % 8) :, 30 * (n % 5) :], size[::-1], interpolation=3)
        for n, size in enumerate(sizes)
    ]


def label_map(photo):
    """Labels lie far apart, so that a blend of two is none. One of them fills the left."""
    labels = np.uint8([0, 50, 100, 255])[photo[..., 1] // 64]
    labels[:, : labels.shape[1] // 2] = 100
    return labels


class Photos(BaseDataset):
    def __init__(self, images, pipeline, library):
        self.images, self.library = images, library
        super().__init__(pipeline=pipeline, serialize_data=False)

    def load_data_list(self):
        return [dict(number=number) for number in range(len(self.images))]

    def get_data_info(self, index):
        image = self.images[index].copy()
        if self.library == "mmseg":
            return dict(img=image, gt_seg_map=label_map(image), seg_fields=["gt_seg_map"])
        return dict(img=image, gt_label=index % CLASSES)


class Pair:
    """`stock` and `ours` are each a loader and a preprocessor. By default that keeps levels."""

    def __init__(self, library, steps, images, settings=None, wrap=None, **preprocessing):
        pack, preprocessor = _LIBRARIES[library]
        model, cfg = torch.nn.Module(), Config(dict(default_scope=library))
        with library_scope(cfg):
            self.dataset = Photos(images, [*steps, dict(type=pack)], library)
            model.data_preprocessor = MODELS.build(preprocessor | preprocessing)
        stock = deepcopy(model.data_preprocessor)
        augment_on_device(model, cfg, torch.device("cuda"))
        dataset, plan = (
            (wrap or (lambda d: d))(self.dataset),
            Plan(1, 1, 1, 1, 1, 1, 1, 1, 1, 0, []),
        )
        self.stock, self.ours = (
            (TrainLoader(dataset, settings or {}, plan, 0, CPU, False, each), each)
            for each in (stock, model.data_preprocessor)
        )

    def load(self, side, seed, indices=None):
        indices = list(range(len(self.dataset))) if indices is None else indices
        return side[0][MicroBatch(indices, seed, seed)][1]

    def outputs(self, seed, indices=None):
        """The library's and ours, each with `next_draw` to show what randomness loading used."""
        for side in (self.stock, self.ours):
            batch, next_draw = self.load(side, seed, indices), np.random.rand()
            seed_everything(seed)
            yield side[1](batch, True) | dict(next_draw=next_draw)

    def differences(self, seeds):
        """Between all the inputs, once the draws, labels and metainfo are seen to be the same."""
        found = []
        for seed in seeds:
            stock, ours = self.outputs(seed)
            assert ours["next_draw"] == stock["next_draw"]
            assert ours["inputs"].shape == stock["inputs"].shape
            assert ours["inputs"].is_contiguous()
            for mine, theirs in zip(ours["data_samples"], stock["data_samples"], strict=True):
                assert mine.metainfo == theirs.metainfo
                labels = ({k: getattr(v, "data", v) for k, v in s.items()} for s in (mine, theirs))
                torch.testing.assert_close(*labels, rtol=0, atol=1e-6)
            found.append((ours["inputs"] - stock["inputs"]).abs().flatten())
        return torch.cat(found)
