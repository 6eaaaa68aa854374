"""Find a checkpoint's file from a path, a URL or the Hugging Face hub."""

import hashlib
from os import PathLike
from pathlib import Path
from urllib.parse import urlparse

import torch

from ..errors import UserError

_HUB_FILES = ("model.safetensors", "pytorch_model.bin")


class OfflineError(UserError):
    """The host could not be reached, as opposed to refusing or lacking the file."""


def fetch(source: str | PathLike[str]) -> Path:
    """Return a local file for `source`, downloading it once if it is remote."""
    name = str(source)
    if name.startswith(("hf://", "http://", "https://")):
        try:
            return _from_hub(name) if name.startswith("hf://") else _from_url(name)
        except Exception as error:  # Each client has its own family of errors.
            reason = str(error).strip().partition("\n")[0]
            unreached = isinstance(error, OSError) and not hasattr(error, "response")
            kind = OfflineError if unreached and not hasattr(error, "code") else UserError
            raise kind(f"Could not download {name} ({reason}).") from error
    path = Path(name).expanduser()
    if not path.is_file():
        raise UserError(
            f"There is no checkpoint file {name}. Give a .pth or .safetensors file, a URL or "
            "hf://owner/repo."
        )
    return path


def _from_hub(name: str) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    owner, repo, *file = name.removeprefix("hf://").split("/", 2)
    preferred, older = (file[0], file[0]) if file else _HUB_FILES
    try:
        return Path(hf_hub_download(f"{owner}/{repo}", preferred))
    except EntryNotFoundError:
        return Path(hf_hub_download(f"{owner}/{repo}", older))


def _from_url(url: str) -> Path:
    # The digest keeps two URLs that end in the same file name apart.
    digest = hashlib.sha256(url.encode()).hexdigest()[:12]
    path = Path(torch.hub.get_dir(), "checkpoints", f"{digest}-{Path(urlparse(url).path).name}")
    if not path.is_file():
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(url, str(path))
    return path
