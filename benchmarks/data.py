"""Time dataset checking and COCO scoring beside mmdet's, on generated data of COCO's size.

python benchmarks/data.py scoring --images 2500
python benchmarks/data.py scoring_encoded --images 5000
python benchmarks/data.py checking --images 118000
"""

import argparse
import contextlib
import io
import json
import multiprocessing
import os
import resource
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from mmengine.logging import MMLogger
from mmengine.registry import DATASETS, METRICS, init_default_scope

from shiftvit_mm.data import prepare_data, standards
from shiftvit_mm.evaluation.coco_scores import encode_masks
from shiftvit_mm.tasks import DETECTION
from shiftvit_mm.utils.config_files import load_config

WIDTH, HEIGHT = 640, 480
OBJECTS_PER_IMAGE = 7.29
DETECTIONS = 100
SCENES = 10


def outlines(rng, count):
    """Rough ellipses of 24 points, which is COCO's mean."""
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    radii = np.exp(rng.uniform(np.log(5), np.log(150), (count, 1, 2)))
    circle = np.c_[np.cos(angles), np.sin(angles)] * rng.uniform(0.8, 1, (count, 24, 1))
    points = rng.uniform(0.1, 0.9, (count, 1, 2)) * (WIDTH, HEIGHT) + radii * circle
    return points.clip(0, (WIDTH, HEIGHT)).round(2)


def write_split(root, split, images, objects):
    """`objects` has the image, the label and the outline of each."""
    (root / split).mkdir()
    (root / "annotations").mkdir(exist_ok=True)
    photo = cv2.imencode(".jpg", np.zeros((HEIGHT, WIDTH, 3), np.uint8))[1].tobytes()
    for number in range(images):
        (root / split / f"{number:012}.jpg").write_bytes(photo)
    annotations = []
    for number, (image, label, points) in enumerate(objects, 1):
        box = np.r_[points.min(0), np.ptp(points, axis=0)].round(2).tolist()
        ids = dict(id=number, image_id=int(image), category_id=standards.COCO_IDS[label])
        shape = dict(bbox=box, area=0.6 * box[2] * box[3], segmentation=[points.ravel().tolist()])
        annotations.append(dict(ids, **shape, iscrowd=0))
    names = zip(standards.COCO_IDS, standards.classes_of("COCO"), strict=True)
    size = dict(width=WIDTH, height=HEIGHT)
    content = dict(
        info={},
        images=[dict(id=n, file_name=f"{n:012}.jpg", **size) for n in range(images)],
        categories=[dict(id=key, name=name) for key, name in names],
        annotations=annotations,
    )
    (root / f"annotations/instances_{split}.json").write_text(json.dumps(content))


def coco_config(root):
    cfg = load_config("mask_rcnn_shift_t_coco", None)
    for split in ("train", "val", "test"):
        cfg[f"{split}_dataloader"].dataset.data_root = str(root)
    cfg.val_evaluator.ann_file = str(root / "annotations/instances_val2017.json")
    init_default_scope("mmdet")
    MMLogger.get_current_instance().setLevel("ERROR")
    return cfg


def scoring(root, images, encoded=False):
    """Score 100 full-size masks an image, the two metrics taking each image in turn."""
    rng = np.random.default_rng(0)
    shapes = outlines(rng, SCENES * DETECTIONS).reshape(SCENES, DETECTIONS, -1, 2)
    masks = np.zeros((SCENES, DETECTIONS, HEIGHT, WIDTH), np.uint8)
    for index in np.ndindex(SCENES, DETECTIONS):
        cv2.fillPoly(masks[index], [shapes[index].astype(np.int32)], 1)
    boxes = torch.from_numpy(np.concatenate([shapes.min(2), shapes.max(2)], 2)).float()
    labels = np.take_along_axis(
        rng.integers(80, size=(images, 12)), rng.integers(12, size=(images, DETECTIONS)), 1
    )
    objects = [
        (image, labels[image, n], shapes[image % SCENES, n] + rng.normal(0, 2, 2))
        for image in range(images)
        for n in range(min(DETECTIONS, rng.poisson(OBJECTS_PER_IMAGE)))
    ]
    write_split(root, "val2017", images, objects)
    seconds, metrics, scores = Counter(), {}, {}

    @contextlib.contextmanager
    def timed(*key):
        start = time.process_time()
        with contextlib.redirect_stdout(io.StringIO()):
            yield
        seconds[key] += time.process_time() - start

    for side in ("stock", "ours"):
        cfg = coco_config(root)
        if side == "ours":
            data = prepare_data(cfg, DETECTION.data, None, training=False)
            cfg.val_evaluator = data.bind(cfg.val_evaluator)
        with timed(side, "score"):
            metrics[side] = METRICS.build(cfg.val_evaluator)
        metrics[side].dataset_meta = dict(classes=standards.classes_of("COCO"))
    given = [encode_masks(m) if encoded else torch.from_numpy(m) for m in masks.view(bool)]
    for image in range(images):
        predicted = dict(
            bboxes=boxes[image % SCENES],
            labels=torch.from_numpy(labels[image]),
            scores=torch.from_numpy(rng.random(DETECTIONS) * np.linspace(1, 0.1, DETECTIONS) ** 4),
        )
        for side in sorted(metrics, reverse=image % 2 == 0):
            # mmdet's metric edits the encoded masks that it is given.
            own = given[image % SCENES]
            found = dict(predicted, masks=list(map(dict, own)) if encoded else own)
            sample = dict(img_id=image, ori_shape=(HEIGHT, WIDTH), pred_instances=found)
            with timed(side, "encode"):
                metrics[side].process(None, [sample])
    for side in ("ours", "stock"):
        with timed(side, "score"):
            scores[side] = metrics[side].evaluate(images)["coco/segm_mAP"]
    for parts in (["encode"], ["score"], ["encode", "score"]):
        stock, ours = (sum(seconds[side, part] for part in parts) for side in ("stock", "ours"))
        print(f"{' and '.join(parts)}: {stock:.1f} / {ours:.1f} CPU s = {stock / ours:.1f}x")
    print(f"mask AP: {scores}")


def write_coco_sized(root, images):
    rng = np.random.default_rng(0)
    for split, size in dict(train2017=images, val2017=images * 5 // 118).items():
        count = round(size * OBJECTS_PER_IMAGE)
        columns = rng.integers(size, size=count), rng.integers(80, size=count), outlines(rng, count)
        write_split(root, split, size, zip(*columns, strict=True))


def start_up(root, side):
    """Build both datasets and the metric. Return the CPU seconds and the added peak memory."""
    cfg = coco_config(root)
    DATASETS.get("mmdet.CocoDataset"), METRICS.get("mmdet.CocoMetric")
    memory, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, cpu_seconds()
    settings = [cfg.train_dataloader.dataset, cfg.val_dataloader.dataset, cfg.val_evaluator]
    if side == "ours":
        data = prepare_data(cfg, DETECTION.data, None, training=True)
        settings = data.bind(
            [cfg.train_dataloader.dataset, cfg.val_dataloader.dataset, cfg.val_evaluator]
        )
    with contextlib.redirect_stdout(io.StringIO()):
        built = [DATASETS.build(dataset) for dataset in settings[:2]]
        METRICS.build(settings[2])
    added = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - memory) / 1024
    return f"{cpu_seconds() - start:.1f} CPU s, {added:.0f} MiB, {len(built[0])} images"


def cpu_seconds():
    """With those of the processes that read the images."""
    return sum(os.times()[:4])


def in_new_process(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def checking(root, images):
    in_new_process(write_coco_sized, root, images)
    for side in ("stock", "ours"):
        print(f"{side}: {in_new_process(start_up, root, side)}")


if __name__ == "__main__":
    benchmarks = dict(
        scoring=scoring, scoring_encoded=partial(scoring, encoded=True), checking=checking
    )
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--images", type=int, required=True)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        benchmarks[args.benchmark](Path(folder), args.images)
