import functools
import http.server
import os
import threading
from argparse import Namespace

import numpy as np
import pytest
import torch
from mmengine.logging import HistoryBuffer
from mmengine.runner import CheckpointLoader

from shiftvit_mm.checkpoint.format import FORMAT_VERSION, DamagedCheckpointError, read_checkpoint
from shiftvit_mm.errors import UserError

WEIGHTS = {"a.weight": torch.arange(3.0)}


class Call:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


def test_mmengine_reads_its_own_checkpoints(tmp_path):
    hub = {"loss": HistoryBuffer([1.0, 3.0], [1, 1]), "best": np.float64(0.5)}
    torch.save({"state_dict": WEIGHTS, "message_hub": hub}, tmp_path / "stock.pth")

    loaded = CheckpointLoader.load_checkpoint(str(tmp_path / "stock.pth"))["message_hub"]

    assert (loaded["loss"].mean(), loaded["best"]) == (2.0, 0.5)


def test_the_authors_layout_gives_the_raw_weights(tmp_path):
    content = {"model": WEIGHTS, "model_ema": {"a.weight": torch.ones(3)}, "args": Namespace(x=1)}
    torch.save(content, tmp_path / "authors.pth")
    assert read_checkpoint(tmp_path / "authors.pth").tensors["a.weight"].tolist() == [0, 1, 2]


def test_a_pickled_call_is_refused_and_not_run(tmp_path):
    torch.save({"model": WEIGHTS, "x": Call(os.mkdir, str(tmp_path / "ran"))}, tmp_path / "x.pth")
    with pytest.raises(UserError, match=r"mkdir.*nothing in it was run"):
        read_checkpoint(tmp_path / "x.pth")
    assert not (tmp_path / "ran").exists()


def test_getattr_reaches_only_the_history_statistics(tmp_path):
    torch.save({"model": WEIGHTS, "x": Call(getattr, HistoryBuffer, "update")}, tmp_path / "x.pth")
    with pytest.raises(UserError, match="'update'"):
        read_checkpoint(tmp_path / "x.pth")


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99])
def test_a_cut_file_is_named(tmp_path, share):
    path = tmp_path / "cut.pth"
    torch.save(WEIGHTS, path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(DamagedCheckpointError, match=r"cut\.pth is cut short"):
        read_checkpoint(path)


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    torch.save(
        {"state_dict": WEIGHTS, "meta": {"format_version": FORMAT_VERSION + 1}},
        tmp_path / "new.pth",
    )
    with pytest.raises(UserError, match="Upgrade"):
        read_checkpoint(tmp_path / "new.pth")


def test_urls_with_one_file_name_are_cached_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for value in (1, 2):
        (tmp_path / str(value)).mkdir()
        torch.save({"w": torch.tensor(value)}, tmp_path / str(value) / "best.pth")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        base = f"http://127.0.0.1:{server.server_port}"
        values = [read_checkpoint(f"{base}/{n}/best.pth").tensors["w"].item() for n in (1, 2)]
        with pytest.raises(UserError, match=r"Could not download.*404"):
            read_checkpoint(f"{base}/3/best.pth")
        server.shutdown()

    assert values == [1, 2]
    assert read_checkpoint(f"{base}/2/best.pth").tensors["w"].item() == 2
