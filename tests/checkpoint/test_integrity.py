import collections
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from shiftvit_mm.checkpoint.format import read_checkpoint
from shiftvit_mm.checkpoint.integrity import (
    SAFETENSORS_CHECKSUM_KEY,
    SAFETENSORS_META_KEY,
    DamagedCheckpointError,
    checksum,
)
from shiftvit_mm.engine.work_dir.checkpoints import CheckpointStore
from shiftvit_mm.errors import UserError

WEIGHTS = {"a.weight": torch.arange(100.0), "b.weight": torch.ones(2, 3, dtype=torch.bfloat16)}


def saved(path, meta):
    torch.save({"state_dict": WEIGHTS, "meta": meta}, path)
    return path


def flip_a_bit(path, offset):
    content = bytearray(path.read_bytes())
    content[content.index(WEIGHTS["a.weight"].numpy().tobytes()) + offset] ^= 1
    path.write_bytes(content)


@given(offset=st.integers(0, 399))
def test_one_changed_bit_is_found(tmp_path, offset):
    assert read_checkpoint(saved(tmp_path / "x.pth", {})).tensors.keys() == WEIGHTS.keys()
    flip_a_bit(tmp_path / "x.pth", offset)
    with pytest.raises(DamagedCheckpointError):
        read_checkpoint(tmp_path / "x.pth")


def test_a_changed_bit_is_found_in_our_safetensors(tmp_path):
    path = tmp_path / "x.safetensors"
    metadata = {
        SAFETENSORS_META_KEY: "{}",
        SAFETENSORS_CHECKSUM_KEY: checksum("{}", WEIGHTS.items()),
    }
    save_file(WEIGHTS, path, metadata)
    assert read_checkpoint(path).tensors.keys() == WEIGHTS.keys()
    flip_a_bit(path, 40)
    with pytest.raises(DamagedCheckpointError):
        read_checkpoint(path)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, 1e300])
@pytest.mark.parametrize("save", [torch.save, save_file])
def test_weights_that_are_not_finite_are_named(tmp_path, value, save):
    path = tmp_path / ("x.pth" if save is torch.save else "x.safetensors")
    save({"large": torch.full([9], 3e38), "bad": torch.tensor([1, value], dtype=float)}, path)
    with pytest.raises(DamagedCheckpointError, match=r"NaN or infinite: bad\."):
        read_checkpoint(path)


def test_resuming_passes_over_spoilt_checkpoints(tmp_path):
    store = CheckpointStore(tmp_path)
    for step, weights in enumerate([WEIGHTS, {"a": torch.tensor(torch.nan)}, WEIGHTS]):
        store.save({"state_dict": weights, "meta": {"step": step}, "training": {}})
    flip_a_bit(store.last, 5)
    assert store.latest_valid()[1].meta["step"] == 0


def test_the_ways_that_torch_writes_all_open(tmp_path):
    tied = torch.nn.Parameter(torch.ones(100_000))
    tied.note = "an attribute"
    state = torch.nn.BatchNorm1d(2).state_dict() | {f"tied{n}": tied for n in range(6)}
    state["positions"] = torch.arange(9).expand(1, -1)
    meta = {"dataset_meta": collections.OrderedDict(classes=np.arange(2)), "cfg": "x = 1"}
    content = {"state_dict": state, "meta": meta, "milestones": collections.Counter([8, 11])}
    torch.save(content, tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(content, tmp_path / "no_crc.pth")
    finally:
        torch.serialization.set_crc32_options(True)
    for name in ("old.pth", "no_crc.pth"):
        checkpoint = read_checkpoint(tmp_path / name)
        assert (checkpoint.tensors.keys(), checkpoint.classes) == (state.keys(), [0, 1])
        assert type(checkpoint.meta["dataset_meta"]) is dict


def test_a_zip_bomb_is_not_unpacked(tmp_path):
    torch.save({"w": torch.zeros(2**20)}, tmp_path / "plain.pth")
    with (
        zipfile.ZipFile(tmp_path / "plain.pth") as plain,
        zipfile.ZipFile(tmp_path / "bomb.pth", "w", zipfile.ZIP_DEFLATED) as bomb,
    ):
        for name in plain.namelist():
            bomb.writestr(name, plain.read(name))
    with pytest.raises(UserError, match="unpacks to over"):
        read_checkpoint(tmp_path / "bomb.pth")


def test_a_dict_with_a_replaced_method_is_refused(tmp_path):
    class Disguised:
        def __reduce__(self):
            return collections.OrderedDict, (), {"items": set}, None, iter([("type", "os.system")])

    with pytest.raises(UserError, match="not plain data"):
        read_checkpoint(saved(tmp_path / "x.pth", {"config": {"model": Disguised()}}))


@pytest.mark.parametrize(
    ("meta", "entry"),
    [
        ([1], "meta"),
        ({"dataset_meta": ["cat"]}, "dataset_meta"),
        ({"dataset_meta": {"classes": "cat"}}, "classes"),
        ({"dataset_meta": {"classes": [["cat"]]}}, "classes"),
        ({"dataset_meta": {"held_out": 3}}, "held_out"),
        ({"step": "3"}, "step"),
        ({"config": {"test_dataloader": 5}}, "test_dataloader"),
    ],
)
def test_a_malformed_meta_is_named(tmp_path, meta, entry):
    with pytest.raises(UserError, match=rf"malformed: its \S*{entry} is not"):
        read_checkpoint(saved(tmp_path / "x.pth", meta))
