import pytest
import torch
from data_builders import Run, classification_config, save_image, write_classes

from shiftvit_mm.apis.check_data import check_data
from shiftvit_mm.errors import UserError


def folder_names(run, split):
    samples = run.samples(split)
    return {(s["img_path"].split("/")[-2], run.data.classes[s["gt_label"]]) for s in samples}


def write_lists(root, **splits):
    (root / "meta").mkdir()
    for split, labels in splits.items():
        for name in labels:
            save_image(root / split / name)
        lines = (f"{name} {label}\r\n" for name, label in labels.items())
        (root / f"meta/{split}.txt").write_text("".join(lines), encoding="utf-8-sig")
    return root


def test_three_classes_of_which_validation_lacks_one_score_100(tmp_path):
    write_classes(tmp_path / "Training", ["ant", "bee", "cat"])
    write_classes(tmp_path / "valid", ["ant", "cat"])
    run = Run(classification_config(), tmp_path)

    def by_folder(sample):
        scores = torch.eye(3)[run.data.classes.index(sample["img_path"].split("/")[-2])]
        return dict(pred_score=scores, gt_label=torch.tensor([sample["gt_label"]]))

    assert run.score(by_folder) == {"accuracy/top1": 100}
    assert run.cfg.model.head == dict(num_classes=3, topk=(1,))
    assert run.cfg.data_preprocessor.num_classes == 3
    assert Run(classification_config(), tmp_path, training=False).data.classes == run.data.classes


def test_every_class_is_in_the_held_out_part_and_one_may_be_called_train(tmp_path):
    write_classes(tmp_path / "first", ["bus", "test", "train"], count=5)
    run = Run(classification_config(), tmp_path / "first")
    assert run.data.report["counts"] == dict(train=[4, 4, 4], val=[1, 1, 1])
    assert folder_names(run, "val") == {(name, name) for name in ("bus", "test", "train")}
    moved = (tmp_path / "first").rename(tmp_path / "second")
    assert check_data(moved)["held_out"] == run.data.report["held_out"]


def test_augmented_copies_of_a_photo_stay_on_one_side(tmp_path):
    for name in (f"{k}/{photo}.rf.{copy}.jpg" for k in "ab" for photo in "12" for copy in "xyz"):
        save_image(tmp_path / name)
    assert check_data(tmp_path)["images"] == dict(train=6, val=6)


def test_a_test_split_beside_a_validation_split_is_scored_on_its_own(tmp_path):
    for split, count in dict(train=1, val=2, test=3).items():
        write_classes(tmp_path / split, ["ant", "bee"], count)
    assert check_data(tmp_path)["images"] == dict(train=2, val=4)
    assert len(Run(classification_config(), tmp_path / "test", training=False).dataset("test")) == 6


def test_a_folder_that_can_be_read_two_ways_is_refused(tmp_path):
    write_classes(tmp_path, ["bus", "train/diesel", "train/steam"])
    with pytest.raises(UserError, match="two ways: 'bus' may be classes"):
        check_data(tmp_path)


def test_a_class_spelt_differently_in_validation_is_refused(tmp_path):
    write_classes(tmp_path, ["train/ant", "train/bee", "val/Ant", "val/bee"])
    with pytest.raises(UserError, match="'ant' for training and 'Ant' for validation"):
        check_data(tmp_path)


def test_a_yolo_export_is_not_taken_for_one_class(tmp_path):
    write_classes(tmp_path, ["train/images", "valid/images"])
    with pytest.raises(UserError, match="No labelled images were recognised"):
        check_data(tmp_path)


def test_a_part_of_imagenet_keeps_its_classes_in_both_layouts(tmp_path):
    write_classes(tmp_path / "folders", ["n01443537", "n15075141"])
    (tmp_path / "lists").mkdir()
    labels = {"ILSVRC2012_val_00000001.JPEG": 1, "ILSVRC2012_val_00000002.JPEG": 999}
    write_lists(tmp_path / "lists", val=labels)
    for layout in ("folders", "lists"):
        run = Run(classification_config(), tmp_path / layout, training=False)
        assert [sample["gt_label"] for sample in run.samples("test")] == [1, 999]
        assert run.data.classes[1].startswith("goldfish")
        assert run.cfg.test_evaluator.topk == (1, 5)


def test_lists_take_their_names_from_folders_or_a_class_list(tmp_path):
    write_lists(tmp_path, train={"dog/a b.jpg": 1, "cat/a.jpg": 2}, val={"x.jpg": 2})
    run = Run(classification_config(), tmp_path)
    assert (run.data.classes, folder_names(run, "val")) == (["dog", "cat"], {("val", "cat")})
    (tmp_path / "classes.txt").write_text("ant\nbee\ncow")
    assert folder_names(Run(classification_config(), tmp_path), "val") == {("val", "cow")}
    (tmp_path / "classes.txt").write_text("ant\nbee")
    with pytest.raises(UserError, match=r"cat/a\.jpg has the class 2"):
        check_data(tmp_path)


def test_litter_is_skipped_and_a_cut_image_is_named_before_training(tmp_path):
    write_classes(tmp_path, ["ant", "bee", "__MACOSX", ".ipynb_checkpoints"], count=3)
    for name in ("ant/._0.jpg", "ant/.DS_Store", "ant/Thumbs.db"):
        (tmp_path / name).write_bytes(b"litter")
    cut = tmp_path / "bee/0.jpg"
    cut.write_bytes(cut.read_bytes()[:-200])
    run = Run(classification_config(), tmp_path)
    assert run.data.classes == ["ant", "bee"]
    assert len(run.samples("train") + run.samples("val")) == 5
    assert "bee/0.jpg is cut short" in run.data.summary
