import os
import time
from pathlib import Path

import pytest

from shiftvit_mm.data import parallel
from shiftvit_mm.data.fingerprint import content_key

READ = []


def read(path):
    READ.append(Path(path).name)
    return Path(path).read_text()


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(parallel, "_FEWEST_CACHED", 3)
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
    next((tmp_path / "cache").rglob("*.pickle")).write_bytes(b"cut")
    assert parallel.map_files(read, files) == list("abc")
    monkeypatch.setenv("TORCH_HOME", files[0])
    assert parallel.map_files(read, files) == list("abc")
    assert len(READ) == 6


def test_any_byte_of_a_lossless_file_changes_its_key(tmp_path):
    keys = set()
    for place in 10, 150_000, 299_999:
        content = bytearray(b"BM".ljust(300_000, b"\0"))
        content[place] = 1
        (tmp_path / "a.bmp").write_bytes(content)
        keys.add(content_key(str(tmp_path / "a.bmp")))
    assert len(keys) == 3
