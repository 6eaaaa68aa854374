"""No image, and no near copy of one, lies on both sides."""

import ntpath
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from data_builders import save_image
from hypothesis import given
from hypothesis import strategies as st

from shiftvit_mm.apis.check_data import check_data
from shiftvit_mm.data import corpus
from shiftvit_mm.data.holdout import hold_out


def scene(seed, shift=0):
    blocks = np.random.default_rng(seed).integers(256, size=(4, 4, 3), dtype=np.uint8)
    return np.roll(blocks.repeat(16, 0).repeat(16, 1), shift, axis=1)


def write_photos(root, count, first_seed=0):
    for number in range(2 * count):
        save_image(root / "ab"[number % 2] / f"{number}.png", scene(first_seed + number))


def test_identical_images_leave_validation_and_are_counted(tmp_path):
    write_photos(tmp_path / "train", 5)
    write_photos(tmp_path / "val", 2, first_seed=100)
    shutil.copy(tmp_path / "train/a/0.png", tmp_path / "val/a/another_name.png")
    report = check_data(tmp_path)
    assert report["images"] == dict(train=10, val=4)
    assert [found["examples"] for found in report["dropped"]] == [
        [str(tmp_path / "val/a/another_name.png")]
    ]


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("{source} - Copy ({copy}).png", lambda source, copy: scene(source)),
        ("{source}_png.rf.{copy}f3.png", lambda source, copy: scene(100 * source + copy)),
        ("cam{source}_frame{copy:04d}.png", lambda source, copy: scene(100 * source + copy)),
        (
            "s{source}_mp4-{copy}_jpg.rf.{copy}a.png",
            lambda source, copy: scene(100 * source + copy),
        ),
        ("DSC{source:02d}{copy}.png", lambda source, copy: scene(source, shift=copy)),
    ],
    ids=["identical", "Roboflow's siblings", "frames", "Roboflow's frames", "frames by look"],
)
def test_our_own_split_keeps_the_copies_of_a_source_together(name, pixels, tmp_path):
    sources = {}
    for source in range(20):
        for copy in range(4):
            path = f"{'ab'[source % 2]}/{name.format(source=source, copy=copy)}"
            sources[path] = source
            save_image(tmp_path / path, pixels(source, copy))
    report = check_data(tmp_path)
    held = {sources[path] for path in report["held_out"]}
    assert (len(held), len(report["held_out"]), report["dropped"]) == (4, 16, [])


def test_a_single_clip_is_split_into_stretches(tmp_path):
    for number in range(40):
        save_image(tmp_path / "ab"[number // 20] / f"frame{number}.png", scene(number))
    numbers = sorted(int(name[7:-4]) for name in check_data(tmp_path)["held_out"])
    assert np.diff(np.reshape(numbers, (2, 4))).tolist() == [[1, 1, 1]] * 2


@given(
    st.lists(st.tuples(st.integers(0, 30), st.booleans()), min_size=1, max_size=80), st.randoms()
)
def test_a_split_keeps_groups_whole_and_ignores_the_order(images, random):
    rows = [(f"{n}.jpg", (group, stratum), stratum) for n, (group, stratum) in enumerate(images)]
    held = {
        row
        for row, is_held in zip(rows, hold_out(*zip(*rows, strict=True)), strict=True)
        if is_held
    }
    random.shuffle(rows)
    assert hold_out(*zip(*rows, strict=True)) == [row in held for row in rows]
    assert {row[1] for row in held}.isdisjoint(row[1] for row in set(rows) - held)
    assert 2 * len(held) <= len(rows)


def test_windows_paths_give_the_same_names(monkeypatch):
    monkeypatch.setattr(corpus, "os", SimpleNamespace(path=ntpath, sep="\\"))
    for path in r"C:\data\cats\a.jpg", r"C:\data/cats/a.jpg", r"C:\data\cats/a.jpg":
        assert corpus._name(SimpleNamespace(path=path), r"C:\data") == "cats/a.jpg"
