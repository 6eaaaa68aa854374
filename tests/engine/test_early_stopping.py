import json

import pytest

from shiftvit_mm.checkpoint.format import read_checkpoint
from shiftvit_mm.errors import UserError

OFTEN = {"train_cfg.val_interval": 1}


@pytest.fixture
def scores(monkeypatch):
    """`scores(...)` are what validation gives at steps 1, 2 and so on."""

    def plant(*values):
        def score(loop):
            return {"accuracy/top1": values[loop.runner.iter - 1]}

        monkeypatch.setattr("mmengine.runner.ValLoop.run", score)

    return plant


def stop_at(step):
    def stop(runner, model):
        if runner.iter == step:
            raise KeyboardInterrupt

    return stop


def test_patience_counts_validations_without_a_gain_across_a_resume(run, scores, capsys):
    scores(10, 5, 20, 20, 15, 19, 99, 99)
    with pytest.raises(KeyboardInterrupt):
        run(each_step=stop_at(5), options=OFTEN, iters=8, patience=3)
    for _ in range(2):  # A job that is requeued once more must not train on.
        folder = run(options=OFTEN, iters=8, patience=3, resume=True).work_dir
        assert read_checkpoint(folder / "last.pth").meta["step"] == 6
        assert "Stopping early" in capsys.readouterr().err
    assert json.loads((folder / "metrics.json").read_text())["accuracy/top1"] == 19
    assert read_checkpoint(folder / "best.pth").meta["metrics"]["accuracy/top1"] == 20


def test_a_patience_of_nothing_is_refused(run):
    with pytest.raises(UserError, match="--patience must be"):
        run(patience=0)
