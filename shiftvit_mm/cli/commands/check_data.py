"""Check a dataset: its layout, its classes, and everything repaired or dropped.

`train` runs the same checks first. Nothing is written into the dataset.

Example:
  shiftvit-mm check_data my_export --sheet samples.jpg
"""

import argparse
import json
from pathlib import Path

from ..options import add_bands, add_overwrite, add_task

_EXAMPLES_SHOWN = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the dataset's folder")
    add_task(parser, "the task to read it for, where it holds data for several")
    add_bands(parser)
    parser.add_argument("--json", action="store_true", help="print only the report, as JSON")
    parser.add_argument(
        "--sheet", type=Path, metavar="IMAGE", help="draw labelled samples into this file"
    )
    add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    from ...apis.check_data import check_data
    from ...data.report import count_lines, summary_lines

    report = check_data(
        args.folder, task=args.task, sheet=args.sheet, overwrite=args.overwrite, bands=args.bands
    )
    if args.json:
        print(json.dumps(report, indent=2))
        return
    lines = summary_lines(report, _EXAMPLES_SHOWN)
    print(f"Task: {report['task']}", *lines, "", *count_lines(report), sep="\n")
    if args.sheet:
        print(f"\nSamples: {args.sheet}")
