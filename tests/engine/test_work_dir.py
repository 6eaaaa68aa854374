"""A run replaces only its own files, and holds its folder on any file system."""

import errno
import fcntl
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import shiftvit_mm
from shiftvit_mm.engine.work_dir import folders
from shiftvit_mm.errors import UserError
from shiftvit_mm.utils.config_files import load_config


def contents(folder):
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.name != ".lock"}


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("name", ["config.py", "data.json", "best.pth", "samples/a.jpg"])
def test_a_redirected_log_does_not_make_a_users_folder_a_run(name, resume, run, tmp_path):
    (tmp_path / "run/samples").mkdir(parents=True)
    if resume:
        (tmp_path / "run/checkpoints").mkdir()
        (tmp_path / "run/checkpoints/mine.pth").write_text("mine")
    (tmp_path / "run/train.log").touch()
    (tmp_path / "run" / name).write_text("mine")
    before = contents(tmp_path / "run")
    with pytest.raises(UserError, match="would overwrite"):
        run(resume=resume)
    assert contents(tmp_path / "run") == before


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"cut")])
def test_resuming_without_a_readable_checkpoint_keeps_the_results(damage, run):
    folder = run(iters=1).work_dir
    damage(folder / "last.pth")
    before = contents(folder)
    with pytest.raises(UserError, match="overwrite"):
        run(resume=True)
    assert contents(folder) == before


def test_a_run_that_waited_for_a_folder_finds_it_taken(tmp_path):
    holds = threading.Event()

    def first():
        with folders.lock_work_dir(tmp_path, "", False, bool):
            holds.set()
            threading.Event().wait(0.3)
            (tmp_path / "run.json").write_text('{"shiftvit_mm": "0.1.0"}')
            (tmp_path / "last.pth").touch()

    threading.Thread(target=first).start()
    holds.wait()
    taken = pytest.raises(UserError, match="already holds a run")
    with taken, folders.lock_work_dir(tmp_path, "", False, bool):
        pass


def test_two_runs_started_together_get_a_folder_each(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with (
        folders.lock_work_dir(None, "a", False, bool) as first,
        folders.lock_work_dir(None, "a", False, bool) as second,
    ):
        assert (first.name, second.name) == ("a", "a-2")


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK])
def test_without_flock_a_live_run_keeps_its_folder_and_a_killed_one_does_not(
    number, tmp_path, monkeypatch
):
    def refuse(*_):
        raise OSError(number, "No locks")

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(folders, "_LOCK_SECONDS", 0.5)
    with folders.lock_work_dir(tmp_path, "", True, bool):
        held = contents(tmp_path)
        in_use = pytest.raises(UserError, match="Another run")
        with in_use, folders.lock_work_dir(tmp_path, "", True, bool):
            pass
    for path, content in held.items():  # As a run that was killed on another machine leaves it.
        path.write_bytes(content.replace(socket.gethostname().encode(), b"other"))
    (tmp_path / ".lock").write_text("1\nother\n")
    with folders.lock_work_dir(tmp_path, "", True, bool) as folder:
        assert folder == tmp_path


def test_a_run_from_a_saved_config_tracks_into_its_own_folder(run, shapes, tmp_path):
    backend = dict(type="RecordsSaveDir")
    first = run(iters=1, options={"visualizer.vis_backends": [backend]}).work_dir
    as_format_1 = load_config(first / "config.py")
    as_format_1.visualizer.vis_backends[0].save_dir = str(first / "20270101_120000/vis_data")
    for name, config in ("second", first / "config.py"), ("third", as_format_1):
        before = contents(first)
        shiftvit_mm.train(config, work_dir=tmp_path / name)
        assert contents(first) == before
        assert list((tmp_path / name).rglob("tracked.txt"))


def test_the_package_imports_without_the_modules_that_windows_lacks():
    script = """
import importlib, pkgutil, sys, shiftvit_mm
sys.modules.update(dict.fromkeys(["resource", "fcntl", "pwd", "grp", "termios"]))
for layer in "apis", "cli", "benchmark", "reproduce":
    package = importlib.import_module(f"shiftvit_mm.{layer}")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        if "check_gpu." not in module.name:
            importlib.import_module(module.name)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
