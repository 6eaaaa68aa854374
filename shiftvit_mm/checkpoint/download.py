"""Find a checkpoint's file from a path, a URL or the Hugging Face hub."""

import hashlib
import re
import tempfile
from contextlib import suppress
from http.client import HTTPException
from os import PathLike
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlparse
from urllib.request import Request, urlopen

import torch

from ..errors import UserError
from ..utils.console import transient_bar
from .integrity import DamagedCheckpointError, check_file
from .zoo import named_model, nearest_with_weights

TIMEOUT_SECONDS = 30
# These end a file's name in the start of its SHA-256. Elsewhere such an ending may be a commit.
HOSTS_WITH_HASHED_NAMES = ("download.openmmlab.com", "download.pytorch.org")
_HUB_FILES = ("model.safetensors", "pytorch_model.bin")
_CHUNK_BYTES = 2**20


class OfflineError(UserError):
    """The host could not be reached, as opposed to refusing or lacking the file."""


def is_remote(source: str | PathLike[str]) -> bool:
    """Whether `source` is a URL or a name on the hub."""
    return str(source).startswith(("hf://", "http://", "https://"))


def fetch(source: str | PathLike[str], sha256: str = "") -> Path:
    """Return a local file for `source`. A remote one is downloaded once, and has been checked.

    Args:
        source: A path, a zoo name, a URL, "hf://owner/repo" or "hf://owner/repo/file".
        sha256: The first hexadecimal digits of a remote file's SHA-256, if they are known.
    """
    name = str(source)
    if name.lower().endswith(".onnx"):
        raise UserError(
            f"{name} is for ONNX Runtime, as docs/export.md shows. Here, give the .pth or "
            ".safetensors file that it was exported from."
        )
    if not is_remote(name) and (model := named_model(name)):
        name, sha256 = str(model.address), sha256 or model.sha256
    if is_remote(name):
        return _from_hub(name, sha256) if name.startswith("hf://") else _from_url(name, sha256)
    path = Path(name).expanduser()
    if not path.is_file():
        hint = f" Did you mean {near}?" if (near := nearest_with_weights(name)) else ""
        raise UserError(
            f"There is no checkpoint file {name}.{hint} Give a .pth or .safetensors file, a URL, "
            "hf://owner/repo, or a name with weights from `shiftvit-mm configs`."
        )
    return path


def _verified(path: Path, source: str, sha256: str) -> Path:
    if sha256:
        with path.open("rb") as file:
            found = hashlib.file_digest(file, "sha256").hexdigest()[: len(sha256)]
        if found != sha256.lower():
            raise DamagedCheckpointError(
                f"{source} is damaged or was replaced: its SHA-256 starts with {found}, not "
                f"{sha256}. Try again, or download it yourself and give the file."
            )
    check_file(path, source)
    return path


def _from_hub(name: str, sha256: str) -> Path:
    with suppress(DamagedCheckpointError):
        return _verified(_hub_file(name, again=False), name, sha256)
    return _verified(_hub_file(name, again=True), name, sha256)


def _hub_file(name: str, *, again: bool) -> Path:
    from huggingface_hub import errors, hf_hub_download

    parts = name.removeprefix("hf://").split("/", 2)
    repo, files, offline = "/".join(parts[:2]), parts[2:] or _HUB_FILES, None
    for file in files:
        try:
            return Path(hf_hub_download(repo, file, force_download=again))
        except errors.LocalEntryNotFoundError as error:
            offline = error  # The next name may be in the cache.
        except errors.EntryNotFoundError:
            continue
        except errors.GatedRepoError as error:
            raise UserError(
                f"{name} is gated. Accept its terms at https://huggingface.co/{repo}, then log in "
                "with `hf auth login`."
            ) from error
        except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
            raise UserError(
                f"The hub has no repository {repo}. Check the spelling of hf://owner/repo, or, if "
                "it is private, log in with `hf auth login`."
            ) from error
        except Exception as error:  # The hub's HTTP clients each have their own family of errors.
            raise UserError(f"Could not download {name} ({_reason(error)}).") from error
    if offline:
        raise OfflineError(
            f"Could not download {name}: the hub cannot be reached. Copy {files[0]} from "
            f"https://huggingface.co/{repo} to this machine, and give its path instead."
        ) from offline
    raise UserError(f"{repo} has no {' or '.join(files)}. Name the file: hf://{repo}/FILE.")


def _from_url(url: str, sha256: str) -> Path:
    # The digest keeps two URLs that end in the same file name apart.
    digest = hashlib.sha256(url.encode()).hexdigest()[:12]
    path = Path(torch.hub.get_dir(), "checkpoints", f"{digest}-{Path(urlparse(url).path).name}")
    sha256 = sha256 or hash_in_name(url)
    if path.is_file():
        with suppress(DamagedCheckpointError):
            return _verified(path, url, sha256)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # A folder for each process, since all of a job's may download at once.
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
            partial = Path(folder, path.name)
            _download(url, partial, path)
            return _verified(partial, url, sha256).replace(path)
    except (OSError, HTTPException) as error:
        raise UserError(f"Could not download {url} ({_reason(error)}).") from error


def hash_in_name(url: str) -> str:
    """Return the start of the SHA-256 that `url` ends in, or "". Digits alone may be a date."""
    address = urlparse(url)
    ending = re.search(r"-(?!\d+\.)([0-9a-f]{8,64})\.pth$", address.path)
    return ending[1] if ending and address.hostname in HOSTS_WITH_HASHED_NAMES else ""


def _download(url: str, partial: Path, cached: Path) -> None:
    try:
        request = Request(url, headers={"User-Agent": "shiftvit_mm"})
        response = urlopen(request, timeout=TIMEOUT_SECONDS)
    except HTTPError:
        raise
    except OSError as error:
        raise OfflineError(
            f"Could not download {url} ({_reason(error)}). Download it on another machine, and "
            f"put it at {cached}."
        ) from error
    size, label = response.length, f"Downloading {Path(urlparse(url).path).name}"
    bar = transient_bar(desc=label, total=size, unit="B", unit_scale=True)
    with response, bar, partial.open("wb") as file:
        while chunk := response.read(_CHUNK_BYTES):
            bar.update(file.write(chunk))
        if size is not None and file.tell() != size:
            raise ConnectionError(f"it was cut short, at {file.tell()} of {size} bytes: try again")


def _reason(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
