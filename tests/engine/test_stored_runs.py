"""What earlier releases wrote still opens. Never regenerate an archive: add one per new format.

An archive has a tiny run for each task, stopped at step 2 of 4: ShiftViT, Swin, and a ViT halfway
through its dilution. `features.json` is what that release computed from its weights. From format 2
on a run knows its data by their bytes, so the archive has those too.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch
from data_builders import TASK_NAMES

import shiftvit_mm
from shiftvit_mm.checkpoint.format import FORMAT_VERSION, read_checkpoint

pytestmark = pytest.mark.parametrize("task", TASK_NAMES)


@pytest.fixture(params=range(1, FORMAT_VERSION + 1), ids="format_{}".format)
def stored(request, task, tmp_path):
    shutil.unpack_archive(
        Path(__file__).parents[1] / f"golden/format_{request.param}.zip", tmp_path
    )
    return tmp_path / task


@pytest.mark.parametrize("file", ["last.pth", "weights.safetensors"])
def test_weights_compute_what_they_did(stored, file):
    predictor = shiftvit_mm.load(stored / file, "cpu")
    with torch.no_grad():
        maps = predictor.model.extract_feat(torch.arange(3 * 48 * 64.0).sin().view(1, 3, 48, 64))
    expected = torch.tensor(json.loads((stored / "features.json").read_text()))
    torch.testing.assert_close(maps[-1], expected, atol=1e-4, rtol=0)
    assert predictor.classes.names[-1] == "triangle"


def test_a_work_dir_resumes_with_its_optimizer_and_history(stored, task, shapes):
    before = read_checkpoint(stored / "last.pth").extras["training"]
    data = stored / "data" if (stored / "data").exists() else shapes(task)

    shiftvit_mm.train(stored / "config.py", data=data, resume=True)

    after = read_checkpoint(stored / "last.pth").extras["training"]
    assert after["history"]["training"][:2] == before["history"]["training"]
    assert {int(state["step"]) for state in after["optimizer"]["moments"].values()} == {4}
