"""A second start parses nothing, and yet gives what a first start would."""

import os
import re
import shutil
import time
from dataclasses import fields, replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from label_builders import (
    BOLT,
    NUT,
    WITH_OBJECTS,
    photo,
    text,
    write_annot_folders,
    write_class_folders,
    write_coco,
    write_labelme,
    write_roboflow_csv,
    write_roboflow_masks,
)

from shiftvit_mm.data import file_cache, images, remembered
from shiftvit_mm.data.corpus import Corpus
from shiftvit_mm.data.formats import FORMATS
from shiftvit_mm.data.reading import find_source, read_corpus
from shiftvit_mm.errors import UserError

SCENE = {s: {f"{s}{n}": [[NUT, BOLT][n % 2]] for n in range(2)} for s in ("train", "val")}
CASES = [
    *((writer, "detection") for writer in WITH_OBJECTS),
    *((w, "segmentation") for w in (write_annot_folders, write_roboflow_masks, write_labelme)),
    *((writer, "classification") for writer in (write_class_folders, write_roboflow_csv)),
]
EDITS = dict(
    remove=lambda path, other: path.unlink(),
    cut=lambda path, other: path.write_bytes(path.read_bytes()[:20]),
    overwrite=lambda path, other: shutil.copy2(other, path),
    rename=lambda path, other: path.rename(path.with_stem("renamed")),
    add_image=lambda path, other: photo(path.with_name("new.jpg")),
    add_class=lambda path, other: photo(path.parent / "washer/new.jpg"),
    add_list=lambda path, other: text(path.parent.parent / "classes.txt", "x\ny\nz"),
    relabel=lambda path, other: path.write_bytes(path.read_bytes().replace(b"nut", b"tun")),
)


@pytest.fixture(autouse=True)
def reads(tmp_path, monkeypatch):
    """Has an entry for each result that is not taken from the cache."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(file_cache, "FEWEST_FILES", 1)
    done, recording = [], remembered.recording
    monkeypatch.setattr(remembered, "recording", lambda: done.append(1) or recording())
    return done


def settle():
    time.sleep(0.06)  # A newer file is not trusted to stay as it is.


def content(corpus):
    splits = {n: (list(split), split.special_headers) for n, split in corpus.splits.items()}
    values = {field.name: getattr(corpus, field.name) for field in fields(corpus)}
    return type(corpus), values | dict(splits=splits, fingerprint=corpus.fingerprint.to_meta())


def start(root, task):
    try:
        source = find_source(root, task, notes := [], val_only=False)
        return source, notes, content(read_corpus(source))
    except UserError as error:
        return str(error)


def without_cache(read, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(file_cache, "load", lambda path: None)
        patch.setattr(file_cache, "save", lambda path, value: None)
        return read(*arguments)


@pytest.mark.parametrize(("write", "task"), CASES)
def test_a_second_start_reads_no_labels(tmp_path, reads, write, task):
    root = write(tmp_path / "data", SCENE)
    settle()
    first = start(root, task)
    assert not isinstance(first, str)
    assert start(root, task) == first
    assert len(reads) == 2  # The first start's: to recognise the folder, and to read it.


@settings(max_examples=40)
@given(st.sampled_from(CASES), st.sampled_from(list(EDITS)), st.data())
def test_any_edit_gives_what_a_first_start_would(tmp_path_factory, case, edit, data):
    (write, task), root = case, tmp_path_factory.mktemp("edited") / "data"
    paths = sorted(path for path in write(root, SCENE).rglob("*") if path.is_file())
    path, other = data.draw(st.permutations(paths))[:2]
    settle()
    start(root, task)
    EDITS[edit](path, other)
    assert start(root, task) == without_cache(start, root, task)


def test_images_outside_the_folder_and_behind_links_are_watched(tmp_path):
    root, outside = write_coco(tmp_path / "data", SCENE), tmp_path / "outside.jpg"
    labels = next(root.rglob("*train*.json"))
    text(labels, re.sub(r'[^"]*train0.jpg', "../outside.jpg", labels.read_text()))
    next(root.rglob("val0.jpg")).replace(target := tmp_path / "target.jpg")
    os.symlink(target, next(root.rglob("val1.jpg")).with_stem("val0"))  # noqa: PTH211
    seen = []
    for path in None, outside, target:
        if path:
            photo(path)
        settle()
        seen.append(start(root, "detection"))
        assert seen[-1] not in seen[:-1]


def test_each_setting_has_its_own_result(tmp_path):
    root = write_class_folders(tmp_path / "data", SCENE)
    photo(root / "train/nut/second.jpg")
    text(root / "notes.md", "unused")
    settle()
    source = find_source(root, None, [], val_only=False)
    data = read_corpus(source).fingerprint
    scored = find_source(root, None, [], val_only=True)
    sources = [source, scored, replace(source, val=None), replace(source, is_whole_folder=False)]
    sources += [replace(scored, trained_on=replace(data, train=data.val[:n])) for n in (1, 2)]
    results = [content(read_corpus(each)) for each in sources]
    assert results == [content(without_cache(read_corpus, each)) for each in sources]
    assert len(set(map(repr, results))) == len(sources)


def test_a_file_that_failed_is_tried_again(tmp_path, reads, monkeypatch):
    root, identify = write_class_folders(tmp_path / "data", SCENE), images._identify
    settle()
    with monkeypatch.context() as patch:
        patch.setattr(images, "_identify", lambda f: None if "val0" in f.name else identify(f))
        failed = start(root, None)
        assert (start(root, None), len(reads)) == (failed, 2)
    assert failed != start(root, None) == without_cache(start, root, None)


def test_a_users_format_is_read_at_each_start(tmp_path, monkeypatch):
    root, layouts = write_class_folders(tmp_path / "data", SCENE), iter("ab")
    settle()
    read_corpus(source := find_source(root, None, [], val_only=False))
    own = replace(FORMATS[source.format], read=lambda _: Corpus(layout=next(layouts), classes=[]))
    monkeypatch.setitem(FORMATS, source.format, own)
    assert [read_corpus(source).layout for _ in range(2)] == ["a", "b"]
