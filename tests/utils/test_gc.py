import gc
import sys
import weakref

import pytest

from shiftvit_mm.utils.gc import gc_paused


class Cycle:
    def __init__(self):
        self.itself = self


def test_pauses_in_a_loop_leave_the_collector_to_its_work():
    garbage = []
    for _ in range(20):
        garbage.append(weakref.ref(Cycle()))
        with pytest.raises(KeyError), gc_paused():
            assert not gc.isenabled()
            raise KeyError
        _allocated = [[] for _ in range(5000)]
    assert gc.isenabled()
    assert sum(ref() is not None for ref in garbage) < 10


def test_a_programs_own_settings_stay(monkeypatch):
    gc.freeze()
    try:
        with gc_paused():
            for number in range(300):
                monkeypatch.setitem(sys.modules, f"as_if_imported_{number}", gc)
        assert gc.get_freeze_count() > 10_000
        gc.disable()
        with gc_paused():
            pass
        assert not gc.isenabled()
    finally:
        gc.unfreeze()
        gc.enable()
