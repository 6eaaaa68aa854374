import csv
import functools
import json
import shutil
import weakref
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from inference.untrained import CLASSES, photo
from PIL import Image

import shiftvit_mm
from shiftvit_mm.apis.predict import predict
from shiftvit_mm.cli import main
from shiftvit_mm.errors import UserError
from shiftvit_mm.inference import inputs


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_photos(*names):
    for seed, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(photo(seed=seed)).save(name)


def files_under(folder):
    return {p.relative_to(folder).as_posix() for p in Path(folder).rglob("[!.]*") if p.is_file()}


def rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def test_namesakes_keep_their_own_masks(predictor):
    names = {"x/a.jpg": "x/a.jpg.png", "x/a.png": "x/a.png.png", "y/a.png": "y/a.png"}
    write_photos(*names)
    model = predictor("segmentation")
    summary = predict(model, ["x", "y", "y/a.png"], "out", progress=False)
    assert files_under("out/masks") == {*names.values(), "classes.txt"}
    assert len(files_under("out/overlays")) == summary.images == 3
    assert Path("out/masks/classes.txt").read_text("utf-8").splitlines() == CLASSES
    for name, mask_name in names.items():
        mask = Image.open(f"out/masks/{mask_name}")
        assert mask.mode == "P"
        assert np.array_equal(mask, model(name).labels)


@given(
    st.sets(st.from_regex(r"(a/)?[aA](\.jpg)?_?\.(jpg|JPG|png|mp4)", fullmatch=True), min_size=1)
)
def test_no_two_inputs_share_an_output(names):
    stems = [file.stem.lower() for file in inputs.find_inputs(sorted(names), skip=[])]
    assert len(set(stems)) == len(names)


def test_results_hold_all_detections_under_the_datasets_ids(predictor):
    write_photos("in/000042.png", "in/sub/b.png")
    model = predictor("detection")
    summary = predict(model, "in", "out", threshold=1, progress=False)
    assert files_under("out") == {"results.json", "overlays/000042.jpg", "overlays/sub/b.jpg"}
    assert json.loads(summary.results.read_text()) == [
        {"image_id": image_id, "file_name": name, **entry}
        for image_id, name in [(42, "000042.png"), ("sub/b", "sub/b.png")]
        for entry in model(f"in/{name}").to_dict()["detections"]
    ]


def test_the_csv_lists_the_top_k_and_holds_no_formula(predictor):
    write_photos("in/=cmd.png")
    table = rows(predict(predictor("classification"), "in", "out", progress=False).results)
    assert {row["name"] for row in table} == {"cat", "собака", "'=1+1"}
    assert [(row["file_name"], row["rank"]) for row in table] == [("'=cmd.png", r) for r in "123"]
    scores = [float(row["score"]) for row in table]
    assert scores == sorted(scores, reverse=True)
    assert sum(scores) == pytest.approx(1, abs=1e-5)


def test_unreadable_files_are_reported_and_the_rest_done(checkpoint, capsys):
    write_photos("in/a.jpg", "in/z.jpg")
    Path("in/cut.jpg").write_bytes(Path("in/a.jpg").read_bytes()[:300])
    Path("in/text.mp4").write_text("not a video")
    Image.new("RGB", (900, 1)).save("in/thin.png")
    arguments = [str(checkpoint("classification")), "in", "gone.jpg", "--out", "out", "--top-k=1"]
    assert main(["predict", *arguments]) == 1
    errors = capsys.readouterr().err
    assert all(name in errors for name in ("cut.jpg", "text.mp4", "thin.png", "gone.jpg"))
    assert [row["file_name"] for row in rows(Path("out/results.csv"))] == ["in/a.jpg", "in/z.jpg"]


def test_a_stream_takes_one_image_or_a_folder(predictor):
    model = predictor("classification")
    Path("in").mkdir()
    for seed, name in enumerate("ac"):
        cv2.imwrite(f"in/{name}.png", photo(seed=seed))
    for one in "in/a.png", Path("in/a.png"), photo()[..., ::-1]:
        assert [result.score for result in model.stream(one)] == [model("in/a.png").score]
    assert len(list(model.stream([photo(), "in", "in/a.png"]))) == 4
    Path("in/b.png").write_text("no image")
    results = model.stream("in")
    assert [next(results).origin.file_name for _ in range(2)] == ["a.png", "c.png"]
    with pytest.raises(UserError, match=r"b\.png"):
        next(results)
    with pytest.raises(UserError, match="There is no"):
        next(model.stream("gone.mp4"))


def test_a_video_gives_a_row_per_frame_and_a_video(predictor):
    video = cv2.VideoWriter("clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 2, (80, 60))
    for seed in range(20):
        video.write(photo(seed=seed))
    video.release()
    summary = predict(predictor("classification"), "clip.avi", "out", top_k=1, progress=False)
    assert [int(row["frame"]) for row in rows(summary.results)] == list(range(20))
    frames = list(predictor("classification").stream("clip.avi"))
    assert [(str(r.origin.frame), f"{r.score:.6f}") for r in frames] == [
        (row["frame"], row["score"]) for row in rows(summary.results)
    ]
    with pytest.raises(UserError, match=r"model.stream\('clip.avi'\)"):
        predictor("classification")("clip.avi")
    drawn = cv2.VideoCapture("out/overlays/clip.mp4")
    assert (drawn.get(cv2.CAP_PROP_FRAME_COUNT), drawn.get(cv2.CAP_PROP_FPS)) == (20, 2)

    whole = Path("clip.avi").read_bytes()
    Path("cut.avi").write_bytes(whole[: len(whole) // 2])
    summary = predict(predictor("classification"), "cut.avi", "cut", progress=False)
    assert 0 < summary.images < 20
    assert "cut.avi" in summary.failures[0]


def test_nothing_is_overwritten_unasked_and_inputs_never(predictor):
    write_photos("data/a.png", "data/masks/a.png")
    labelled, model = Path("data/masks/a.png").read_bytes(), predictor("segmentation")
    for overwrite in False, True:
        with pytest.raises(UserError, match="never replaced"):
            predict(model, "data/a.png", "data", overwrite=overwrite)
    with pytest.raises(UserError, match="holds some of the inputs"):
        predict(model, "data/masks", "data", overwrite=True)
    assert Path("data/masks/a.png").read_bytes() == labelled


def test_a_second_run_does_not_read_the_first_runs_output(predictor):
    write_photos("in/a.png")
    for _ in range(2):
        summary = predict(predictor("segmentation"), "in", "in/out", overwrite=True, progress=False)
        assert summary.images == 1


def test_images_are_let_go_as_the_run_goes_on(predictor, monkeypatch):
    write_photos(*(f"in/{index}.png" for index in range(150)))
    read, held, counts = inputs.read_image, [], []

    def counting_read(*arguments):
        image = read(*arguments)
        held.append(weakref.ref(image))
        counts.append(sum(reference() is not None for reference in held))
        return image

    monkeypatch.setattr(inputs, "read_image", counting_read)
    predict(predictor("classification"), "in", "out", overlays=False, progress=False)
    assert len(counts) == 150
    assert max(counts) < 75


def test_scoring_the_results_gives_the_figures_of_test(trained, shapes, quick_config):
    checkpoint, data = (
        trained("detection") / "last.pth",
        shutil.copytree(shapes("detection"), "data"),
    )
    results = predict(checkpoint, "data/val", "out", overlays=False, progress=False).results
    # A model of two steps scores zero, so some of its own detections become the truth.
    labels = Path("data/annotations/instances_val.json")
    truth = json.loads(labels.read_text())
    truth["annotations"] = [
        {"id": index, **entry}
        for index, entry in enumerate(json.loads(results.read_text())[::7], 1)
    ]
    labels.write_text(json.dumps(truth))
    score = functools.partial(shiftvit_mm.test, quick_config("detection"), data=data)
    direct = score(checkpoint, work_dir="direct").metrics
    assert 0 < direct["coco/bbox_mAP"] < 1
    assert score(None, predictions=results, work_dir="from_file").metrics == pytest.approx(direct)


def test_a_video_given_to_a_call_is_not_called_damaged(predictor):
    video = cv2.VideoWriter("v.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 5, (64, 64))
    video.write(cv2.resize(photo(), (64, 64)))
    video.release()
    with pytest.raises(UserError, match=r"v\.mp4 is a video.*stream"):
        predictor("classification")("v.mp4")
