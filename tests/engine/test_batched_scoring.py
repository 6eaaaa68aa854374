"""Scores do not depend on which images share a pass, and a pass does not wait for each image."""

import json
import pickle
import shutil

import pytest
import torch
from mmengine.evaluator import Evaluator
from mmengine.model import BaseModel
from mmpretrain.structures import DataSample
from PIL import Image
from planted import label_maps
from probes import OperatorCounter

import shiftvit_mm
from shiftvit_mm.engine.loops import val_loop
from shiftvit_mm.evaluation.iou_metric import IoUMetric
from shiftvit_mm.evaluation.report.segmentation import SegmentationAnalyzer
from shiftvit_mm.models.build import build_model, use_compact_outputs
from shiftvit_mm.models.mixed_precision import InferenceStep
from shiftvit_mm.models.shiftvit import ShiftViT
from shiftvit_mm.ops.transfers import Download
from shiftvit_mm.tasks import task_named
from shiftvit_mm.utils.config_files import load_config


@pytest.fixture
def scored(trained, tmp_path, monkeypatch):
    """`scored(task, data, ...)` gives the report, and how many images each pass held."""
    passes, forward = [], ShiftViT.forward
    monkeypatch.setattr(
        ShiftViT, "forward", lambda net, x: passes.append(len(x)) or forward(net, x)
    )

    order, process = [], Evaluator.process

    def note_order(evaluator, data_samples, data_batch):
        """mmengine takes the last results of each process for the sampler's padding."""
        order.extend(sample.img_path for sample in data_samples)
        process(evaluator, data_samples, data_batch)

    monkeypatch.setattr(Evaluator, "process", note_order)

    def score(task, data, **options):
        folder = trained(task)
        passes.clear()
        options |= dict(data=data, work_dir=tmp_path / "test", overwrite=True)
        result = shiftvit_mm.test(folder / "config.py", folder / "last.pth", **options)
        report = json.loads((result.work_dir / "report.json").read_text())
        files = [image["file"] for image in report["worst_images"]]
        return (result.metrics, report.get("confusion"), files, order[-5:]), passes.copy()

    return score


@pytest.mark.parametrize(("tta", "batches"), [(False, [3, 2]), (True, [6] * 3 + [4] * 3)])
def test_a_segmentors_scores_do_not_depend_on_the_batch(
    tta, batches, scored, shapes, tmp_path, monkeypatch
):
    data = shutil.copytree(shapes("segmentation"), tmp_path / "data")
    for folder in ("images", "masks"):
        for path in sorted((data / folder / "val").iterdir())[1::2]:
            Image.open(path).crop((0, 0, 96, 48)).save(path)
    alone, _ = scored("segmentation", data, tta=tta)
    if not tta:  # On a CPU, the loader's own batch is split by size.
        _, passes = scored("segmentation", data, cfg_options={"test_dataloader.batch_size": 5})
        assert passes[-2:] == batches
    monkeypatch.setattr(val_loop, "pixels_per_pass", lambda device: 2**23)
    together, passes = scored("segmentation", data, tta=tta)
    assert passes[-len(batches) :] == batches
    assert together == alone

    if not tta:  # Room for two of the square images: a first window of 4 or 5, and the rest.
        monkeypatch.setattr(val_loop, "pixels_per_pass", lambda device: 2 * 180**2)
        limited, passes = scored("segmentation", data)
        assert (max(passes), sum(passes[1:])) == (2, 5)
        assert limited == alone


@pytest.mark.parametrize(
    ("side", "original", "views", "held"),
    [(512, 512, 1, 64), (512, 4096, 1, 1), (16, 16, 1, 128), (16, 16, 4, 32)],
    ids=["plain", "large labels", "many files", "many views"],
)
def test_a_window_bounds_the_label_maps_and_the_shared_tensors(side, original, views, held):
    loop = object.__new__(val_loop.ValidationLoop)
    loop.dataloader, loop._most_pixels, loop._window = range(10**6), 2**23, {}
    sample = DataSample(metainfo=dict(ori_shape=(original, original)))
    batch = dict(inputs=[torch.empty(3, side, side)], data_samples=[sample])
    if views > 1:
        batch = {key: [value] * views for key, value in batch.items()}
    windows = (loop._fill_window(index, batch) for index in loop.dataloader)
    assert len(next(filter(None, windows))) == held


def test_a_detectors_scores_do_not_depend_on_the_batch(scored, shapes, monkeypatch):
    options = {"model.test_cfg.rcnn.score_thr": 0.0}
    (alone, *_), _ = scored("detection", shapes("detection"), cfg_options=options)
    monkeypatch.setattr(val_loop, "pixels_per_pass", lambda device: 3 * 2**20)
    (together, *_), passes = scored("detection", shapes("detection"), cfg_options=options)
    assert max(passes) == 3
    assert together == pytest.approx(alone, nan_ok=True)
    assert alone["coco/bbox_AR_100"] > 0


def test_a_classifiers_scores_do_not_depend_on_the_batch(scored, shapes):
    (alone, _), (together, passes) = (
        scored("classification", shapes("classification"), cfg_options={key: size})
        for key, size in [("test_dataloader.batch_size", 1), ("test_dataloader.batch_size", 4)]
    )
    assert passes[-2:] == [4, 1]
    assert together == alone


def test_labels_are_predicted_and_counted_without_leaving_the_device():
    model = build_model(load_config("quick/upernet")).to("meta").eval()
    use_compact_outputs(model)
    metric = IoUMetric()
    analyzer = SegmentationAnalyzer([metric])
    metric.dataset_meta = analyzer.dataset_meta = dict(classes=range(150))
    sample = task_named("segmentation").workload.label_image((50, 70))
    sample.set_metainfo(dict(img_shape=(64, 96), ori_shape=(50, 70)))
    batch = dict(inputs=list(torch.zeros(4, 3, 64, 96)), data_samples=[sample] * 4)
    with torch.no_grad(), OperatorCounter() as counter:
        outputs = [output.to_dict() for output in model.test_step(batch)]
        metric.process(batch, outputs)
        summaries = [analyzer.summarize(output) for output in outputs]
    assert counter.uploads <= 1
    assert [row[0].is_meta for row in metric.results] == [True] * 4
    assert {part.dtype for part in metric.results[0]} == {torch.long}  # MPS has no float64.
    assert summaries[3]["counts"].shape == (150, 150)


@pytest.fixture
def downloads(monkeypatch):
    """Take the CPU for a GPU, and list the number of copies behind each wait."""
    counts, wait = [], Download.wait
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    monkeypatch.setattr(Download, "wait", lambda self: counts.append(len(wait(self))) or wait(self))
    return counts


def test_the_counts_of_many_images_come_to_the_host_together(downloads):
    metric = IoUMetric()
    analyzer = SegmentationAnalyzer([metric])
    metric.dataset_meta = analyzer.dataset_meta = dict(classes=["a", "b"])
    samples = [label_maps(n, [[0, 1], [1, 1]], [[0, 1], [n % 2, 1]]) for n in range(8)]
    metric.process(None, samples)
    analyzer.process(None, samples)
    assert metric.evaluate(8)["aAcc"] == 87.5
    assert [record.shares["Wrong pixels"] for record in analyzer.results] == [0.25, 0] * 4
    assert downloads == [2, 1]


def test_a_classifiers_scores_come_to_the_host_together(downloads):
    class Echo(BaseModel):
        forward = None

        def test_step(self, scores):
            return [DataSample().set_pred_score(row).set_gt_label(0) for row in scores]

    model, scores = Echo(), torch.rand(64, 1000)
    model.weight = torch.nn.Parameter(torch.ones(1))
    samples = InferenceStep(model, None)(scores)
    assert downloads == [2]
    assert torch.equal(torch.stack([sample.pred_score for sample in samples]), scores)
    assert len(pickle.dumps(samples[0].pred_score)) < 2 * scores[0].nbytes
