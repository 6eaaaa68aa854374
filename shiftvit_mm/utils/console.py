"""What the user sees while a run goes on. Everything else goes only to the log file."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from mmengine.dist import is_main_process
from mmengine.logging import MMLogger
from tqdm import tqdm

_PIPED_REFRESH_SECONDS = 30


def say(message: str, *, from_any_process: bool = False) -> None:
    """Log `message`, and show it above the progress bar, by default in the first process only."""
    logger = MMLogger.get_current_instance()
    if not any(handler.level <= logging.INFO for handler in _console_handlers(logger)):
        logger.info(message)
    if from_any_process or is_main_process():
        tqdm.write(message, file=sys.stderr)


def keep_off_console(logger: logging.Logger) -> None:
    for handler in _console_handlers(logger):
        handler.setLevel(logging.ERROR)


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Keep what the libraries log below a warning off the console, before a run has its own log."""
    levels = {h: h.level for h in _console_handlers(MMLogger.get_current_instance())}
    for handler, level in levels.items():
        handler.setLevel(max(level, logging.WARNING))
    try:
        yield
    finally:
        for handler, level in levels.items():
            handler.setLevel(level)


@contextmanager
def muted_logging(up_to: int) -> Iterator[None]:
    """For a library whose loggers each set their own level."""
    before = logging.root.manager.disable
    logging.disable(up_to)
    try:
        yield
    finally:
        logging.disable(before)


def progress_bar(items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    interval = 0.2 if sys.stderr.isatty() else _PIPED_REFRESH_SECONDS
    return tqdm(
        items,
        disable=not is_main_process(),
        dynamic_ncols=True,
        mininterval=interval,
        maxinterval=_PIPED_REFRESH_SECONDS,
        **options,
    )


def transient_bar(**options: Any) -> tqdm:
    """A bar that vanishes when done. In a pipe, it shows only if the work takes long."""
    delay = 0 if sys.stderr.isatty() else _PIPED_REFRESH_SECONDS
    return progress_bar(leave=False, delay=delay, **options)


def _console_handlers(logger: logging.Logger) -> list[logging.Handler]:
    return [handler for handler in logger.handlers if not isinstance(handler, logging.FileHandler)]
