import hashlib
import http.server
import io
import threading
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants

from shiftvit_mm.checkpoint import download
from shiftvit_mm.checkpoint.download import OfflineError, fetch, hash_in_name
from shiftvit_mm.checkpoint.format import read_checkpoint
from shiftvit_mm.errors import UserError

_buffer = io.BytesIO()
torch.save({"w": torch.arange(1000.0)}, _buffer)
WHOLE = _buffer.getvalue()
PAGE = b"<html>Please log in</html>"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests += 1
        self.send_response(server.status)
        for name, value in {"Content-Length": len(server.body), **server.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        server.may_send.wait()
        if self.command == "GET":
            self.wfile.write(server.body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Answers every request with its `status`, `headers` and `body`, and stands in for the hub."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.headers, server.body, server.requests = 200, {}, WHOLE, 0
        server.may_send = threading.Event()
        server.may_send.set()
        base = f"http://127.0.0.1:{server.server_port}"
        server.url = f"{base}/best.pth"
        template = base + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", base)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.may_send.set()
        server.shutdown()


def cached(tmp_path):
    return list((tmp_path / "torch/hub/checkpoints").iterdir())


@pytest.mark.parametrize(
    ("body", "headers"),
    [(WHOLE[:2000], {"Content-Length": len(WHOLE)}), (WHOLE[:2000], {}), (PAGE, {}), (b"", {})],
    ids=["cut on the way", "cut on the server", "an error page", "empty"],
)
def test_only_a_whole_checkpoint_enters_the_cache(server, tmp_path, body, headers):
    server.body, server.headers = body, headers
    with pytest.raises(UserError, match="cut short") as caught:
        fetch(server.url)
    assert not isinstance(caught.value, OfflineError)
    assert cached(tmp_path) == []

    server.body = WHOLE
    assert read_checkpoint(server.url).tensors["w"][-1] == 999


def test_a_bad_file_in_the_cache_is_fetched_again_and_a_whole_one_is_not(server, tmp_path):
    digest = hashlib.sha256(server.url.encode()).hexdigest()[:12]
    path = tmp_path / f"torch/hub/checkpoints/{digest}-best.pth"
    path.parent.mkdir(parents=True)
    path.write_bytes(WHOLE[:2000])
    assert [fetch(server.url), fetch(server.url)] == [path, path]
    assert (path.read_bytes(), server.requests) == (WHOLE, 1)


def test_a_known_hash_is_verified(server, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "HOSTS_WITH_HASHED_NAMES", ("127.0.0.1",))
    with pytest.raises(UserError, match=r"SHA-256 starts with \w{4}, not 0abc"):
        fetch(server.url, "0abc")
    with pytest.raises(UserError, match="not 0123abcd"):
        fetch(server.url.replace(".pth", "-0123abcd.pth"))
    assert cached(tmp_path) == []
    assert fetch(server.url, hashlib.sha256(WHOLE).hexdigest()[:10]).read_bytes() == WHOLE


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://download.openmmlab.com/a/r50_20200205-d4b0c5d6.pth", "d4b0c5d6"),
        ("https://download.pytorch.org/models/resnet50-0676ba61.pth?x=1", "0676ba61"),
        ("https://download.openmmlab.com/a/r50-20200205.pth", ""),
        ("https://example.org/run-d4b0c5d6.pth", ""),
    ],
)
def test_dates_and_commits_are_not_taken_for_hashes(url, expected):
    assert hash_in_name(url) == expected


def test_a_stalled_download_times_out(server, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.3)
    server.may_send.clear()
    with pytest.raises(UserError, match="timed out"):
        fetch(server.url)
    assert cached(tmp_path) == []


def test_offline_the_message_says_where_to_put_the_file(server, monkeypatch):
    def unreachable(*_, **__):
        raise OSError("no route")

    monkeypatch.setattr(download, "urlopen", unreachable)
    with pytest.raises(OfflineError, match="put it at ") as caught:
        fetch(server.url)
    Path(str(caught.value).rpartition("put it at ")[2].removesuffix(".")).write_bytes(WHOLE)
    assert "w" in read_checkpoint(server.url).tensors

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(OfflineError, match="give its path"):
        fetch("hf://owner/repo")


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [
        (401, "GatedRepo", "is gated. Accept its terms"),
        (401, "RepoNotFound", "no repository owner/repo. Check the spelling"),
        (404, "EntryNotFound", "has no model.safetensors or pytorch_model.bin"),
    ],
)
def test_the_hubs_refusals_are_told_apart(server, status, code, message):
    server.status, server.headers, server.body = status, {"X-Error-Code": code}, b""
    with pytest.raises(UserError, match=message) as caught:
        fetch("hf://owner/repo")
    assert not isinstance(caught.value, OfflineError)


def test_a_bad_file_in_the_hubs_cache_is_fetched_again(server):
    server.headers = {"X-Repo-Commit": "a" * 40, "ETag": '"abc"'}
    fetch("hf://owner/repo/best.pth").write_bytes(PAGE)
    assert fetch("hf://owner/repo/best.pth").read_bytes() == WHOLE
