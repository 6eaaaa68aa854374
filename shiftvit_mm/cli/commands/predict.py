"""Predict on images, folders and videos.

Writes overlays, and COCO results JSON, palette PNG masks or a top-k CSV. The exit status is 1 if a
file could not be read; the others are still done.

Example:
  shiftvit-mm predict work_dirs/my_run/best.pth photos/ street.mp4 --out predictions
"""

import argparse
import sys

from .. import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", help="a .pth or .safetensors file, a zoo name, a URL or hf://owner/repo")
    add("inputs", nargs="+", metavar="input", help="an image, a video or a folder of them")
    add("--out", required=True, metavar="DIR", help="the folder to write in")
    add("--config", help="the model's config, where the checkpoint has none that is allowed")
    options.add_image_size(parser)
    options.add_tile(parser)
    options.add_device(parser)
    options.add_amp(parser)
    add("--no-overlays", dest="overlays", action="store_false", help="write only the results")
    add(
        "--threshold",
        type=float,
        default=0.3,
        metavar="SCORE",
        help="lowest score drawn; the results keep all (default: %(default)s)",
    )
    add(
        "--top-k",
        type=int,
        default=5,
        metavar="K",
        help="a classifier's rows per image (default: %(default)s)",
    )
    options.add_overwrite(parser)


def run(args: argparse.Namespace) -> int:
    from ...apis.predict import predict
    from ...data.text import printable

    summary = predict(
        args.checkpoint,
        args.inputs,
        args.out,
        config=args.config,
        image_size=args.image_size,
        tile=args.tile,
        device=args.device,
        amp=args.amp,
        overlays=args.overlays,
        threshold=args.threshold,
        top_k=args.top_k,
        overwrite=args.overwrite,
    )
    for failure in summary.failures:
        print(f"error: {printable(failure)}", file=sys.stderr)
    print(f"Images done: {summary.images}. Unreadable files: {len(summary.failures)}.")
    if summary.images:
        print(f"Results: {summary.results}")
        if summary.overlays:
            print(f"Overlays: {summary.overlays}")
    return 1 if summary.failures else 0
