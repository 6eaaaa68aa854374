"""The detectors' step has fixed shapes, and samples as mmdet does."""

import copy
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from detector_twins import BOXES, CASCADE, MASK_RCNN, labelled, loaded
from hypothesis import given, settings
from hypothesis import strategies as st
from mmdet.models.task_modules import MaxIoUAssigner, RandomSampler
from mmengine.structures import InstanceData
from probes import OperatorCounter

from shiftvit_mm.engine.loops.prefetch import map_tensors
from shiftvit_mm.models.build import build_model
from shiftvit_mm.models.detection.padded import ground_truth
from shiftvit_mm.models.detection.sampling import sample_boxes
from shiftvit_mm.ops.detection.rows import skips_padding
from shiftvit_mm.utils.config_files import load_config

OVERLAPS = dict(type="mmdet.BboxOverlaps2D")


@pytest.mark.parametrize("recipe", [MASK_RCNN, CASCADE], ids=["mask_rcnn", "cascade"])
def test_the_step_runs_on_meta_with_as_many_operators_for_16_images_as_for_2(recipe, monkeypatch):
    """A tensor on `meta` has no values, so nothing in the step can wait for one."""
    name, options = recipe
    options = options | {"model.train_cfg.rpn_proposal": dict(nms_pre=300, max_per_img=600)}
    model = build_model(load_config(name, copy.deepcopy(options))).to("meta").train()

    def counted(images):
        samples = [labelled(BOXES[number % 2] * (number + 1)) for number in range(images)]
        batch = model.data_preprocessor.collate(loaded(samples))
        batch = map_tensors(lambda tensor: tensor.to("meta"), batch)
        model.zero_grad()
        with OperatorCounter() as counter, monkeypatch.context() as patched:
            patched.setattr(torch.Tensor, "new_tensor", None)  # The counter misses this upload.
            losses = model(**model.data_preprocessor(batch, True), mode="loss")
            model.parse_losses(losses)[0].backward()
        assert all(parameter.grad is not None for parameter in model.parameters())
        assert counter.uploads == 0
        return counter.counts

    counted(1)  # This one makes the anchors.
    assert counted(16) == counted(2)


boxes = st.builds(
    lambda x, y, w, h: [x, y, x + w, y + h], *[st.integers(0, 6)] * 2, *[st.integers(1, 6)] * 2
)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.lists(boxes, max_size=5), min_size=2, max_size=2),
    st.lists(boxes, min_size=1, max_size=30),
    st.fixed_dictionaries(
        dict(num=st.integers(4, 20), neg_pos_ub=st.sampled_from([-1, 0, 1.5, 3]))
        | dict(add_gt_as_proposals=st.booleans())
    ),
    st.booleans(),
)
def test_a_draw_has_mmdets_assignments_and_counts(objects, candidates, options, low_quality):
    assigner = MaxIoUAssigner(0.5, 0.3, 0.1, match_low_quality=low_quality, iou_calculator=OVERLAPS)
    sampler = RandomSampler(pos_fraction=0.25, **options)
    samples = [labelled(each, (16, 16)) for each in objects]
    priors = torch.tensor(candidates).float().expand(2, -1, -1)
    truth = ground_truth(samples, with_masks=False)
    drawn = sample_boxes(assigner, sampler, priors, priors[..., 0] >= 0, truth)
    for image, sample in enumerate(samples):
        own = InstanceData(priors=priors[image])
        assigned = assigner.assign(own, sample.gt_instances)
        expected = sampler.sample(assigned, own, sample.gt_instances)
        _, index, found, positive, valid = (part[image] for part in drawn)
        assert positive.sum() == len(expected.pos_inds)
        assert (valid & ~positive).sum() == len(expected.neg_inds)
        added = len(objects[image]) * sampler.add_gt_as_proposals
        index = torch.where(index < 0, index + truth.valid.shape[1], index + added)[valid]
        assert len(index.unique()) == len(index)
        assert torch.equal(assigned.gt_inds[index], ((found + 1) * positive)[valid])


def test_every_pair_of_candidates_is_drawn_equally_often():
    draws = 4000
    priors = torch.tensor([[0.0, 0, 8, 8]] * 5 + [[9.0, 9, 12, 12]] * 12).expand(draws, -1, -1)
    one = ground_truth([labelled([[0, 0, 8, 8]])], with_masks=False)
    truth = map_tensors(partial(torch.repeat_interleave, repeats=draws, dim=0), one)
    assigner = MaxIoUAssigner(0.5, 0.5, iou_calculator=OVERLAPS)
    sampler = RandomSampler(8, 0.25, add_gt_as_proposals=False)
    torch.manual_seed(0)
    drawn = sample_boxes(assigner, sampler, priors, priors[..., 0] >= 0, truth)
    chosen = torch.zeros(draws, 17).scatter_(1, drawn.places, 1)
    # 2 of the 5 positives, and independently 6 of the 12 negatives.
    expected = torch.full((17, 17), 2 / 5 * 6 / 12)
    expected[:5, :5] = torch.full((5, 5), 2 / 5 * 1 / 4).fill_diagonal_(2 / 5)
    expected[5:, 5:] = torch.full((12, 12), 6 / 12 * 5 / 11).fill_diagonal_(6 / 12)
    assert (chosen.T @ chosen / draws - expected).abs().max() < 4 * 0.5 / draws**0.5


@pytest.mark.parametrize(("device", "skips"), [("cpu", True), ("mps", True), ("cuda", False)])
def test_only_a_device_with_our_kernels_keeps_the_padding(device, skips):
    """The others wait anyway, and MPS lacks the float64 of the masked batch norm."""
    mask = SimpleNamespace(device=torch.device(device))
    assert skips_padding(mask) == skips
