"""Training on new data never validates or tests on the old, unless the config says so."""

import shutil

import pytest

import shiftvit_mm
from shiftvit_mm.engine.resolve.data_paths import settle_data_paths
from shiftvit_mm.errors import UserError
from shiftvit_mm.utils.config import path_in
from shiftvit_mm.utils.config_files import load_config
from shiftvit_mm.utils.user_settings import user_settings

COCO = """
def _loader(split):
    paths = dict(ann_file=f'annotations/{split}.json', data_prefix=dict(img=split))
    return dict(dataset=dict(type='CocoDataset', data_root='/old', **paths))
train_dataloader, val_dataloader, test_dataloader = map(_loader, ['train', 'val', 'val'])
val_evaluator = test_evaluator = dict(type='CocoMetric', ann_file='/old/annotations/val.json')
"""


def moved(loop, **paths):
    return f"{loop}_dataloader = dict(dataset={paths!r})\n"


def folders(train, val):
    return moved("train", data_root=train) + moved("val", data_root=val)


@pytest.fixture
def settle(tmp_path):
    def chain(*texts, options=None):
        for number, text in enumerate(texts):
            path = tmp_path / f"config{number}.py"
            path.write_text(f"_base_ = 'config{number - 1}.py'\n" * bool(number) + text)
        cfg = load_config(path, options)
        settle_data_paths(cfg, user_settings(path, cfg, options))
        return cfg

    return chain


@pytest.mark.parametrize(
    "texts",
    [
        [COCO, moved("train", data_root="/new")],
        [COCO, moved("train", data_root="/old/part")],
        [COCO, moved("train", ann_file="/new/a.json", data_prefix=dict(img="/new/images"))],
        [COCO, moved("train", data_root="/new") + moved("val", test_mode=True), ""],
        [COCO, folders("/mine", "/mine"), moved("train", data_root="/new")],
        [folders("/old/train", "/old/val"), moved("train", data_root="/new/train")],
    ],
)
def test_validation_that_training_has_left_is_refused(settle, texts):
    with pytest.raises(UserError, match=r"Set val_dataloader\.dataset\.data_root"):
        settle(*texts)


@pytest.mark.parametrize(
    "texts",
    [
        [COCO, folders("/new", "/old"), ""],
        [COCO, moved("train", ann_file="/subsets/tenth.json")],
        [COCO, moved("train", ann_file="annotations/b.json", data_prefix=dict(img="extra"))],
        [folders("/drawn", "/old"), moved("train", data_root="/new")],
        [folders("/old/train", "/old/val"), moved("train", data_root="/old/trainval")],
    ],
)
def test_configs_that_mean_the_old_validation_keep_it(settle, texts):
    assert settle(*texts).val_dataloader.dataset.data_root.startswith("/old")


def test_overrides_are_held_to_the_same(settle):
    options = {"train_dataloader.dataset.data_root": "/new"}
    with pytest.raises(UserError, match="would still score /old"):
        settle(COCO, options=options)
    settle(COCO, options=options | {"val_dataloader.dataset.data_root": "/old"})


@pytest.mark.parametrize(("own", "root"), [("", "/new"), (moved("test", data_root="/old"), "/old")])
def test_the_test_split_and_the_metrics_follow_validation(settle, own, root):
    cfg = settle(COCO, folders("/new", "/new") + own)
    dataset, labels = cfg.test_dataloader.dataset, f"{root}/annotations/val.json"
    assert path_in(dataset, dataset.ann_file) == cfg.test_evaluator.ann_file == labels
    assert cfg.val_evaluator.ann_file == "/new/annotations/val.json"


def test_train_and_test_refuse_it(tmp_path, trained):
    child, saved = tmp_path / "child.py", tmp_path / "saved.py"
    child.write_text(
        "_base_ = 'shiftvit_mm::quick/classifier.py'\n" + moved("train", data_root="x")
    )
    shutil.copy(trained("classification") / "config.py", saved)
    with pytest.raises(UserError, match="would still score"):
        shiftvit_mm.train(child, work_dir=tmp_path / "run")
    with pytest.raises(UserError, match="would still score"):
        shiftvit_mm.test(child, trained("classification") / "last.pth", work_dir=tmp_path / "test")
    with pytest.raises(UserError, match="names its data in `source`"):
        options = {"train_dataloader.dataset.data_root": "x"}
        shiftvit_mm.train(saved, work_dir=tmp_path / "run", cfg_options=options)
