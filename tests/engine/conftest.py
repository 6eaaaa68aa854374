from contextlib import contextmanager
from unittest.mock import patch

import probes
import pytest

import shiftvit_mm


@contextmanager
def without_drawing():
    """The curves and the samples are most of a five-step run's time."""
    with (
        patch("shiftvit_mm.engine.work_dir.history.History._draw"),
        patch("shiftvit_mm.engine.work_dir.history.write_figure"),
        patch("shiftvit_mm.apis.train._draw_samples"),
    ):
        yield


@pytest.fixture
def run(shapes, quick_config, tmp_path, monkeypatch):
    """Train for 5 steps of 4 images (3 steps an epoch), calling `each_step(runner, model)`."""

    def train(task="classification", name="run", each_step=None, options=None, **arguments):
        monkeypatch.setattr(probes.Probe, "action", each_step)
        defaults = dict(data=shapes(task), work_dir=tmp_path / name, iters=5, batch_size=4)
        options = {"custom_hooks": [dict(type="Probe")], "train_dataloader.batch_size": 2} | (
            options or {}
        )
        with without_drawing():
            return shiftvit_mm.train(
                quick_config(task), cfg_options=options, **defaults | {"amp": False} | arguments
            )

    return train
