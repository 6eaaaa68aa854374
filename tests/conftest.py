import functools
import os
from unittest.mock import patch
from urllib.parse import urlparse
from urllib.request import urlopen

# Before mmengine looks for a GPU: the tests compare bits on the CPU.
# `check_gpu` tests a GPU.
os.environ["CUDA_VISIBLE_DEVICES"] = ""

import pytest
from hypothesis import HealthCheck, settings

import shiftvit_mm  # Must come before any task library.
from shiftvit_mm.checkpoint import download
from shiftvit_mm.tasks import task_named

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def no_outside_downloads(monkeypatch):
    """A run goes on without public weights that it cannot fetch, which would hide the attempt."""

    def open_local(request, **options):
        if urlparse(request.full_url).hostname not in ("127.0.0.1", "localhost"):
            pytest.fail(f"A test reached for {request.full_url}.")
        return urlopen(request, **options)

    monkeypatch.setattr(download, "urlopen", open_local)


@pytest.fixture(autouse=True, scope="session")
def unformatted_configs():
    """Laying out config.py is a third of a short run. The tests' subprocesses still do it."""
    with patch("mmengine.config.config.FormatCode", lambda text, **_: (text + "\n", True)):
        yield


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """`shapes(task)` is a folder of generated data, with an odd number of validation images."""

    @functools.cache
    def folder(task):
        path = tmp_path_factory.mktemp("shapes")
        task_named(task).demo.write_shapes(path, train=12, val=5)
        return path

    return folder


@pytest.fixture(scope="session")
def quick_config():
    """`quick_config(task)` is the path of the smallest config for a task."""
    from shiftvit_mm.utils.paths import CONFIG_ROOT

    return lambda task: CONFIG_ROOT / f"{task_named(task).demo.config}.py"


@pytest.fixture(scope="session")
def trained(tmp_path_factory, shapes, quick_config):
    """`trained(task)` is the work dir of a two-step run."""

    @functools.cache
    def work_dir(task):
        path = tmp_path_factory.mktemp("run")
        shiftvit_mm.train(quick_config(task), data=shapes(task), work_dir=path, iters=2, amp=False)
        return path

    return work_dir
