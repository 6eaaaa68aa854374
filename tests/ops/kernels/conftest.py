"""Tests marked `interpreted` run in a second process, where Triton interprets the kernels.

Triton reads TRITON_INTERPRET when it is first imported, and can then no longer compile.
"""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from unittest import mock

import pytest
from ops.kernels import interpreter

_WORKER = pytest.StashKey[ProcessPoolExecutor]()


def pytest_configure(config):
    config.addinivalue_line("markers", "interpreted: runs under TRITON_INTERPRET=1")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if not pyfuncitem.get_closest_marker("interpreted"):
        return None
    if not find_spec("triton"):
        pytest.skip("Triton is not installed")
    config = pyfuncitem.config
    if _WORKER not in config.stash:
        context = multiprocessing.get_context("spawn")
        config.stash[_WORKER] = ProcessPoolExecutor(1, context, interpreter.teach_bf16)
        config.add_cleanup(config.stash[_WORKER].shutdown)
    arguments = pyfuncitem.callspec.params if hasattr(pyfuncitem, "callspec") else {}
    path, name = os.fspath(pyfuncitem.path), pyfuncitem.originalname
    with mock.patch.dict(os.environ, TRITON_INTERPRET="1"):  # The first call starts the process.
        config.stash[_WORKER].submit(interpreter.run_test, path, name, arguments).result()
    return True
