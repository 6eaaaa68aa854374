from contextlib import nullcontext

import pytest
import torch
from mmengine import Config

from shiftvit_mm.cli import main
from shiftvit_mm.engine import distributed
from shiftvit_mm.errors import UserError


@pytest.mark.parametrize("command", ["train quick/upernet", "test quick/upernet a.pth", "demo"])
def test_a_device_that_is_not_here_is_refused_first(command, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main([*command.split(), "--device", "cuda:7"]) == 1
    assert "Cannot use the device 'cuda:7'" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_the_cpu_is_used_where_mmengine_would_pick_mps(run, monkeypatch):
    monkeypatch.setattr("mmengine.device.utils.DEVICE", "mps")
    devices = []
    run(each_step=lambda _, model: devices.append(next(model.parameters()).device.type), iters=1)
    assert devices == ["cpu"]


@pytest.mark.parametrize(
    ("launcher", "variable"), [("pytorch", "LOCAL_RANK"), ("slurm", "SLURM_LOCALID")]
)
def test_nccl_is_told_each_process_s_own_card(launcher, variable, monkeypatch):
    for name, value in {"RANK": "0", "SLURM_PROCID": "0", "LOCAL_RANK": "0", variable: "3"}.items():
        monkeypatch.setenv(name, value)
    calls = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(
        torch, "empty", lambda _, device: type("OnCard", (), dict(device=torch.device(device)))
    )
    monkeypatch.setattr(distributed, "init_dist", lambda _, **options: calls.append(options))
    monkeypatch.setattr(distributed, "leave_group", lambda: None)
    cfg = Config(dict(env_cfg=dict(dist_cfg=dict(backend="nccl"))))

    with distributed.process_group(cfg, launcher, None) as device:
        assert calls == [dict(backend="nccl", timeout=3600, device_id=device)]
        assert device == torch.device("cuda:3")
    refused = pytest.raises(UserError, match="its own GPU")
    with refused, distributed.process_group(cfg, launcher, "cuda:0"):
        pass
