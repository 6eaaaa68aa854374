"""One random scene reads back alike from every format, and no file goes uncounted."""

import numpy as np
import pytest
from data_builders import Run, classification_config, detection_config, segmentation_config
from hypothesis import given, settings
from hypothesis import strategies as st
from label_builders import (
    WITH_OBJECTS,
    WITH_OUTLINES,
    Style,
    Thing,
    boxes_of,
    label_map,
    photo,
    stem_of,
    text,
    write_annot_folders,
    write_class_folders,
    write_roboflow_csv,
    write_roboflow_masks,
)

NAMES = ["no", "Wing nut", "écrou"]
STYLES = st.builds(
    Style,
    train=st.sampled_from(["train", "Training", "train2024", "training_set"]),
    val=st.sampled_from(["val", "valid", "Validation", "eval", "test", "val_data"]),
    suffix=st.sampled_from([".jpg", ".JPEG", ".png", ".bmp"]),
    slash=st.sampled_from("/\\"),
    gap=st.sampled_from([" ", "\t", "  ", ", "]),
    comma=st.sampled_from([",", ", ", ";", "\t"]),
    newline=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    case=st.sampled_from([str, str.upper]),
)
few_examples = settings(max_examples=10)


@st.composite
def scenes(draw):
    """Each image has its own first class. No two things on it have one area."""

    def things(first):
        widths = draw(st.lists(st.integers(2, 20), min_size=1, max_size=3, unique=True))
        names = [first, *(draw(st.sampled_from(NAMES)) for _ in widths[1:])]
        return [
            Thing(name, draw(st.integers(0, 28)), draw(st.integers(0, 24)), width, 8)
            for name, width in zip(names, widths, strict=True)
        ]

    return {
        split: {f"{prefix} v1.{n}": things(name) for n, name in enumerate(NAMES)}
        for split, prefix in dict(train="a", val="b").items()
    }


def read_back(tmp_path_factory, write, config, scene, style):
    """Only the strays are reported: each file that the writer made must have been used."""
    root = write(tmp_path_factory.mktemp("scene"), scene, NAMES, style)
    strays = [text(root / name, "a note") for name in ("README.txt", f"{style.train}/raw.cr2")]
    strays.append(photo(root / "overview.jpg"))
    run = Run(config(), root)
    report = run.data.report
    counted = [path for found in report["noted"] + report["dropped"] for path in found["examples"]]
    assert sorted(counted) == sorted(map(str, strays))
    return run


@pytest.mark.parametrize("write", WITH_OBJECTS)
@few_examples
@given(scene=scenes(), style=STYLES)
def test_objects(tmp_path_factory, write, scene, style):
    run = read_back(tmp_path_factory, write, detection_config, scene, style)
    for split, images in scene.items():
        assert boxes_of(run, split) == {stem: sorted(things) for stem, things in images.items()}
        assert sum(run.data.report["counts"][split]) == sum(map(len, images.values()))


@pytest.mark.parametrize("write", [*WITH_OUTLINES, write_roboflow_masks, write_annot_folders])
@few_examples
@given(scene=scenes(), style=STYLES)
def test_label_maps(tmp_path_factory, write, scene, style):
    run = read_back(tmp_path_factory, write, segmentation_config, scene, style)
    background, *names = run.data.classes
    assert (background, sorted(names)) == ("background", sorted(NAMES))
    for split, images in scene.items():
        maps = {stem_of(sample): sample["gt_seg_map"] for sample in run.samples(split)}
        np.testing.assert_equal(maps, {stem: label_map(t, names) for stem, t in images.items()})


@pytest.mark.parametrize("write", [write_roboflow_csv, write_class_folders])
@few_examples
@given(scene=scenes(), style=STYLES)
def test_classes(tmp_path_factory, write, scene, style):
    run = read_back(tmp_path_factory, write, classification_config, scene, style)
    for split, images in scene.items():
        found = {stem_of(s): run.data.classes[s["gt_label"]] for s in run.samples(split)}
        assert found == {stem: things[0].name for stem, things in images.items()}
