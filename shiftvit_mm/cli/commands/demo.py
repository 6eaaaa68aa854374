"""Generate shapes, train a small model on them, score it and draw its predictions.

Example:
  shiftvit-mm demo --task seg
"""

from argparse import ArgumentParser, Namespace

from .. import options


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--task", choices=options.TASKS, default="det", help="default: det")
    options.add_work_dir(parser)


def run(args: Namespace) -> None:
    from ...apis.demo import demo

    result = demo(options.TASKS[args.task], args.work_dir)
    options.print_result(result.work_dir, result.metrics)
    print(f"Open curves.png there, and the predictions in {result.work_dir / 'samples'}")
