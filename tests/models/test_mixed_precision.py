from copy import deepcopy

import numpy as np
import pytest
import torch
from data_builders import TASK_NAMES
from mmengine.dataset import pseudo_collate

import shiftvit_mm
from shiftvit_mm.cli import main
from shiftvit_mm.models.mixed_precision import InferenceStep
from shiftvit_mm.ops.dispatch import inference_dtype

PHOTO = np.random.default_rng(0).integers(256, size=(40, 48, 3), dtype=np.uint8)
# A layer in each head, whose overflow a threshold, a sigmoid or an argmax would hide.
LAYERS = [
    ("classification", "head.fc"),
    ("segmentation", "decode_head.conv_seg"),
    ("detection", "rpn_head.rpn_conv"),
    ("detection", "roi_head.bbox_head.shared_fcs.0"),
    ("detection", "roi_head.mask_head.convs.0.conv"),
]


def outputs(sample):
    if (found := sample.get("pred_instances")) is not None:
        return [found.bboxes.tolist(), found.scores.tolist(), found.get("masks")]
    return (sample.get("pred_sem_seg") or sample).get("data", sample.get("pred_score")).tolist()


@pytest.mark.parametrize(("task", "layer"), LAYERS)
def test_a_batch_that_overflows_float16_is_computed_again_in_float32(task, layer, trained):
    predictor = shiftvit_mm.load(trained(task) / "last.pth")
    model, batch = predictor.model, pseudo_collate([predictor.prepare(PHOTO).packed])
    passes = []
    model.backbone.register_forward_hook(lambda *_: passes.append(torch.is_autocast_enabled("cpu")))
    step = InferenceStep(model, torch.float16)
    with torch.no_grad():
        step(deepcopy(batch))
        assert passes == [True]
        model.get_submodule(layer).bias[0] = 1e5
        expected = outputs(model.test_step(deepcopy(batch))[0])
        assert outputs(step(batch)[0]) == expected
    assert passes == [True, False, True, False]


@pytest.mark.parametrize(
    ("device", "amp", "dtype"),
    [
        ("cuda", None, torch.float16),
        ("cuda", False, None),
        ("cpu", None, None),
        ("cpu", True, torch.bfloat16),
        ("mps", None, None),
    ],
)
def test_inference_is_16_bit_on_a_gpu_unless_refused(device, amp, dtype):
    assert inference_dtype(torch.device(device), amp) == dtype


@pytest.mark.parametrize("task", TASK_NAMES)
def test_amp_reaches_the_model_and_the_results_are_written(task, trained, shapes, tmp_path):
    weights = trained(task) / "last.pth"
    for amp in False, True:
        predictor, passes = shiftvit_mm.load(weights, amp=amp), []
        predictor.model.backbone.register_forward_hook(
            lambda *_, passes=passes: passes.append(torch.is_autocast_enabled("cpu"))
        )
        assert predictor(PHOTO).to_json()
        assert passes == [amp]
    photo = str(next(shapes(task).rglob("*.jpg")))
    assert main(["predict", str(weights), photo, "--amp", "--out", str(tmp_path)]) == 0


def test_a_model_trained_on_the_kernels_is_not_bound_to_them(shapes, tmp_path):
    options = {"model.backbone.impl": "fused"}
    data = shapes("classification")
    shiftvit_mm.train(
        "quick/classifier", data=data, work_dir=tmp_path, iters=1, cfg_options=options
    )
    predictor = shiftvit_mm.load(tmp_path / "last.pth")
    # 'fused' refuses a hook, as it does a device without kernels.
    predictor.model.backbone.layers[0].blocks[0].register_forward_hook(lambda *_: None)
    assert predictor(PHOTO).scores.sum() == pytest.approx(1)
