"""Measure what the report costs, on generated predictions.

python benchmarks/report.py WORK_DIR [--images 5000] [--classes 80] [--side 640]

Run it at two values of --side to see that the memory which is kept does not follow the pixels.
"""

import argparse
import json
import pickle
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from mmengine.evaluator import Evaluator

from shiftvit_mm.data import PreparedData, prepare_data
from shiftvit_mm.evaluation.iou_metric import IoUMetric
from shiftvit_mm.evaluation.report.files import write_report
from shiftvit_mm.evaluation.results_file import build_coco_metric
from shiftvit_mm.tasks import task_named
from shiftvit_mm.utils.config_files import load_config

OBJECTS, BOXES = 7, 100  # For each image, as in COCO.
rng = np.random.default_rng(0)


def write_photos(folder, args):
    """Links to one image with fine detail, which JPEG cannot shrink more than it does a photo."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{number}.jpg" for number in range(args.images)]
    noise = rng.integers(256, size=(180, 240, 3), dtype=np.uint8)
    cv2.imwrite(str(paths[0]), cv2.resize(noise, (args.side, args.side * 3 // 4)))
    for path in paths[1:]:
        if not path.exists():
            path.hardlink_to(paths[0])
    return paths


def unchecked(task, names, args):
    report = dict(task=task, classes=names, images={"val": args.images})
    return PreparedData(names, "", report, [], fingerprint=None)


def detection(names, photos, args):
    boxes = rng.uniform(0.02, 0.37, (args.images, OBJECTS, 4)) * args.side
    labels = rng.integers(len(names), size=(args.images, OBJECTS))
    size = dict(width=args.side, height=args.side * 3 // 4)
    content = dict(
        images=[dict(id=n, file_name=path.name, **size) for n, path in enumerate(photos)],
        categories=[dict(id=label, name=name) for label, name in enumerate(names)],
        annotations=[
            dict(image_id=n, category_id=int(label), bbox=box.tolist(), area=box[2] * box[3])
            for n in range(args.images)
            for label, box in zip(labels[n], boxes[n], strict=True)
        ],
    )
    (args.work_dir / "annotations").mkdir(exist_ok=True)
    (args.work_dir / "annotations/instances_val.json").write_text(json.dumps(content))
    cfg = load_config("quick/mask_rcnn")
    data = prepare_data(cfg, task_named("detection").data, args.work_dir, training=False)

    def predict(number):
        near, noise = rng.integers(OBJECTS, size=BOXES), rng.random(BOXES)
        found = boxes[number, near] * (1 + noise[:, None] * rng.uniform(-1, 1, (BOXES, 4)))
        found[:, 2:] += found[:, :2]
        others = rng.integers(len(names), size=BOXES)
        predicted = dict(
            bboxes=found,
            labels=np.where(rng.random(BOXES) < noise, others, labels[number, near]),
            scores=(1 - noise) ** 4 * rng.uniform(0.5, 1, BOXES),
        )
        return dict(
            img_id=number, pred_instances={k: torch.tensor(v) for k, v in predicted.items()}
        )

    return data, build_coco_metric(data.bind(cfg.test_evaluator)), predict


def segmentation(names, photos, args):
    def predict(number):
        truth = rng.choice(rng.integers(len(names), size=10), (12, 16))
        guess = np.where(rng.random(truth.shape) < 0.3, rng.integers(len(names)), truth)
        size = (args.side, args.side * 3 // 4)
        truth, guess = (
            torch.tensor(cv2.resize(labels.astype(np.int32), size, interpolation=cv2.INTER_NEAREST))
            for labels in (truth, guess)
        )
        maps = dict(gt_sem_seg=dict(data=truth[None]), pred_sem_seg=dict(data=guess[None]))
        return dict(img_path=str(photos[number]), **maps)

    return unchecked("segmentation", names, args), IoUMetric(prefix=""), predict


def classification(names, photos, args):
    from mmpretrain.evaluation import Accuracy

    def predict(number):
        label, logits = number % len(names), rng.normal(0, 2, len(names))
        logits[label] += 8
        logits[label ^ 1 if label ^ 1 < len(names) else 0] += 5 * rng.random()
        scores = torch.tensor(logits).softmax(0).float()
        return dict(img_path=str(photos[number]), gt_label=torch.tensor([label]), pred_score=scores)

    return unchecked("classification", names, args), Accuracy(), predict


def measure(task, photos, args):
    names = [f"class {label}" for label in range(args.classes)]
    data, metric, predict = task(names, photos, args)
    analyzer = task_named(task.__name__).training.analyzer([metric])
    evaluator = Evaluator([metric, analyzer])
    evaluator.dataset_meta = dict(classes=names)
    recording = 0.0
    for number in range(args.images):
        samples = [predict(number)]
        metric.process(None, samples)
        start = time.process_time()
        analyzer.process(None, samples)
        recording += time.process_time() - start
    kept = len(pickle.dumps(analyzer.results))
    metrics = evaluator.evaluate(args.images)
    start = time.process_time()
    analysis = analyzer.analyze()
    analyzed = time.process_time()
    folder = args.work_dir / task.__name__
    write_report(folder, analysis, data, subject="generated predictions", metrics=metrics)
    written = sum(path.stat().st_size for path in folder.iterdir())
    return (
        f"{task.__name__}: {recording:.1f} s of CPU time to record, {analyzed - start:.1f} to "
        f"analyze and {time.process_time() - analyzed:.1f} to write; records of "
        f"{kept / 1e6:.1f} MB, files of {written / 1e6:.1f} MB"
    )


def main():
    tasks = {task.__name__: task for task in (classification, detection, segmentation)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=tasks)
    parser.add_argument("--images", type=int, default=5000)
    parser.add_argument("--classes", type=int, default=80)
    parser.add_argument("--side", type=int, default=640, help="the images' long side")
    args = parser.parse_args()
    photos = write_photos(args.work_dir / "val", args)
    print(*[measure(tasks[name], photos, args) for name in args.tasks], sep="\n")


if __name__ == "__main__":
    main()
