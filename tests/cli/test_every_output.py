"""No command replaces a file unasked, and in a folder none replaces a user's."""

import resource
import signal
from pathlib import Path

import cv2
import numpy as np
import pytest

from shiftvit_mm.apis import demo
from shiftvit_mm.cli import build_parser, main
from shiftvit_mm.utils.outputs import output_folder

PARSERS = next(a for a in build_parser()._actions if a.dest == "command_name").choices
# A line for each command that writes, and files that it would write there.
FOLDERS = {
    "train": ("quick/upernet --data {seg} --work-dir out", "config.py metrics.json"),
    "demo": ("--task seg --work-dir out", "config.py shapes/classes.txt"),
    "test": ("quick/upernet {model} --data {seg} --work-dir out", "metrics.json report.html"),
    "predict": (
        "{model} {seg}/images/val --out out",
        "masks/0000.png masks/a.png overlays/0000.jpg",
    ),
    "select_layers": ("quick/classifier_swin a.pth --count 1 --work-dir out", "dilution.py"),
    "analyze_layers": ("quick/classifier_swin a.pth --work-dir out", "entropy.png"),
    "benchmark": ("--out out", "benchmark.md"),
    "benchmark_removal": ("c --work-dir out", "benchmark.png"),
    "reproduce": ("coco --rows shift_t_3x --work-dir out", "coco.md coco.csv"),
}
FILES = {
    "export": ("{model} --out out/a.safetensors", "a.safetensors"),
    "check_data": ("{seg} --sheet out/a.jpg", "a.jpg"),
    "check_gpu": ("--out out/a.json", "a.json"),
}
# `launch` and `run` start other programs.
WRITE_NOTHING = {"configs", "doctor", "launch", "run"}


@pytest.fixture
def command(shapes, trained, tmp_path, monkeypatch):
    names = dict(seg=shapes("segmentation"), model=trained("segmentation") / "last.pth")
    monkeypatch.chdir(tmp_path)

    def run(name, *more):
        return main([name, *(FOLDERS | FILES)[name][0].format(**names).split(), *more])

    return run


def has_overwrite(name):
    return "--overwrite" in PARSERS[name].format_help()


def test_every_command_is_listed():
    assert PARSERS.keys() == {*FOLDERS, *FILES, *WRITE_NOTHING}
    assert all(map(has_overwrite, FILES))


@pytest.mark.parametrize(
    ("name", "file"),
    [(name, file) for name, (_, files) in (FOLDERS | FILES).items() for file in files.split()],
)
def test_a_users_file_is_kept_and_named(name, file, command, capsys):
    path = Path("out", file)
    path.parent.mkdir(parents=True)
    path.write_text("mine")
    for flags in [[], ["--overwrite"]][: 1 + (name in FOLDERS and has_overwrite(name))]:
        assert command(name, *flags) == 1
        error = capsys.readouterr().err.splitlines()[-1]
        assert str(path) in error or f"{path.parent.name}/" in error
        assert ("--overwrite" in error) == (name in FILES)
        assert path.read_text() == "mine"


@pytest.mark.parametrize("name", ["test", "predict", "export"])
def test_our_own_results_are_replaced_only_when_asked(name, command):
    assert [command(name), command(name), command(name, "--overwrite")] == [0, 1, 0]


def test_a_result_that_the_user_has_corrected_is_theirs(command):
    command("predict")
    Path("out/masks/notes.txt").write_text("mine")
    assert command("predict", "--overwrite") == 0
    Path("out/masks/0000.png").write_text("corrected")
    assert command("predict", "--overwrite") == 1
    assert Path("out/masks/0000.png").read_text() == "corrected"


def test_commands_started_together_get_a_folder_each(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with (
        output_folder(None, [], False, "a") as first,
        output_folder(None, [], False, "a") as second,
    ):
        assert (first.name, second.name) == ("a", "a-2")


def test_a_video_that_cannot_be_written_in_full_is_an_error(trained, tmp_path, capsys):
    model, clip = trained("classification") / "last.pth", tmp_path / "clip.avi"
    video = cv2.VideoWriter(str(clip), cv2.VideoWriter.fourcc(*"MJPG"), 5, (64, 64))
    for frame in np.random.default_rng(0).integers(256, size=(12, 64, 64, 3), dtype=np.uint8):
        video.write(frame)
    video.release()
    limits, handler = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        status = main(["predict", str(model), str(clip), "--out", str(tmp_path / "out")])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert status == 1
    assert "could not be written in full" in capsys.readouterr().err
    assert not list((tmp_path / "out").rglob("*.mp4"))


def test_an_interrupted_demo_gives_a_command_that_exists(tmp_path, monkeypatch, capsys):
    def interrupt(*args, work_dir, **kwargs):
        (work_dir / "last.pth").touch()
        raise KeyboardInterrupt("Run the same command with --resume.")

    monkeypatch.setattr(demo, "train", interrupt)
    monkeypatch.setattr("shiftvit_mm.tasks.spec.Demo.write_shapes", lambda *_, **__: None)
    assert main(["demo", "--work-dir", str(tmp_path)]) == 130
    advised = capsys.readouterr().err.split("`")[1].split()[1:]
    assert build_parser().parse_args(advised).resume is True


def test_an_onnx_file_is_not_called_damaged(tmp_path, capsys):
    (tmp_path / "model.onnx").write_bytes(b"\x08\x09" * 100)
    assert main(["predict", str(tmp_path / "model.onnx"), "a.jpg", "--out", str(tmp_path)]) == 1
    assert "ONNX Runtime" in capsys.readouterr().err
