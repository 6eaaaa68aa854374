"""Our checkpoints and our predictions, beside the task libraries' own."""

import numpy as np
import pytest
from mmengine import DefaultScope

import shiftvit_mm
from shiftvit_mm.data.listing import list_images


@pytest.fixture
def run(trained, shapes):
    def files(task):
        image = next(path for path in list_images(shapes(task)) if "mask" not in str(path.parent))
        return str(trained(task) / "config.py"), str(trained(task) / "last.pth"), str(image)

    # mmpretrain's inferencer needs its own scope, and the other two set theirs for good.
    with DefaultScope.overwrite_default_scope("mmpretrain"):
        yield files


def test_mmdet_gives_the_same_detections(run):
    from mmdet.apis import inference_detector, init_detector

    config, checkpoint, image = run("detection")
    ours, model = (
        shiftvit_mm.load(checkpoint)(image),
        init_detector(config, checkpoint, device="cpu"),
    )
    theirs = inference_detector(model, image).pred_instances.numpy()
    assert tuple(model.dataset_meta["classes"]) == ours.classes.names
    assert len(ours)
    np.testing.assert_allclose(theirs.bboxes, ours.boxes, atol=1e-3)
    assert np.array_equal(theirs.masks, ours.masks)


def test_mmseg_gives_the_same_labels(run):
    from mmseg.apis import inference_model, init_model

    config, checkpoint, image = run("segmentation")
    theirs = inference_model(init_model(config, checkpoint, device="cpu"), image)
    ours = shiftvit_mm.load(checkpoint)(image)
    assert np.mean(theirs.pred_sem_seg.data[0].numpy() != ours.labels) < 1e-3


def test_mmpretrain_gives_the_same_scores(run):
    from mmpretrain import ImageClassificationInferencer

    config, checkpoint, image = run("classification")
    (theirs,) = ImageClassificationInferencer(config, pretrained=checkpoint, device="cpu")(image)
    ours = shiftvit_mm.load(checkpoint)(image)
    assert theirs["pred_class"] == ours.name
    np.testing.assert_allclose(theirs["pred_scores"], ours.scores, atol=1e-6)
