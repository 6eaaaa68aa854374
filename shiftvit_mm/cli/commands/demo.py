"""Generate shapes, train a small model on them, score it and draw its predictions.

The data stays in shapes/ of the work dir, as a sample of the task's usual layout.

Example:
  shiftvit-mm demo --task seg
"""

from argparse import ArgumentParser, Namespace

from .. import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_task(parser, "detection, segmentation or classification (default: det)", "det")
    options.add_work_dir(parser)
    options.add_device(parser)


def run(args: Namespace) -> None:
    from ...apis.demo import demo

    result = demo(args.task, args.work_dir, device=args.device)
    print(f"Predictions are drawn in {result.work_dir / 'samples'}")
    options.print_result(result)
