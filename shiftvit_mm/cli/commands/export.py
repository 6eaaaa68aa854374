"""Write a verified ONNX model, or the weights alone.

An .onnx file is run in ONNX Runtime at several sizes, and written only if it agrees with PyTorch.
A .safetensors file holds the weights, the class names and the model's config.

Example:
  shiftvit-mm export work_dirs/my_run/best.pth --out model.onnx
"""

import argparse
import sys

from .. import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", help="a .pth or .safetensors file, a zoo name, a URL or hf://owner/repo")
    add("--out", required=True, metavar="FILE", help="the .onnx or .safetensors file to write")
    add("--config", help="the model's config, where the checkpoint has none that is allowed")
    add("--backbone", action="store_true", help="export the bare backbone to ONNX")
    options.add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    from ...apis.export import export

    if args.out.endswith(".onnx"):
        print("Tracing and checking. A full-size model takes a minute or two.", file=sys.stderr)
    exported = export(
        args.checkpoint,
        args.out,
        config=args.config,
        backbone=args.backbone,
        overwrite=args.overwrite,
    )
    print(f"Wrote {exported.path} ({exported.path.stat().st_size / 1e6:.1f} MB).")
    if exported.difference is not None:
        print(f"ONNX Runtime differs from PyTorch by at most {exported.difference:.1e}.")
