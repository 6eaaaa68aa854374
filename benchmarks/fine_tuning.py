"""Compare the fitted plan with the paper's recipe, from Swin-T's ImageNet weights, on a CPU.

Both sides get the same small images, narrow heads and part of the data. Each run adds a line with
its scores and CPU time to OUT/results.jsonl. docs/benchmarks.md has the figures.

Example:
  python benchmarks/fine_tuning.py segmentation camvid OUT --images 60
  python benchmarks/fine_tuning.py segmentation camvid OUT --images 60 --recipe --iters 90
"""

import argparse
import json
import shutil
import time
from pathlib import Path

import shiftvit_mm

WEIGHTS = "hf://timm/swin_tiny_patch4_window7_224.ms_in1k"
CONFIGS = {
    "detection": """
_base_ = "shiftvit_mm::mask_rcnn_swin_t_coco.py"
model = dict(
    backbone=dict(pad_small_map=False),
    neck=dict(out_channels=32),
    rpn_head=dict(in_channels=32, feat_channels=32, anchor_generator=dict(scales=[3])),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=32),
        bbox_head=dict(in_channels=32, fc_out_channels=128),
        mask_roi_extractor=dict(out_channels=32),
        mask_head=dict(in_channels=32, conv_out_channels=32, num_convs=1),
    ),
    train_cfg=dict(
        rpn_proposal=dict(nms_pre=200, max_per_img=100), rcnn=dict(sampler=dict(num=48))
    ),
    test_cfg=dict(rpn=dict(nms_pre=300, max_per_img=150), rcnn=dict(max_per_img=50)),
)
read = dict(type="LoadImageFromFile")
resize = dict(type="Resize", scale=(112, 112), keep_ratio=True)
labels = dict(type="LoadAnnotations", with_bbox=True, with_mask=True)
train = [read, labels, resize, dict(type="RandomFlip", prob=0.5), dict(type="PackDetInputs")]
test = [read, resize, *_base_.test_pipeline[2:]]
""",
    "segmentation": """
_base_ = "shiftvit_mm::upernet_swin_t_ade20k.py"
model = dict(
    data_preprocessor=dict(size=(56, 56)),
    backbone=dict(pad_small_map=False),
    decode_head=dict(channels=32),
    auxiliary_head=dict(channels=32),
)
resize = dict(type="RandomResize", scale=(120, 90), ratio_range=(0.75, 1.33), keep_ratio=True)
crop, mirror = dict(type="RandomCrop", crop_size=(56, 56)), dict(type="RandomFlip", prob=0.5)
train = [*_base_.train_pipeline[:2], resize, crop, mirror, dict(type="PackSegInputs")]
test = _base_.test_pipeline
test[1]["scale"] = (120, 90)
""",
    "classification": """
_base_ = "shiftvit_mm::swin_t_imagenet.py"
train, test = _base_.train_pipeline, _base_.test_pipeline
train[1]["scale"] = test[1]["scale"] = test[2]["crop_size"] = 32
""",
}
LOADERS = """
train_dataloader = dict(num_workers=0, dataset=dict(pipeline=train))
val_dataloader = test_dataloader = dict(num_workers=0, dataset=dict(pipeline=test))
"""


def subset(data: Path, out: Path, images: int) -> Path:
    """Copy `data` with `images` of its training images, evenly spaced by name."""
    shutil.copytree(data, out)
    folder = next(path for path in (out / "images/train", out / "train") if path.is_dir())
    files = sorted(path for path in folder.rglob("*") if path.suffix in (".jpg", ".png"))
    kept = {files[index * len(files) // images] for index in range(images)}
    for path in set(files) - kept:
        path.unlink()
        (out / "annotations/train" / f"{path.stem}.png").unlink(missing_ok=True)
    return out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=CONFIGS)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--images", type=int, required=True, help="training images to keep")
    parser.add_argument("--recipe", action="store_true", help="train with the paper's recipe")
    parser.add_argument("--iters", type=int, help="stretch or shrink the schedule to this")
    args = parser.parse_args()

    data = args.out / f"{args.task}_{args.images}"
    if not data.exists():
        subset(args.data, data, args.images)
    config = args.out / f"{args.task}.py"
    config.write_text(CONFIGS[args.task] + LOADERS)
    # Both sides validate once, so that the times are those of training.
    options = {"fit_to_data": not args.recipe, "train_cfg.val_begin": 10**6}
    options |= {"default_hooks.checkpoint.interval": 10**6}
    if args.recipe:  # Holding more at once is faster, and better for batch norm.
        options["train_dataloader.batch_size"] = 128
    elif args.task == "segmentation":  # The smallest fitted batch, held at once as on a GPU.
        options["train_dataloader.batch_size"] = 4
    work_dir = args.out / f"{data.name}_{'recipe' if args.recipe else 'fitted'}_{args.iters}"
    started = time.process_time()
    result = shiftvit_mm.train(
        config,
        data=data,
        work_dir=work_dir,
        pretrained=WEIGHTS,
        iters=args.iters,
        device="cpu",
        tile=False,
        cfg_options=options,
    )
    line = dict(run=work_dir.name, cpu_s=round(time.process_time() - started), **result.metrics)
    with (args.out / "results.jsonl").open("a") as file:
        print(json.dumps(line), file=file)


if __name__ == "__main__":
    main()
