"""No order, numbering or spelling of an annotation file changes a label or a score."""

import json
from copy import deepcopy

import pytest
from data_builders import (
    Run,
    annotation,
    cats_and_dogs,
    detection_config,
    perfect_objects,
    write_coco,
)
from hypothesis import given
from hypothesis import strategies as st

CONTENT = cats_and_dogs(10)
CONTENT["categories"].append(dict(id=3, name="élan"))
CONTENT["annotations"] += [annotation(100 + i, i, 3, i, 15) for i in range(1, 11)]
CONTENT["annotations"] += [annotation(200 + i, i, 1, 4, 3) for i in range(1, 11, 2)]
PATH_SPELLINGS = [
    "{}",
    "./{}",
    "train/{}",
    "train\\{}",
    "C:\\Users\\me\\train\\{}",
    "/old/place/{}",
]


def imperfect(sample):
    """Shift the boxes by an amount that depends on the image. All scores tie."""
    result = perfect_objects(sample)
    result["pred_instances"]["bboxes"] += sample["sample_idx"] + 0.5
    return result


def outcome(root):
    run = Run(detection_config(), root)
    labels = [
        (split, sample["img_path"], sample["instances"])
        for split in ("train", "val")
        for sample in run.samples(split)
    ]
    return run.data.classes, labels, run.score(imperfect)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    root = write_coco(tmp_path_factory.mktemp("coco"), train=CONTENT)
    result = outcome(root)
    assert 0 < result[2]["coco/bbox_mAP"] < 1
    return root, result


def assert_same(clean, content, encoding="utf-8", **style):
    root, expected = clean
    text = json.dumps(content, **style)
    (root / "annotations/instances_train.json").write_bytes(text.encode(encoding))
    assert outcome(root) == expected


@given(st.fixed_dictionaries({key: st.permutations(rows) for key, rows in CONTENT.items()}))
def test_reordering(clean, content):
    assert_same(clean, content)


@given(st.data())
def test_renumbering(clean, data):
    content = deepcopy(CONTENT)
    for key, reference in (("images", "image_id"), ("categories", "category_id")):
        size = len(content[key])
        ids = data.draw(st.lists(st.integers(0, 2**70), min_size=size, max_size=size, unique=True))
        for entry in content[key]:
            entry["id"] = ids[entry["id"] - 1]
        for entry in content["annotations"]:
            entry[reference] = ids[entry[reference] - 1]
    for entry in content["annotations"]:
        entry["id"] = data.draw(st.integers(0, 3))
    assert_same(clean, content)


@given(st.data(), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.booleans())
def test_respelling(clean, data, encoding, escaped):
    content = deepcopy(CONTENT)
    number_forms = st.sampled_from([int, float, str])
    for image in content["images"]:
        name = data.draw(st.sampled_from([str.lower, str.upper]))(image["file_name"])
        image["file_name"] = data.draw(st.sampled_from(PATH_SPELLINGS)).format(name)
        image["width"] = data.draw(number_forms)(image["width"])
    content["categories"][2]["name"] = data.draw(st.sampled_from(["élan", "e\u0301lan", "élan "]))
    for entry in content["annotations"]:
        spell = data.draw(number_forms)
        entry.update({key: spell(entry[key]) for key in ("image_id", "category_id", "iscrowd")})
        entry["area"] = spell(entry["area"])
        entry["bbox"] = list(map(spell, entry["bbox"]))
        entry["segmentation"] = [list(map(spell, part)) for part in entry["segmentation"]]
        if data.draw(st.booleans()):
            del entry["area"], entry["iscrowd"], entry["id"]
    assert_same(clean, content, encoding, ensure_ascii=escaped, indent=1, sort_keys=True)
