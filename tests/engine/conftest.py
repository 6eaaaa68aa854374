import probes
import pytest

import shiftvit_mm


@pytest.fixture
def run(shapes, quick_config, tmp_path, monkeypatch):
    """Train for 5 steps of 4 images (3 steps an epoch), calling `each_step(runner, model)`."""

    def train(task="classification", name="run", each_step=None, options=None, **arguments):
        monkeypatch.setattr(probes.Probe, "action", each_step)
        defaults = dict(data=shapes(task), work_dir=tmp_path / name, iters=5, batch_size=4)
        return shiftvit_mm.train(
            quick_config(task),
            cfg_options={
                "custom_hooks": [dict(type="Probe")],
                "train_dataloader.batch_size": 2,
                **(options or {}),
            },
            **defaults | {"amp": False} | arguments,
        )

    return train
