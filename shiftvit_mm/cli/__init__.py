"""The `shiftvit-mm` command. Each module of `commands/` is one subcommand."""

import argparse
import atexit
import errno
import gc
import inspect
import io
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module

from ..errors import UserError
from ..version import __version__
from . import commands

INTERRUPTED = 130


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="shiftvit-mm",
        description="Train, score and use ShiftViT and Swin models.",
        epilog="Example: shiftvit-mm demo",
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command_name", required=True, metavar="COMMAND")
    for entry in pkgutil.iter_modules(commands.__path__):
        command = import_module(f"{commands.__name__}.{entry.name}")
        description = inspect.getdoc(command) or ""
        subparser = subparsers.add_parser(
            entry.name,
            help=description.partition("\n")[0],
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Class names must print under any locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    runs_a_script = args.command_name == "run"
    # A script or a config is the user's code, which may count on Python to close its files.
    if not (runs_a_script or getattr(args, "config", None)):
        atexit.register(gc.freeze)  # Taking torch's objects apart at the exit costs a second.
    try:
        return args.run(args) or 0
    except UserError as error:
        sys.stderr.write(f"error: {error}\n")  # In one piece, among other processes' lines.
        return 1
    except BrokenPipeError:  # As in `shiftvit-mm configs | head`. Nothing more can be flushed.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        if runs_a_script or not (error.filename or error.errno == errno.ENOSPC):
            raise
        print(f"error: {error.filename or 'Cannot write'}: {error.strerror}.", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        print(str(interrupt) or "Interrupted.", file=sys.stderr)
        return INTERRUPTED
