"""A local server that stands in for the zoo's publishers."""

import functools
import http.server
import threading
from dataclasses import replace

import pytest
import torch

from shiftvit_mm.checkpoint.zoo import zoo_models


class _QuietFiles(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """`publish(name, content, **fields)` serves `content` as that name's file, or None as a 404."""
    folder = tmp_path / "published"
    folder.mkdir()
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(_QuietFiles, directory=folder)

    def serve(name, content, **fields):
        if content is not None:  # The publishers' files date from before torch's zip format.
            torch.save(content, folder / f"{name}.pth", _use_new_zipfile_serialization=False)
        address = f"http://127.0.0.1:{server.server_port}/{name}.pth"
        model = replace(zoo_models()[name], **dict(address=address, sha256="") | fields)
        monkeypatch.setitem(zoo_models(), name, model)
        return folder / f"{name}.pth"

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield serve
        server.shutdown()
