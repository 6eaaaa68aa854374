"""Small datasets on disk, and the labels and scores that the product gets from them."""

import json
import os
import zlib

import numpy as np
import torch
from mmengine import Config
from mmengine.evaluator import Evaluator
from mmengine.registry import DATASETS, DefaultScope
from PIL import Image
from pycocotools import mask as coco_masks

from shiftvit_mm.checkpoint.format import Checkpoint
from shiftvit_mm.data import prepare_data
from shiftvit_mm.tasks import TASKS, task_of

TASK_NAMES = [task.name for task in TASKS]
WIDTH, HEIGHT = 48, 32
LOAD = dict(type="LoadImageFromFile")


def save_image(path, pixels=None, *, orientation=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    if pixels is None:
        # Each file is another photo, or validation would lose it as a copy.
        seed = zlib.crc32(os.fsencode("/".join(path.parts[-3:])))
        pixels = np.random.default_rng(seed).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    exif = Image.Exif()
    if orientation:
        exif[0x0112] = orientation
    image.save(path, **(dict(exif=exif) if orientation else {}))
    return path


def annotation(number, image_id, category_id, x, y, width=12, height=10):
    corners = [x, y, x + width, y, x + width, y + height, x, y + height]
    return dict(
        id=number,
        image_id=image_id,
        category_id=category_id,
        bbox=[x, y, width, height],
        area=width * height,
        iscrowd=0,
        segmentation=[corners],
    )


def cats_and_dogs(images=3):
    """Each image has a cat on the left and a dog on the right."""
    ids = range(1, images + 1)
    return dict(
        images=[dict(id=i, file_name=f"{i}.jpg", width=WIDTH, height=HEIGHT) for i in ids],
        categories=[dict(id=1, name="cat"), dict(id=2, name="dog")],
        annotations=[
            annotation(2 * i + kind, i, kind, x + i % 4, 2 + i % 8)
            for i in ids
            for kind, x in ((1, 2), (2, 28))
        ],
    )


def write_coco(root, **splits):
    """Write each split's annotations, and an image for each of its plain file names."""
    (root / "annotations").mkdir(parents=True, exist_ok=True)
    for split, content in splits.items():
        (root / f"annotations/instances_{split}.json").write_text(json.dumps(content))
        for image in content["images"]:
            path = root / split / image["file_name"].replace("\\", "/").rpartition("/")[2]
            if not path.exists():
                save_image(path)
    return root


def write_masks(root, masks, classes=None, splits=("train", "val"), stem="{}"):
    for split in splits:
        for number, mask in enumerate(masks):
            save_image(root / f"images/{split}/{stem.format(number)}.jpg")
            save_image(root / f"masks/{split}/{stem.format(number)}.png", mask)
    if classes:
        (root / "classes.txt").write_text("\n".join(classes), encoding="utf-8")
    return root


def write_classes(root, names, count=2):
    for name in names:
        for number in range(count):
            save_image(root / name / f"{number}.jpg")
    return root


def stripes(*values, dtype=np.uint8):
    """A mask of equally wide upright stripes."""
    row = np.repeat(np.array(values, dtype), WIDTH // len(values), axis=0)
    return np.stack([row] * HEIGHT)


def _config(scope, model, dataset, evaluator):
    loaders = {f"{n}_dataloader": dict(dataset=dict(dataset)) for n in ("train", "val", "test")}
    evaluators = dict(val_evaluator=dict(evaluator), test_evaluator=dict(evaluator))
    return Config(dict(default_scope=scope, model=model, **loaders, **evaluators))


def detection_config(**dataset):
    roi_head = dict(
        bbox_head=[dict(num_classes=80) for _ in range(3)],
        mask_head=dict(num_classes=80),
        mask_roi_extractor=dict(out_channels=8),
    )
    pipeline = [LOAD, dict(type="LoadAnnotations", with_mask=True, box_type=None)]
    return _config(
        "mmdet",
        dict(rpn_head=dict(num_classes=1), roi_head=roi_head),
        dict(type="CocoDataset", pipeline=pipeline, filter_cfg=dict(filter_empty_gt=True))
        | dataset,
        dict(type="CocoMetric", metric=["bbox", "segm"]),
    )


def segmentation_config(**dataset):
    pipeline = [LOAD, dict(type="LoadAnnotations", reduce_zero_label=True)]
    return _config(
        "mmseg",
        dict(decode_head=dict(num_classes=150), auxiliary_head=dict(num_classes=150)),
        dict(type="ADE20KDataset", pipeline=pipeline) | dataset,
        dict(type="IoUMetric"),
    )


def classification_config(**dataset):
    cfg = _config(
        "mmpretrain",
        dict(head=dict(num_classes=1000, topk=(1, 5))),
        dict(type="ImageNet", pipeline=[LOAD]) | dataset,
        dict(type="Accuracy", topk=(1, 5)),
    )
    cfg.data_preprocessor = dict(num_classes=1000)
    return cfg


class Run:
    """A config fitted to a folder, with its loaded samples."""

    def __init__(self, cfg, folder, *, training=True, needs_images=True, **dataset_meta):
        self.cfg = cfg
        self.data = prepare_data(
            cfg,
            task_of(cfg).data,
            folder,
            training=training,
            checkpoint=Checkpoint({}, dict(dataset_meta=dataset_meta)) if dataset_meta else None,
            needs_images=needs_images,
        )

    def dataset(self, split):
        with DefaultScope.overwrite_default_scope(self.cfg.default_scope):
            return DATASETS.build(self.data.bind(self.cfg[f"{split}_dataloader"].dataset))

    def samples(self, split):
        dataset = self.dataset(split)
        return [dataset[index] for index in range(len(dataset))]

    def count(self, action, words):
        return sum(f["count"] for f in self.data.report[action] if words in f["reason"])

    def evaluator(self):
        with DefaultScope.overwrite_default_scope(self.cfg.default_scope):
            evaluator = Evaluator(self.data.bind(self.cfg.val_evaluator))
        evaluator.dataset_meta = self.dataset("val").metainfo
        return evaluator

    def score(self, predict):
        """Score `predict(sample)` on each validation sample."""
        return self.evaluator().offline_evaluate([predict(s) for s in self.samples("val")])


def rasterise(outline, height=HEIGHT, width=WIDTH):
    if isinstance(outline, list):
        outline = coco_masks.merge(coco_masks.frPyObjects(outline, height, width))
    return coco_masks.decode(outline).astype(bool)


def _rectangle(left, top, right, bottom):
    return [[left, top, right, top, right, bottom, left, bottom]]


def perfect_objects(sample):
    """Feed an image's own objects back as its predictions."""
    found = [item for item in sample["instances"] if not item["ignore_flag"]]
    size = sample["height"], sample["width"]
    masks = [rasterise(item["mask"] or _rectangle(*item["bbox"]), *size) for item in found]
    predicted = dict(
        bboxes=torch.tensor([item["bbox"] for item in found]).reshape(-1, 4),
        labels=torch.tensor([item["bbox_label"] for item in found], dtype=torch.long),
        scores=torch.ones(len(found)),
        masks=torch.from_numpy(np.array(masks, bool).reshape(-1, *size)),
    )
    return dict(img_id=sample["img_id"], ori_shape=size, pred_instances=predicted)


def mask_prediction(sample, predicted=None):
    truth = torch.from_numpy(sample["gt_seg_map"]).long()
    labels = truth if predicted is None else torch.full_like(truth, predicted)
    return dict(gt_sem_seg=dict(data=truth), pred_sem_seg=dict(data=labels))
