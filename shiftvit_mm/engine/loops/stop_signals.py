"""Turn Ctrl-C, SIGTERM and a lost terminal into a request that the loop answers between steps."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


def stop_signals() -> list[signal.Signals]:
    """Those that ask a run to end. `nohup` has SIGHUP ignored, and Windows has none."""
    hang_ups = [s for s in signal.Signals if s.name == "SIGHUP"]
    heeded = [s for s in hang_ups if signal.getsignal(s) != signal.SIG_IGN]
    return [signal.SIGINT, signal.SIGTERM, *heeded]


class StopRequest:
    def __init__(self) -> None:
        self.made = False
        self._immediate = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        is_main = threading.current_thread() is threading.main_thread()
        numbers = stop_signals() if is_main else []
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
