"""Each resolved recipe against the papers' settings, typed here a second time."""

import functools
import math

import pytest
import torch
from bundled_configs import bundled_config
from mmengine.optim import OptimWrapper, build_optim_wrapper
from mmengine.registry import PARAM_SCHEDULERS
from timm.scheduler import CosineLRScheduler

from shiftvit_mm.engine.resolve.plan import make_plan
from shiftvit_mm.engine.work_dir.changes import recipe_changes
from shiftvit_mm.models.build import build_model, library_scope
from shiftvit_mm.models.shiftvit import PRESETS
from shiftvit_mm.reproduce.small import small_config
from shiftvit_mm.reproduce.zoo import TABLES, read_rows
from shiftvit_mm.utils.config import entries_in, type_of

IMAGES = dict(imagenet=1281167, coco=117266, ade20k=20210)
# The first config of each recipe is checked in full, and every other against it.
FAMILIES = {
    "imagenet": "shift_t_imagenet",
    "coco": "mask_rcnn_swin_t_coco",
    "3x_coco": "mask_rcnn_swin_t_3x_coco",
    "ade20k": "upernet_swin_t_ade20k",
}
PAPERS_ROWS = [
    row.name
    for table in ("imagenet", "coco", "ade20k")
    for row in TABLES[table].rows
    if "resnet" not in row.name
]


@functools.cache
def config(name):
    return bundled_config(read_rows()[name].config)


def plan_of(name, processes=8):
    return make_plan(config(name), IMAGES[read_rows()[name].dataset.name], processes)


def steps_of(pipeline):
    return {type_of(step): step for step in pipeline}


def holds(entry, **settings):
    return {key: entry.get(key) for key in settings} == settings


def learning_rates(plan, steps):
    optimizer = OptimWrapper(torch.optim.SGD([torch.zeros(1)], lr=plan.lr))
    schedulers = [PARAM_SCHEDULERS.build(dict(s, optimizer=optimizer)) for s in plan.schedulers]
    found = []
    for step in range(max(steps) + 1):
        if step in steps:
            found.append(optimizer.param_groups[0]["lr"])
        for scheduler in schedulers:
            scheduler.step()
    return found


@pytest.mark.parametrize("name", PAPERS_ROWS)
def test_rows_of_a_recipe_differ_only_in_the_model(name):
    family = max((suffix for suffix in FAMILIES if name.endswith(suffix)), key=len)
    for part in config(name).keys() - {"model", "backbone", "channels", "imagenet_weights"}:
        assert config(name)[part] == config(FAMILIES[family])[part], part


@pytest.mark.parametrize(
    ("name", "batch", "lr", "decay", "steps"),
    [
        ("shift_t_imagenet", 1024, 1e-3, 0.05, 300 * 1252),
        ("mask_rcnn_swin_t_coco", 16, 1e-4, 0.05, 12 * 7330),
        ("mask_rcnn_swin_t_3x_coco", 16, 1e-4, 0.05, 36 * 7330),
        ("upernet_swin_t_ade20k", 16, 6e-5, 0.01, 160_000),
        ("deit_b_40_imagenet", 2048, 2e-3, 0.05, 400 * 626),
    ],
)
@pytest.mark.parametrize("processes", [1, 8])
def test_optimizer_batch_and_length(name, batch, lr, decay, steps, processes):
    plan, wrapper = plan_of(name, processes), config(name).optim_wrapper
    assert (plan.batch_size, plan.lr, plan.steps) == (batch, lr, steps)
    assert wrapper.optimizer == dict(type="AdamW", lr=lr, weight_decay=decay)
    assert not wrapper.get("clip_grad")


@pytest.mark.parametrize(
    ("name", "batch"),
    [("resnet50_imagenet", 256), ("mask_rcnn_resnet50_coco", 16), ("upernet_resnet50_ade20k", 16)],
)
def test_baselines_keep_their_batch_on_one_gpu(name, batch):
    assert plan_of(name, 1).batch_size == batch


@pytest.mark.filterwarnings("ignore:Detected call of")
@pytest.mark.parametrize(
    ("name", "images", "expected"),
    [
        # Fewer images make an epoch 500 steps, so that the whole schedule can be walked.
        (
            "mask_rcnn_swin_t_coco",
            500 * 16,
            {0: 1e-7, 250: 5.01e-5, 500: 1e-4, 3999: 1e-4, 4000: 1e-5, 5499: 1e-5, 5500: 1e-6},
        ),
        (
            "mask_rcnn_swin_t_3x_coco",
            500 * 16,
            {500: 1e-4, 13499: 1e-4, 13500: 1e-5, 16499: 1e-5, 16500: 1e-6},
        ),
        ("upernet_swin_t_ade20k", 20210, {750: 2.986e-5, 1500: 5.944e-5, 40000: 4.5e-5}),
    ],
)
def test_learning_rate_at_chosen_steps(name, images, expected):
    rates = learning_rates(make_plan(config(name), images, 8), expected)
    assert rates == pytest.approx(list(expected.values()), rel=2e-3)


def timms_rates(lr, epochs, warmup):
    """With the warm-up's first rate and the cosine's last that both papers' scripts default to."""
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=lr)
    cosine = CosineLRScheduler(optimizer, epochs, 1e-5, warmup_t=warmup, warmup_lr_init=1e-6)
    return [cosine.step(epoch) or optimizer.param_groups[0]["lr"] for epoch in range(epochs)]


@pytest.mark.filterwarnings("ignore:Detected call of")
@pytest.mark.parametrize(
    "name",
    [
        name
        for name, row in read_rows().items()
        if row.dataset.name == "imagenet" and "resnet" not in name
    ],
)
def test_the_rate_in_every_epoch_is_timms(name):
    lr, epochs, warmup = (2e-3, 400, 5) if "deit" in name else (1e-3, 300, 20)
    expected = timms_rates(lr, 90 if "scheme" in name else epochs, warmup)
    if "sgd" in name:  # Its rate is our own choice, and only scales the curve.
        expected = [400 * rate for rate in expected[:warmup]]
    plan = make_plan(config(name), 3 * config(name).auto_scale_lr.base_batch_size, 8)
    rates = learning_rates(plan, range(3 * len(expected)))
    assert rates == pytest.approx([rate for rate in expected for _ in range(3)], rel=1e-12)


def is_norm_or_table(name, tensor):
    return "norm" in name or ".bn." in name or name.endswith("bias_table")


def is_flat_or_table(name, tensor):
    return tensor.ndim == 1 or name.endswith("bias_table")


@pytest.mark.parametrize(
    ("name", "is_exempt"),
    [
        ("shift_t_imagenet", is_flat_or_table),
        ("swin_t_imagenet", is_flat_or_table),
        ("mask_rcnn_shift_t_coco", is_norm_or_table),
        ("mask_rcnn_swin_t_coco", is_norm_or_table),
        ("upernet_shift_t_ade20k", is_norm_or_table),
        ("upernet_swin_t_ade20k", is_norm_or_table),
    ],
)
def test_which_tensors_decay(name, is_exempt):
    cfg = config(name)
    model = build_model(small_config(cfg, 1))
    with library_scope(cfg):
        groups = build_optim_wrapper(model, cfg.optim_wrapper).optimizer.param_groups
    decays = {tensor: group["weight_decay"] for group in groups for tensor in group["params"]}
    full = cfg.optim_wrapper.optimizer.weight_decay
    assert {name: decays[tensor] for name, tensor in model.named_parameters()} == {
        name: 0 if is_exempt(name, tensor) else full for name, tensor in model.named_parameters()
    }


def test_imagenet_augmentation_and_evaluation():
    cfg = config("shift_t_imagenet")
    train = steps_of(cfg.train_dataloader.dataset.pipeline)
    assert list(train)[1:-1] == ["RandomResizedCrop", "RandomFlip", "RandAugment", "RandomErasing"]
    assert holds(train["RandomResizedCrop"], scale=224, interpolation="bicubic")
    assert holds(
        train["RandAugment"], policies="timm_increasing", magnitude_level=9, magnitude_std=0.5
    )
    assert train["RandomErasing"].erase_prob == 0.25
    assert holds(cfg.train_dataloader.sampler, type="RepeatAugSampler", num_repeats=3)
    assert {a.type: a.alpha for a in cfg.model.train_cfg.augments} == dict(Mixup=0.8, CutMix=1.0)
    assert cfg.model.head.loss.label_smooth_val == 0.1
    assert not cfg.get("custom_hooks"), "The reported accuracy is not that of averaged weights."
    test = steps_of(cfg.test_dataloader.dataset.pipeline)
    assert holds(test["ResizeEdge"], scale=256, edge="short", interpolation="bicubic")
    assert test["CenterCrop"].crop_size == 224


@pytest.mark.parametrize("name", ["mask_rcnn_swin_t_coco", "mask_rcnn_swin_t_3x_coco"])
def test_coco_augmentation_and_evaluation(name):
    cfg = config(name)
    train = steps_of(cfg.train_dataloader.dataset.pipeline)
    (resize,), (_, crop, last) = train["RandomChoice"].transforms
    assert [min(scale) for scale in resize.scales] == list(range(480, 801, 32))
    assert (crop.type, last) == ("RandomCrop", resize)
    assert train["RandomFlip"].prob == 0.5
    assert steps_of(cfg.test_dataloader.dataset.pipeline)["Resize"].scale == (1333, 800)
    assert cfg.test_evaluator.metric == ["bbox", "segm"]


@pytest.mark.parametrize("name", [name for name in PAPERS_ROWS if name.startswith("cascade")])
def test_cascade_heads(name):
    heads = config(name).model.roi_head.bbox_head
    assert len(heads) == 3
    for head in heads:
        assert holds(head, num_shared_convs=4, num_shared_fcs=1, norm_cfg=dict(type="SyncBN"))
        assert holds(head, reg_decoded_bbox=True, reg_class_agnostic=False)
        assert holds(head.loss_bbox, type="GIoULoss", loss_weight=10)


def test_ade20k_heads_augmentation_and_evaluation():
    cfg = config("upernet_swin_t_ade20k")
    assert cfg.model.decode_head.channels == 512
    assert cfg.model.auxiliary_head.in_index == 2
    assert cfg.model.auxiliary_head.loss_decode.loss_weight == 0.4
    assert steps_of(cfg.train_dataloader.dataset.pipeline)["RandomCrop"].crop_size == (512, 512)
    assert steps_of(cfg.test_dataloader.dataset.pipeline)["Resize"].scale == (2048, 512)
    scales, flips, *_ = steps_of(cfg.tta_pipeline)["TestTimeAug"].transforms
    assert [step.scale[1] / 512 for step in scales] == [0.5, 0.75, 1, 1.25, 1.5, 1.75]
    assert [step.prob for step in flips] == [0, 1]


@pytest.mark.parametrize("name", PAPERS_ROWS)
def test_drop_path(name):
    imagenet = dict(shift_t=0.2, shift_t_light=0.2, shift_s=0.4, shift_s_light=0.4)
    imagenet |= dict(shift_b=0.6, shift_b_light=0.5, swin_t=0.2, swin_s=0.3, swin_b=0.5)
    backbone = (read_rows()[name].starts_from or name).removesuffix("_imagenet")
    size = backbone.split("_")[1]
    tiny_1x = 0 if name.startswith("cascade") else 0.1
    coco = dict(t=0.2 if "_3x_" in name else tiny_1x, s=0.2, b=0.3)[size]
    expected = dict(imagenet=imagenet[backbone], coco=coco, ade20k=0.3)
    assert config(name).model.backbone.drop_path_rate == expected[name.rpartition("_")[2]]


@pytest.mark.parametrize("name", [row.name for row in read_rows().values() if row.starts_from])
def test_the_config_starts_from_the_weights_that_the_metafile_names(name):
    cfg, start = config(name), read_rows()[read_rows()[name].starts_from]
    source = cfg.get("load_from") or cfg.model.backbone.init_cfg.checkpoint
    assert source == start.weights or (not start.weights and f"{start.name}/" in source)


@pytest.mark.parametrize(
    ("name", "against", "changed"),
    [
        ("shift_pixels_0", "shift_t_imagenet", "model.backbone.shift_pixels: None -> 0"),
        ("shift_pixels_2", "shift_t_imagenet", "model.backbone.shift_pixels: None -> 2"),
        ("scheme_1_sgd", "scheme_2_adamw", "optim_wrapper.optimizer."),
        ("scheme_2_adamw", "scheme_3_gelu", "model.backbone.act_cfg.type: None -> 'ReLU'"),
        ("scheme_3_gelu", "scheme_4_group_norm", "model.backbone.norm_cfg.type: None -> 'BN'"),
        ("scheme_4_group_norm", "shift_t_imagenet", "train_cfg.max_epochs: 300 -> 90"),
        *((f"mlp_ratio_{r}", "shift_t_imagenet", "model.backbone.arch") for r in (1, 3, 4)),
        *((f"shifted_{share}", "shift_t_imagenet", "model.backbone.arch") for share in (25, 50)),
    ],
)
def test_an_ablation_changes_one_thing(name, against, changed):
    changes = recipe_changes(config(against).to_dict(), config(name).to_dict())
    assert changes
    assert all(change.startswith(changed) for change in changes)


def test_ablated_architectures():
    for share in (25, 50):
        arch = config(f"shifted_{share}").model.backbone.arch
        assert arch == PRESETS["tiny"] | dict(shift_div=400 / share)
    for ratio in (1, 3, 4):
        assert config(f"mlp_ratio_{ratio}").model.backbone.arch.mlp_ratio == ratio
        gmacs = read_rows()[f"mlp_ratio_{ratio}"].gmacs
        assert math.isclose(gmacs, read_rows()["shift_t_imagenet"].gmacs, rel_tol=0.02)
    assert config("mlp_ratio_4").model.backbone.arch.depths == (2, 2, 12, 3)


@pytest.mark.parametrize("name", [row.name for row in TABLES["ablations"].rows])
def test_a_small_ablation_keeps_its_change(name):
    full, small = config(name), small_config(config(name), 1)
    for key in ("shift_pixels", "norm_cfg", "act_cfg"):
        assert small.model.backbone.get(key) == full.model.backbone.get(key)
    assert small.optim_wrapper.optimizer.type == full.optim_wrapper.optimizer.type
    assert not any(part.get("type") == "Pretrained" for part in entries_in(small.model))
