import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from inference import crafted, untrained

import shiftvit_mm
from shiftvit_mm.errors import UserError
from shiftvit_mm.inference.memory import WeightBudget


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")
def test_oversized_checkpoints_are_refused_in_10_seconds_and_2_gb(tmp_path):
    tests = Path(__file__).parents[1]
    done = subprocess.run(
        [sys.executable, "-m", "inference.crafted", tmp_path],
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(tests), *sys.path])},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    outcomes = [json.loads(line) for line in done.stdout.splitlines()]
    assert [name for name, *_ in outcomes] == list(crafted.CASES)
    assert [
        (name, message, seconds)
        for name, message, seconds in outcomes
        if crafted.CASES[name][2] not in message or seconds > 10
    ] == []


def test_a_long_list_of_classes_does_not_widen_a_trusted_config(tmp_path):
    cfg = untrained.config("classification")
    content = untrained.content(cfg)
    content["meta"]["dataset_meta"] = {"classes": ["a"] * 20_000}
    torch.save(content, tmp_path / "x.pth")
    with pytest.raises(UserError, match="names 20,000 classes, but none of its layers"):
        shiftvit_mm.load(tmp_path / "x.pth", config=cfg)


def test_the_budget_counts_live_tensors_and_each_stored_one_once():
    size = 2**24  # In float32, half of what is spare.
    with WeightBudget([torch.zeros(2**20)] * 100):
        for _ in range(5):
            torch.empty(size)
        held = [torch.empty(size), torch.empty(size)]
        with pytest.raises(UserError, match=r"than its 4\.2 MB"):
            held[0].clone()
