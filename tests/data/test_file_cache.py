import os
import pickle
import time
from pathlib import Path

import pytest

from shiftvit_mm.data import file_cache, parallel, plain_pickle
from shiftvit_mm.data.corpus import Sample, Split
from shiftvit_mm.data.fingerprint import content_key
from shiftvit_mm.data.probes import repeatable

READ = []


@repeatable
def read(path):
    READ.append(Path(path).name)
    return Path(path).read_text()


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(file_cache, "FEWEST_FILES", 3)
    for name in "abc":
        (tmp_path / name).write_text(name)
    time.sleep(0.06)  # A file this new is not trusted to stay as it is.
    paths = [str(tmp_path / name) for name in "abc"]
    assert parallel.map_files(read, paths) == list("abc")
    READ.clear()
    return paths


def test_only_changed_files_are_read_again(files):
    before = os.stat(files[1])  # noqa: PTH116
    Path(files[1]).write_text("x")
    os.utime(files[1], ns=(before.st_atime_ns, before.st_mtime_ns))  # As `cp -p` does.
    assert parallel.map_files(read, files) == list("axc")
    assert READ == ["b"]


def test_a_damaged_or_unwritable_cache_costs_only_time(files, tmp_path, monkeypatch):
    cache = next((tmp_path / "cache").rglob("*.data"))
    cache.write_bytes(cache.read_bytes().replace(b"\x01b\x94", b"\x01x\x94"))
    assert parallel.map_files(read, files) == list("abc")
    monkeypatch.setenv("TORCH_HOME", files[0])
    assert parallel.map_files(read, files) == list("abc")
    assert len(READ) == 6


def test_a_crafted_cache_runs_no_code(files, tmp_path, monkeypatch):
    class Crafted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with monkeypatch.context() as patch:
        patch.setattr(plain_pickle, "dumps", pickle.dumps)
        file_cache.save(next((tmp_path / "cache").rglob("*.data")), Crafted())
    assert parallel.map_files(read, files) == list("abc")
    split = Split([Sample("a.jpg", 1, 1, True, (), Crafted())], {})
    with pytest.raises(pickle.UnpicklingError):
        plain_pickle.loads(plain_pickle.dumps(split))[0]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("changed", ["data/formats/yolo.py", "utils/rle.py", "a-2.dist-info"])
def test_other_code_or_libraries_read_anew(files, tmp_path, monkeypatch, changed):
    monkeypatch.setattr(file_cache, "_PACKAGE", tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / changed).parent.mkdir(parents=True, exist_ok=True)
    for reads in 3, 3, 6:
        if reads == 6:
            (tmp_path / changed).write_text("new")
        monkeypatch.setattr(file_cache, "_SOFTWARE", file_cache._software_digest())
        parallel.map_files(read, files)
        assert len(READ) == reads


def test_a_file_that_has_only_just_been_written_is_not_trusted(files, monkeypatch):
    Path(files[0]).write_text("x")
    monkeypatch.setattr(time, "time_ns", lambda: Path(files[0]).stat().st_ctime_ns + 1)
    for _ in range(2):
        parallel.map_files(read, files)
    assert READ == ["a", "a"]


def test_old_caches_make_room(files, tmp_path):
    old = next((tmp_path / "cache").rglob("*.data"))
    os.utime(old, (0, 0))
    file_cache.save(new := old.with_stem("new"), 1)
    assert list(old.parent.iterdir()) == [new]


def test_any_byte_of_a_lossless_file_changes_its_key(tmp_path):
    keys = set()
    for place in 10, 150_000, 299_999:
        content = bytearray(b"BM".ljust(300_000, b"\0"))
        content[place] = 1
        (tmp_path / "a.bmp").write_bytes(content)
        keys.add(content_key(str(tmp_path / "a.bmp")))
    assert len(keys) == 3
