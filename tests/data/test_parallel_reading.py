import os
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from shiftvit_mm.data import parallel
from shiftvit_mm.errors import UserError


def read(path):
    if path.startswith("bad"):
        raise UserError(f"{path} is damaged")
    return path, os.getpid()


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@given(st.lists(st.booleans(), max_size=30), st.integers(1, 2))
def test_results_and_errors_keep_their_order_on_threads_and_processes(flaws, cores):
    paths = [f"{'bad' if flaw else 'good'}{n}" for n, flaw in enumerate(flaws)]
    random_state = torch.get_rng_state()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parallel, "_CHUNK", 1)
        patch.setattr(parallel, "usable_cores", lambda: cores)
        results = parallel.map_files(read, paths)

    forks = cores > 1 and len(paths) >= 8 and sys.platform == "linux"
    for path, flaw, result in zip(paths, flaws, results, strict=True):
        if flaw:
            assert (type(result), str(result)) == (UserError, f"{path} is damaged")
        else:
            assert (result[0], result[1] != os.getpid()) == (path, forks)
    assert torch.equal(torch.get_rng_state(), random_state)
