"""Reproduce the papers' tables. `docs/reproduce.md` describes the command."""

from .request import Request
from .run import Outcome, describe_plan, prepare_slurm, report, reproduce
from .zoo import find_table

__all__ = [
    "Outcome",
    "Request",
    "describe_plan",
    "find_table",
    "prepare_slurm",
    "report",
    "reproduce",
]
