"""Score a checkpoint, or a COCO results file, on the validation split.

Writes metrics.json and report.html. Given a run's folder as --work-dir, it writes into its test/.

Example:
  shiftvit-mm test mask_rcnn_swin_t_coco work_dirs/mask_rcnn_swin_t_coco/best.pth --data my_dataset
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from .. import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_config(parser)
    parser.add_argument(
        "checkpoint",
        nargs="?",
        help="a file, a zoo name, a URL or hf://owner/repo (default: the config's load_from)",
    )
    options.add_data(parser)
    parser.add_argument(
        "--predictions",
        type=Path,
        metavar="FILE",
        help="score this COCO results file, which uses the dataset's own ids",
    )
    options.add_work_dir(parser)
    options.add_overwrite(parser)
    parser.add_argument("--tta", action="store_true", help="test at several scales, with flips")
    options.add_image_size(parser)
    options.add_tile(parser)
    options.add_device(parser)
    options.add_amp(parser)
    options.add_cfg_options(parser)
    options.add_launcher(parser)


def run(args: Namespace) -> None:
    from ...apis.test import test

    result = test(
        args.config,
        args.checkpoint,
        data=args.data,
        predictions=args.predictions,
        work_dir=args.work_dir,
        overwrite=args.overwrite,
        tta=args.tta,
        image_size=args.image_size,
        tile=args.tile,
        device=args.device,
        amp=args.amp,
        launcher=args.launcher,
        cfg_options=args.cfg_options,
    )
    options.print_result(result)
