"""Flags and output that several commands share."""

import os
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from pathlib import Path
from typing import TYPE_CHECKING

from mmengine import DictAction

if TYPE_CHECKING:
    from ..apis.train import RunResult


def add_config(parser: ArgumentParser) -> None:
    parser.add_argument("config", help="a config file, or the name of a bundled one")


def add_data(parser: ArgumentParser, *, required: bool = False) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        metavar="DIR",
        required=required,
        help="your dataset's folder (default: the data that the config names)",
    )


def _assignment(text: str) -> str:
    if "=" not in text:
        raise ArgumentTypeError(f"{text!r} is not of the form KEY=VALUE")
    return text


def add_cfg_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action=DictAction,
        type=_assignment,
        metavar="KEY=VALUE",
        help="override the config, as in model.backbone.with_cp=True",
    )


def add_device(parser: ArgumentParser) -> None:
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: the GPU if there is one)")


def add_amp(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--amp", action=BooleanOptionalAction, help="compute in 16 bits (default: on a GPU)"
    )


def add_bands(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--bands",
        type=int,
        nargs="+",
        metavar="N",
        help="the three bands of a multi-band image to read as red, green and blue, from 1",
    )


def add_image_size(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--image-size",
        type=int,
        metavar="N",
        help="the long side that images are resized to, or a classifier's square (16 to 4096)",
    )


def add_tile(parser: ArgumentParser, default: str = "as the model was trained") -> None:
    parser.add_argument(
        "--tile",
        action=BooleanOptionalAction,
        help=f"work in overlapping tiles, at the scale of training (default: {default})",
    )


def add_task(parser: ArgumentParser, help: str, default: str | None = None) -> None:
    parser.add_argument("--task", default=default, metavar="{det,seg,cls}", help=help)


def add_work_dir(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--work-dir", type=Path, metavar="DIR", help="for the results (default: new, in work_dirs/)"
    )


def add_overwrite(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="replace earlier results; in a folder, only those that you have not edited",
    )


def add_launcher(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--launcher",
        choices=["none", "pytorch", "slurm", "mpi"],
        default="none",
        help="what started the processes; the launch command sets it for you",
    )
    parser.add_argument("--local_rank", "--local-rank", help=SUPPRESS)


def print_result(result: "RunResult") -> None:
    from ..evaluation.main_metrics import format_scores

    if os.environ.get("RANK", "0") == "0":
        print(f"{format_scores(result.main_metrics)}\nResults are in {result.work_dir}")
        if report := result.report:
            print(f"{report.weakest}\nSee where the model is wrong in {report.page}")
