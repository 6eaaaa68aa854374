import functools

import pytest
from inference import untrained

import shiftvit_mm


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("untrained")
    return functools.cache(
        lambda task: untrained.save(untrained.config(task), folder / f"{task}.pth")
    )


@pytest.fixture(scope="session")
def predictor(checkpoint):
    return functools.cache(lambda task: shiftvit_mm.load(checkpoint(task), "cpu"))
