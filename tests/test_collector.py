import gc
import weakref

import pytest

from shiftvit_mm.collector import collector_paused


class Cycle:
    def __init__(self):
        self.itself = self


def test_garbage_made_during_a_pause_is_still_collected_after_an_error():
    with pytest.raises(KeyError), collector_paused():
        assert not gc.isenabled()
        garbage = weakref.ref(Cycle())
        raise KeyError
    assert gc.isenabled()
    gc.collect()
    assert garbage() is None


def test_a_programs_own_settings_stay():
    gc.freeze()
    try:
        with collector_paused():
            pass
        assert gc.get_freeze_count() > 10_000
        gc.disable()
        with collector_paused():
            pass
        assert not gc.isenabled()
    finally:
        gc.unfreeze()
        gc.enable()
