import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from inference.untrained import CLASSES, config, photo
from mmengine import DefaultScope
from PIL import ExifTags, Image
from pycocotools import mask as rle

import shiftvit_mm
from shiftvit_mm.errors import UserError
from shiftvit_mm.inference.classes import Classes
from shiftvit_mm.inference.detection import Detections
from shiftvit_mm.inference.segmentation import Segmentation

TASKS = ["classification", "detection", "segmentation"]


@pytest.mark.parametrize("task", TASKS)
def test_paths_pil_images_and_rgb_arrays_agree(task, predictor, tmp_path):
    model, rgb = predictor(task), photo()
    Image.fromarray(rgb).save(tmp_path / "a.png")
    answer = model(tmp_path / "a.png").to_json()
    assert model(rgb).to_json() == model(Image.fromarray(rgb)).to_json() == answer
    assert model(rgb[..., ::-1]).to_json() != answer
    assert any(name in str(json.loads(answer)) for name in CLASSES)


def test_a_rotated_photo_is_turned_upright_from_a_path_and_from_pil(predictor, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(photo(40, 80)).save(tmp_path / "a.jpg", exif=exif)
    results = predictor("segmentation")([tmp_path / "a.jpg", Image.open(tmp_path / "a.jpg")])
    assert [result.labels.shape for result in results] == [(80, 40)] * 2


@settings(max_examples=5)
@given(st.lists(st.sampled_from([(32, 32), (32, 48), (64, 32)]), min_size=2, max_size=20))
def test_a_result_does_not_depend_on_its_neighbours(uncropped, sizes):
    images = [photo(*size, seed=seed) for seed, size in enumerate(sizes)]
    for together, image in zip(uncropped(images), images, strict=True):
        np.testing.assert_allclose(together.scores, uncropped(image).scores, atol=1e-6)


@pytest.fixture(scope="module")
def uncropped(checkpoint):
    """A classifier whose inputs differ in size."""
    cfg = config("classification")
    del cfg.test_dataloader.dataset.pipeline[2]
    return shiftvit_mm.load(checkpoint("classification"), config=cfg)


def test_tasks_work_side_by_side_and_leave_the_scope_alone(checkpoint):
    with DefaultScope.overwrite_default_scope("mmengine"):
        models = [shiftvit_mm.load(checkpoint(task)) for task in TASKS]
        kinds = [type(model(photo())).__name__ for model in models]
        assert DefaultScope.get_current_instance().scope_name == "mmengine"
    assert kinds == ["Classification", "Detections", "Segmentation"]


def test_a_stream_survives_a_reused_buffer(predictor):
    def camera():
        frame = np.empty_like(photo())
        for seed in range(3):
            frame[:] = photo(seed=seed)
            yield frame

    for seed, result in enumerate(list(predictor("classification").stream(camera()))):
        assert np.array_equal(result.image, photo(seed=seed))


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (photo() / 255, "uint8"),
        (photo().transpose(2, 0, 1), "height x width x 3"),
        (Image.new("I;16", (8, 8)), "uint8"),
        (np.zeros((0, 0, 3), np.uint8), "0x0"),
        (np.zeros((1, 900, 3), np.uint8), "900x1"),
        ("missing.jpg", "missing.jpg"),
        (None, "NoneType"),
    ],
)
def test_bad_images_are_refused(predictor, image, message):
    with pytest.raises(UserError, match=message):
        predictor("detection")(image)


def test_an_unknown_device_is_refused(checkpoint):
    with pytest.raises(UserError, match="Try 'cpu'"):
        shiftvit_mm.load(checkpoint("classification"), "abacus")


def test_detections_are_sorted_filtered_and_serialised(predictor):
    found = predictor("detection")(photo())
    best = found.above(found.scores[2])
    assert len(best) == 3 < len(found)
    assert best.masks.shape == (3, 60, 80)
    entry = json.loads(best.to_json())["detections"][1]
    assert entry["category_id"] == [7, 3, 11][best.labels[1]]
    assert np.allclose(np.add(entry["bbox"][:2], entry["bbox"][2:]), best.boxes[1, 2:])
    assert np.array_equal(rle.decode(entry["segmentation"]), best.masks[1])
    nothing = found.above(2)
    assert nothing.masks.shape == (0, 60, 80)
    assert nothing.to_dict() == {"detections": []}


@given(st.text(), st.integers(1, 700), st.integers(1, 700))
def test_any_name_is_drawn_on_any_image(name, height, width):
    classes = Classes.from_meta({"classes": [name], "palette": [[255, 0, 0]]}, 1)
    box = np.array([[0, 0, width, height]], float)
    image = np.zeros((height, width, 3), np.uint8)
    found = Detections(image, classes, [name], np.ones(1), np.zeros(1, int), box, None)
    picture = found.draw()
    assert max(picture.size) >= 512
    assert (np.asarray(picture) == (255, 0, 0)).all(2).any()
    assert not image.any()


@pytest.mark.parametrize("count", [3, 300])
def test_masks_keep_every_label(count, tmp_path):
    labels = np.arange(count, dtype=np.uint8 if count < 256 else np.uint16)[None]
    result = Segmentation(np.zeros((1, count, 3), np.uint8), Classes.from_meta({}, count), labels)
    result.to_mask().save(tmp_path / "mask.png")
    assert np.array_equal(Image.open(tmp_path / "mask.png"), labels)
