"""Predictions with known mistakes, taken through the metrics to a written report."""

import json

import numpy as np
import torch
from data_builders import Run, annotation, detection_config, save_image, write_coco
from mmengine.evaluator import Evaluator

from shiftvit_mm.data import PreparedData
from shiftvit_mm.evaluation import score_predictions
from shiftvit_mm.evaluation.report.detection import DetectionAnalyzer
from shiftvit_mm.evaluation.report.files import write_report
from shiftvit_mm.evaluation.results_file import build_coco_metric
from shiftvit_mm.tasks import task_named

SIDE = 256


def written(folder, analyzer, data, metrics):
    write_report(folder, analyzer.analyze(), data, subject="planted", metrics=metrics)
    return json.loads((folder / "report.json").read_text())


def report_on(folder, task, metric, names, samples):
    analyzer = task_named(task).training.analyzer([metric])
    evaluator = Evaluator([metric, analyzer])
    evaluator.dataset_meta = dict(classes=names)
    metrics = evaluator.offline_evaluate(samples)
    data = PreparedData(
        names,
        "",
        dict(task=task, classes=names, images={"val": len(samples)}),
        [],
        fingerprint=None,
    )
    return written(folder, analyzer, data, metrics)


def classified(folder, names, outcomes, file="{}.png"):
    """Each outcome is a true label, a predicted label and its score."""
    from mmpretrain.evaluation import Accuracy

    samples = []
    for number, (truth, predicted, score) in enumerate(outcomes):
        scores = torch.full([len(names)], (1 - score) / (len(names) - 1))
        scores[predicted] = score
        path = str(folder / file.format(number))
        samples.append(dict(img_path=path, gt_label=torch.tensor([truth]), pred_score=scores))
    return report_on(folder, "classification", Accuracy(), names, samples)


def label_maps(number, truth, predicted):
    truth, predicted = (dict(data=torch.as_tensor(labels)[None]) for labels in (truth, predicted))
    return dict(img_path=f"{number}.png", gt_sem_seg=truth, pred_sem_seg=predicted)


def segmented(folder, names, pairs):
    from shiftvit_mm.evaluation.iou_metric import IoUMetric

    samples = [label_maps(number, *pair) for number, pair in enumerate(pairs)]
    return report_on(folder, "segmentation", IoUMetric(classwise=True), names, samples)


def detected(folder, names, objects, boxes, images, file="{}.png", crowds=()):
    """An object is an image, a label and a box. A predicted box has its score before the box."""
    content = dict(
        images=[
            dict(id=n, file_name=file.format(n), width=SIDE, height=SIDE) for n in range(images)
        ],
        categories=[dict(id=label, name=name) for label, name in enumerate(names)],
        annotations=[
            annotation(number + 1, image, label, *box) | dict(iscrowd=int(number in crowds))
            for number, (image, label, box) in enumerate(objects)
        ],
    )
    for image in content["images"]:
        save_image(folder / "val" / image["file_name"], np.zeros((SIDE, SIDE), np.uint8))
    run = Run(detection_config(), write_coco(folder, val=content), training=False)
    entries = [dict(image_id=i, category_id=k, score=s, bbox=list(box)) for i, k, s, box in boxes]
    (folder / "results.txt").write_text(json.dumps(entries))
    metric = build_coco_metric(run.data.bind(run.cfg.test_evaluator))
    metrics = score_predictions(metric, folder / "results.txt")
    return written(folder, DetectionAnalyzer([metric]), run.data, metrics)


def cells(report):
    return {(cell["truth"], cell["predicted"]): cell["count"] for cell in report["confusion"]}
