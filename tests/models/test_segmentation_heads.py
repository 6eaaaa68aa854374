"""Whole segmentors against the same weights in mmseg's own heads."""

import pytest
import torch
from head_checks import assert_near, losses_and_gradients, with_stock_twin
from mmengine.structures import PixelData
from mmseg.models import SegTTAModel
from mmseg.structures import SegDataSample

from shiftvit_mm.errors import UserError
from shiftvit_mm.models import segmentation
from shiftvit_mm.models.segmentation import use_labels_only

SIZE = 70, 90
SMALL = {
    "model.backbone.arch.depths": (1, 1, 1, 1),
    "model.decode_head": dict(channels=16, num_classes=5, dropout_ratio=0),
    "model.auxiliary_head": dict(channels=16, num_classes=5, dropout_ratio=0),
}


def twins(**decode_head):
    options = {f"model.decode_head.{key}": value for key, value in decode_head.items()}
    return with_stock_twin("quick/upernet", SMALL | options)


@pytest.fixture(scope="module")
def models():
    return twins()


def batch(ignored=0.2, classes=5, **meta):
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(classes, (4, 1, *SIZE), generator=generator)
    labels[torch.rand(labels.shape, generator=generator) < ignored] = 255
    meta = dict(img_shape=SIZE, ori_shape=(101, 77), img_path="a.png") | meta
    samples = [SegDataSample(metainfo=meta, gt_sem_seg=PixelData(data=mask)) for mask in labels]
    gains = torch.arange(1.0, 5.0).view(4, 1, 1, 1)
    return torch.randn(4, 3, *SIZE, generator=generator) + gains, samples


def assert_same_training(ours, stock, data):
    losses, gradients = losses_and_gradients(ours, *data)
    expected_losses, expected_gradients = losses_and_gradients(stock, *data)
    assert_near(losses, expected_losses)
    assert_near(gradients, expected_gradients, 1e-4)
    assert_near(ours.state_dict(), stock.state_dict())


@pytest.mark.parametrize("ignored", [0.2, 1.0])
def test_losses_gradients_and_statistics_are_mmsegs(ignored):
    assert_same_training(*twins(), batch(ignored))


@pytest.mark.parametrize(
    "options",
    [
        dict(align_corners=True, norm_cfg=None, loss_decode=dict(avg_non_ignore=True)),
        dict(conv_cfg=dict(type="mmengine.ConvWS"), loss_decode=dict(class_weight=[1, 2, 3, 4, 5])),
        dict(sampler=dict(type="OHEMPixelSampler", thresh=0.5, min_kept=100)),
    ],
)
def test_mmsegs_options_keep_their_meaning(options):
    assert_same_training(*twins(**options), batch(ignored=0 if "conv_cfg" in options else 0.2))


@pytest.mark.parametrize(
    "meta",
    [
        {},
        dict(flip=True, flip_direction="horizontal", pad_shape=SIZE, padding_size=(0, 9, 0, 4)),
        dict(flip=True, flip_direction="vertical", img_padding_size=(1, 2, 3, 4)),
    ],
)
@torch.no_grad()
def test_logits_and_labels_are_mmsegs(models, meta, monkeypatch):
    ours, stock = (model.eval() for model in models)
    stock.load_state_dict(ours.state_dict())
    expected = stock.predict(*batch(**meta))[1]
    assert_near(ours.predict(*batch(**meta))[1].seg_logits.data, expected.seg_logits.data)

    monkeypatch.setattr(ours, "test_cfg", ours.test_cfg)
    use_labels_only(ours)
    found = ours.predict(*batch(**meta))[1]
    assert "seg_logits" not in found
    assert len(expected.pred_sem_seg.data.unique()) > 1
    assert found.pred_sem_seg.data.shape == expected.pred_sem_seg.data.shape
    assert (found.pred_sem_seg.data != expected.pred_sem_seg.data).sum() <= 1


@torch.no_grad()
def test_augmented_testing_keeps_the_logits_that_it_merges(models):
    ours, stock = (SegTTAModel(model.eval()) for model in models)
    stock.load_state_dict(ours.state_dict())
    use_labels_only(ours)

    def labels(model):
        inputs, samples = batch()
        views = dict(inputs=[[x] for x in 50 * inputs], data_samples=[[s] for s in samples])
        return model.test_step(views)[0].pred_sem_seg.data

    assert (labels(ours) != labels(stock)).sum() <= 1


@torch.no_grad()
def test_augmented_testing_in_batches_gives_mmsegs_labels(models):
    ours, stock = segmentation.SegTTAModel(models[0].eval()), SegTTAModel(models[1].eval())
    stock.load_state_dict(ours.state_dict())
    views = dict(inputs=[], data_samples=[])
    for size, flip in [(SIZE, False), ((40, 50), False), (SIZE, True)]:
        images, samples = batch(img_shape=size, flip=flip, flip_direction="horizontal")
        views["inputs"].append(list(50 * images[:2, :, : size[0], : size[1]]))
        views["data_samples"].append(samples[:2])
    for found, expected in zip(ours.test_step(views), stock.test_step(views), strict=True):
        assert "seg_logits" not in found
        assert len(expected.pred_sem_seg.data.unique()) > 1
        assert (found.pred_sem_seg.data != expected.pred_sem_seg.data).sum() <= 1
        assert torch.equal(found.gt_sem_seg.data, expected.gt_sem_seg.data)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_trains_to_the_same_loss(models, dtype):
    exact = losses_and_gradients(models[0], *batch())[0]
    losses, gradients = losses_and_gradients(models[0], *batch(), dtype)
    assert_near(losses["decode.loss_ce"], exact["decode.loss_ce"], 1e-3)
    assert all(gradient.isfinite().all() for gradient in gradients.values())


def test_a_label_past_the_classes_is_named(models):
    with pytest.raises(UserError, match="label 5, but the head has 5 classes"):
        losses_and_gradients(models[0], *batch(classes=6))
