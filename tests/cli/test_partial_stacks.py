"""A user whose stack has one task library, and what a normal run prints there."""

import subprocess
import sys

import pytest

from shiftvit_mm.tasks import TASKS

SCRIPT = """
import sys
absent, config, data = sys.argv[1:]
sys.modules.update(dict.fromkeys(absent.split()))  # None makes an import fail.
from shiftvit_mm.cli import main
for arguments in (
    ["train", config, "--data", data, "--iters=2", "--work-dir=run"],
    ["train", "run/config.py", "--resume"],
    ["test", "run/config.py", "run/best.pth"],
    ["predict", "run/best.pth", "run/samples/overlays", "--out=found"],
    ["export", "run/best.pth", "--out=weights.safetensors"],
    ["check_data", data, "--sheet=sheet.jpg"],
):
    assert main(arguments) == 0, arguments
main(["doctor"])  # Its status also depends on the rest of the environment.
"""


@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.name)
def test_a_task_needs_only_its_own_library_and_never_warns(task, shapes, quick_config, tmp_path):
    absent = [other.library for other in TASKS if other != task]
    absent += ["pycocotools"] * (task.name != "detection")
    command = [
        sys.executable,
        "-c",
        SCRIPT,
        " ".join(absent),
        quick_config(task.name),
        shapes(task.name),
    ]

    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)

    assert result.returncode == 0, result.stdout + result.stderr
    assert "warn" not in (result.stdout + result.stderr).replace(str(tmp_path), "").lower()
    for other in set(TASKS) - {task}:
        assert f"{other.library:<12} not installed" in result.stdout
