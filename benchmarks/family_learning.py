"""Train small forms of Mask2Former and RTMDet on the demo's shapes, from random weights.

python benchmarks/family_learning.py mmdet/rtmdet --iters 1200
"""

import argparse
import tempfile
import time
from pathlib import Path

from family_configs import write_config

import shiftvit_mm
from shiftvit_mm.tasks import DETECTION

_BATCH = 8
_WIDTH = 48
_TRANSFORMER = {
    "feat_channels": _WIDTH,
    "out_channels": _WIDTH,
    "positional_encoding.num_feats": _WIDTH // 2,
    "pixel_decoder.positional_encoding.num_feats": _WIDTH // 2,
    "pixel_decoder.norm_cfg.num_groups": 4,
    "pixel_decoder.encoder.num_layers": 1,
    **{
        f"{part}.layer_cfg.{name}": value
        for part, attentions in {
            "pixel_decoder.encoder": ["self"],
            "transformer_decoder": ["self", "cross"],
        }.items()
        for name, value in {
            "ffn_cfg": dict(embed_dims=_WIDTH, feedforward_channels=2 * _WIDTH),
            **{f"{kind}_attn_cfg": dict(embed_dims=_WIDTH, num_heads=4) for kind in attentions},
        }.items()
    },
}
# Each keeps its family's steps of augmentation, losses, hooks and form of schedule.
SMALL_FORMS = {
    "mmdet/rtmdet": {
        "model.neck.out_channels": 32,
        "model.bbox_head": dict(in_channels=32, feat_channels=32),
        "model.test_cfg": dict(nms_pre=100, max_per_img=20),
        "train_cfg": dict(val_interval=5, dynamic_intervals=[(280, 5)]),
    },
    "mmdet/mask2former": {
        **{f"model.panoptic_head.{key}": value for key, value in _TRANSFORMER.items()},
        "model.backbone.arch": dict(embed_dims=24, depths=(2, 2, 2, 1), shift_div=12),
        "model.panoptic_head.in_channels": [24, 48, 96, 192],
        "model.train_cfg.num_points": 256,
        "model.panoptic_head.transformer_decoder.num_layers": 2,
        "optim_wrapper.optimizer.lr": 1e-3,
        "optim_wrapper.paramwise_cfg.custom_keys.backbone.lr_mult": 1.0,
        "train_dataloader.dataset.pipeline.3.ratio_range": (0.8, 1.25),
        "train_cfg.val_interval": 92_000,
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("family", choices=SMALL_FORMS)
    parser.add_argument("--iters", type=int, default=1500)
    parser.add_argument("--size", type=int, default=96, help="the side that images are resized to")
    args = parser.parse_args()
    batch = {"train_dataloader.batch_size": _BATCH, "auto_scale_lr.base_batch_size": _BATCH}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        DETECTION.demo.write_shapes(folder / "shapes", train=600, val=50)
        config = write_config(args.family, folder, SMALL_FORMS[args.family] | batch, args.size)
        result = shiftvit_mm.train(
            config, data=folder / "shapes", work_dir=folder / "run", iters=args.iters, amp=False
        )
    scores = {key: round(value, 3) for key, value in result.metrics.items() if "mAP_50" in key}
    print(f"{args.family}, {args.iters} steps, {time.process_time():.0f} s of CPU: {scores}")


if __name__ == "__main__":
    main()
