"""Turn Ctrl-C and SIGTERM into a request that the loop answers between steps."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class StopRequest:
    def __init__(self) -> None:
        self.made = False
        self._immediate = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
        previous = {number: signal.signal(number, self._receive) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    @contextmanager
    def immediate(self) -> Iterator[None]:
        """Stop at once within the block: there is nothing unsaved."""
        self._immediate = True
        try:
            if self.made:
                raise KeyboardInterrupt
            yield
        finally:
            self._immediate = False

    def _receive(self, number: int, frame: FrameType | None) -> None:
        insists = self.made and number == signal.SIGINT
        self.made = True
        if self._immediate or insists:
            raise KeyboardInterrupt
