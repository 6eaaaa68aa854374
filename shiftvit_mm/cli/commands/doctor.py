"""Show the installed versions and the device, and try the operators that models need.

Example:
  shiftvit-mm doctor
"""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    """The command has no options."""


def run(args: Namespace) -> int:
    from ..diagnostics import diagnose

    is_faulty = False
    for finding in diagnose():
        print(f"{finding.subject:<12} {'FAULT: ' if finding.is_fault else ''}{finding.text}")
        is_faulty |= finding.is_fault
    return int(is_faulty)
